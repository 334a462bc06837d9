"""The rows of the table: each model with each defence, fitted and probed."""

from dataclasses import dataclass, replace

import torch
from torch import nn

from ..cache.code import code_digest, host_digest
from ..cache.digests import digest, weights_digest
from ..data.dataset import Dataset
from ..errors import BenchError, describe
from ..evidence.manifest import NO_DEFENSE, RowInfo
from ..knowledge.knowledge import Knowledge
from ..plugin.entries import Defense
from ..plugin.registry import parameters
from ..plugin.rejector import Rejector
from ..plugin.setups import DefenseSetup
from ..run.settings import Settings
from ..threat.judge import decide, run_exactly
from .loading import Prepared
from .memory import is_out_of_memory
from .probe import Probe, probe
from .seeding import seeded_globally
from .views import StraightThrough

_PROBE_SAMPLES = 16


@dataclass(frozen=True, kw_only=True)
class Row:
    info: RowInfo
    fingerprint: str
    behaviour: list[list[float]]
    scorer: nn.Module
    """Inputs to scores. Rows with the same `scorer_name` share it."""
    scorer_name: str
    searched: nn.Module
    """What attacks run on: the scorer, or the scorer with a gradient lent to it."""
    margin: nn.Module | None = None
    """Scores to margins, for a `Rejector`. Any other defence's margin comes from its scorer."""
    knowledge: Knowledge | None = None
    """What it rejects by."""
    notes: tuple[str, ...] = ()
    """For the caption: how the defence's own knowledge was compiled."""
    differentiable: bool
    repeatable: bool
    batch_size: int

    @property
    def name(self) -> str:
        return f"{self.info.model}/{self.info.defense}"


def undefended_row(model: Prepared, dataset: Dataset, device: torch.device, batch_size: int) -> Row:
    subject = model.subject
    try:
        found = _probed(model.classifier, dataset, device, batch_size)
    except BenchError as error:
        raise BenchError(f"{subject.name}: {str(error).rstrip('.')}.") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise BenchError(
            f"{subject.name} fails on some batches ({describe(error)}). Let it take any batch size."
        ) from error
    info = RowInfo(
        model=subject.name,
        defense=NO_DEFENSE,
        title=subject.title,
        family=subject.family,
        weights=model.weights,
        findings=dict(model.classifier.warnings) | found.findings,
        signature=found.signature if found.repeatable else [],
    )
    return Row(
        info=info,
        fingerprint=model.fingerprint,
        behaviour=found.behaviour,
        scorer=model.classifier,
        searched=model.classifier,
        scorer_name=subject.name,
        differentiable=found.differentiable,
        repeatable=found.repeatable,
        batch_size=batch_size,
    )


def defended_row(
    plain: Row, model: Prepared, defense: Defense, dataset: Dataset, settings: Settings,
    device: torch.device, batch_size: int,
) -> Row:  # fmt: skip
    params = parameters(defense, dataset.params, settings.params)
    fingerprint = digest(
        plain.fingerprint,
        [defense.name, defense.version, code_digest(defense.fit), params.model_dump()],
        [split.digest() for split in (dataset.train, dataset.val) if split is not None],
        None if dataset.knowledge is None else dataset.knowledge.digest,
        [dataset.labels.main, dataset.labels.exclusive, settings.reject_rate, settings.seed],
    )
    setup = DefenseSetup(
        classifier=model.classifier,
        labels=dataset.labels,
        train=dataset.train,
        val=dataset.test[:0] if dataset.val is None else dataset.val,
        knowledge=dataset.knowledge,
        reject_rate=settings.reject_rate,
        params=params,
        seed=settings.seed,
        device=device,
        batch_size=batch_size,
        cache_key=digest(fingerprint, host_digest(), [f"{v:.3g}" for v in plain.behaviour[0]]),
    )
    try:
        with seeded_globally(settings.seed):
            module = defense.fit(setup)
        if not isinstance(module, nn.Module):
            raise BenchError(f"fit returned {type(module).__name__}, not a torch.nn.Module")
        module = module.to(device).eval().requires_grad_(False)
        found = _probed(module, dataset, device, batch_size)
        if weights_digest(model.classifier) != model.weights:
            raise BenchError("it changed the classifier, which other rows share. Work on a copy")
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, OSError):
            raise
        cause = describe(error).rstrip(".")
        raise BenchError(f"The defence {defense.name} on {plain.info.model}: {cause}.") from error
    info = plain.info.model_copy(
        update={
            "defense": defense.name,
            "title": f"{plain.info.title} ({defense.title or defense.name})",
            "findings": dict(model.classifier.warnings) | found.findings,
            "signature": found.signature if found.repeatable else [],
        }
    )
    row = replace(
        plain,
        info=info,
        fingerprint=digest(fingerprint, weights_digest(module)),
        behaviour=found.behaviour,
        notes=_own_notes(module, defense, dataset),
        knowledge=module.knowledge if isinstance(module, Rejector) else None,
        differentiable=found.differentiable,
        repeatable=found.repeatable,
        batch_size=batch_size,
    )
    # A subclass may have a forward of its own, so only the class itself is taken apart.
    if type(module) is Rejector and module.classifier is model.classifier:
        return replace(row, margin=module.margin)
    row = replace(row, scorer=module, searched=module, scorer_name=row.name)
    if "zero-gradients" in found.findings and "zero-gradients" not in plain.info.findings:
        info.findings["zero-gradients"] += ", so attacks use the undefended model's"
        lent = StraightThrough(module, model.classifier, found.differentiable)
        return replace(row, searched=lent, differentiable=True)
    return row


def _own_notes(module: nn.Module, defense: Defense, dataset: Dataset) -> tuple[str, ...]:
    used = [part for part in module.modules() if isinstance(part, Knowledge)]
    own = [note for knowledge in used[:1] for note in knowledge.notes if note not in dataset.notes]
    return (f"{defense.title or defense.name}: {' '.join(own)}",) if own else ()


def _probed(module: nn.Module, dataset: Dataset, device: torch.device, batch_size: int) -> Probe:
    sample = dataset.test[: min(_PROBE_SAMPLES, batch_size)]
    x, y = sample.inputs().to(device), sample.y.to(device)
    with seeded_globally(0):
        decide(run_exactly(module, x, batch_size), y, dataset.labels)
        return probe(module, x, y, dataset.labels)
