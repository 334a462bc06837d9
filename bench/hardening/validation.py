"""Measures a set of weights on validation data, by the attack and the judge of a run."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from ..data.split import Split
from ..errors import BenchError
from ..evidence.cells import OK, certified_key, clean_key, headline_key
from ..evidence.manifest import WORST_CASE
from ..model.classifier import Classifier
from ..model.copying import deep_copy
from ..report.result import Result
from ..run.job import Job
from ..run.plugin_selection import select_plugins
from ..run.runner import run_job
from ..run.settings.settings import Settings
from ..run.threat_settings import without_target_class
from ..runtime.precision import full_precision
from ..runtime.progress import quietly
from ..runtime.seeding import seeded
from ..system.systems import fit_systems
from ..threat.output import Output
from ..training.hardening.accuracy import outputs_on, percent_correct

Weights = list[Tensor]
"""The values of a state dict, on the CPU. Wrappers change its names, but not its order."""

_CLASSIFIED, _ATTACKED = 1000, 128
"""Samples. All checkpoints meet the same ones, so that their differences are paired."""
_KEPT = {"task", "norm", "target", "budget", "search", "draws", "seed", "device", "params"}


@dataclass(frozen=True)
class Validation:
    job: Job
    """Of the one model that is hardened."""
    settings: Settings
    samples: Split
    classifier: Classifier
    """A copy of that model, to load weights into."""
    batch_size: int
    vote: str = ""
    """The defence that the model is trained for, if that is a `Vote`."""

    def as_shipped(self, weights: Weights) -> dict[str, Tensor]:
        """Under the names of the user's own model, and in its precision."""
        return _state_for(self.job.models.unbound[0].network, weights)

    def clean(self, weights: Weights) -> float:
        """In percent."""
        labels = self.job.factory.dataset.labels
        return percent_correct(self._outputs(weights), self.samples.y[:_CLASSIFIED], labels)

    def is_constant(self, weights: Weights) -> bool:
        """Such a model cannot be evaded, and its worst case is the share of its one answer."""
        labels = self.job.factory.dataset.labels
        scores = labels.of_main(self._outputs(weights).scores)
        answers = scores.argmax(1, keepdim=True) if labels.exclusive else scores > 0
        truths = labels.of_main(self.samples.y[:_CLASSIFIED])
        return len(answers.unique(dim=0)) == 1 < len(truths.unique(dim=0))

    def worst_case(self, weights: Weights) -> float:
        """In percent, without a defence, at the largest ε."""
        result = self._run(weights, attack=(WORST_CASE,))
        key = headline_key(result.manifest.rows[0], result.manifest.eps[0])
        errors = result.records["error"].dropna().tolist()
        if errors or result.cells[key].status != OK:
            cause = errors[0] if errors else result.cells[key].note
            raise BenchError(f"The attack on the validation samples failed: {cause}")
        return result.value(key)

    def smoothed(self, weights: Weights) -> tuple[float, float]:
        """In percent: the vote's clean accuracy, and what is certified at the largest ε, or 0."""
        result = self._run(weights, attack=("none",), defense=(self.vote,), certify=True)
        if errors := result.records["error"].dropna().tolist():
            raise BenchError(f"The vote on the validation samples failed: {errors[0]}")
        row = result.manifest.rows[-1]
        key = certified_key(row, result.manifest.eps[0])
        certified = result.value(key) if result.cells[key].status == OK else 0.0
        return result.value(clean_key(row)), certified

    def _run(self, weights: Weights, **own: Any) -> Result:
        kept = self.settings.model_dump(include=_KEPT, exclude_none=True)
        if self.vote:  # no attack runs
            del kept["search"]
        settings = Settings(**kept, **own, quiet=True)
        with quietly(True), TemporaryDirectory() as scratch:
            return run_job(settings, self._job(settings, weights), Path(scratch))

    def _outputs(self, weights: Weights) -> Output:
        shipped = list(self.as_shipped(weights).values())
        self.classifier.load_state_dict(_state_for(self.classifier, shipped))
        sigma = next(
            (r.info.sigma for r in self.job.systems.rows if r.info.defense == self.vote), 0
        )

        def as_seen(x: Tensor) -> Tensor:
            return x + sigma * torch.randn_like(x) if sigma else x

        with full_precision(self.job.factory.device), seeded(0):
            return outputs_on(self.classifier, self.samples[:_CLASSIFIED], self.batch_size, as_seen)

    def _job(self, settings: Settings, weights: Weights) -> Job:
        job, (model,) = self.job, self.job.models.tested
        network = deep_copy(model.network)
        network.load_state_dict(_state_for(network, weights))
        model = replace(model, loaded=replace(model.loaded, judged=network))
        dataset = replace(job.factory.dataset, test=self.samples, val=None, train=None)
        dataset = without_target_class(dataset, settings)
        factory = replace(job.factory, dataset=replace(dataset, test=dataset.test[:_ATTACKED]))
        plugins = select_plugins(settings, factory.registry, dataset)
        with full_precision(factory.device):
            systems = fit_systems(
                factory, [model], plugins.defenses, [], transfer=False, thorough=not self.vote
            )
        return replace(
            job,
            factory=factory,
            systems=systems,
            plugins=plugins,
            threat=replace(job.threat, radii=(max(job.threat.radii),), answer_within=None),
            threats={WORST_CASE: ["white-box"]},
        )


def _state_for(module: nn.Module, weights: Weights) -> dict[str, Tensor]:
    pairs = zip(module.state_dict().items(), weights, strict=True)
    return {name: new.to(old.dtype) for (name, old), new in pairs}
