"""Records and checks the systems' answers, so that a folder is resumed only by the same ones."""

from dataclasses import asdict
from math import inf

import torch

from ..cache.data_hash import digest
from ..cache.dependencies import Sources, watching
from ..data.split import Split
from ..evidence.answers import Answers, alike
from ..evidence.cells import of_row
from ..evidence.manifest import CLEAN, Manifest
from ..plugin.entries import Attack
from ..storage.run_folder import RunFolder
from ..system.behaviour import answer_columns, answers_of
from ..threat.ball import realised
from ..threat.randomness import keyed_randomness
from .job import Job
from .shard import Shard

_PERTURBED_SAMPLES = 32
_SHARES_OF_ANY_RADIUS = (0.01, 0.1, 0.5)
"""Of the radius that allows everything. They stand for a curve, which has no ε of its own."""


def with_answers(manifest: Manifest, job: Job) -> Manifest:
    """Adds each system's sources, and its answers to every clean sample and a few within each ε."""
    dataset, threat, device = job.factory.dataset, job.threat, job.factory.device
    inputs = {CLEAN: dataset.test}
    for eps in filter(None, manifest.cell_radii):
        radii = [share * threat.whole.eps for share in _SHARES_OF_ANY_RADIUS]
        inputs[f"perturbed at ε = {eps:.8g}"] = _perturbed(job, radii if eps == inf else [eps])
    answers: dict[str, dict[str, Answers]] = {}
    sources: dict[str, Sources] = {}
    for name, system in job.recorded_systems.items():
        with watching() as read:  # a file may serve inputs that the probe did not meet
            answers[name] = {
                which: answers_of(system, samples, dataset.labels, device)
                for which, samples in inputs.items()
            }
        signature = system.info.signature and asdict(system.info.signature)
        sources[name] = system.sources | read | {"its signature": digest(signature)}
    return manifest.model_copy(update={"sources": sources, "answers": answers})


def _perturbed(job: Job, radii: list[float]) -> Split:
    """Samples from all over the test set, each moved as far as it goes: up, down and at random."""
    test, device = job.factory.dataset.test, job.factory.device
    samples = test[torch.linspace(0, len(test) - 1, min(len(test), _PERTURBED_SAMPLES)).long()]
    x, moved = samples.inputs().to(device), []
    for ball in map(job.threat.ball, radii):
        origin = ball.origin_of(x)
        random = keyed_randomness(0, "reuse", samples.index, device)
        slope = random.normal(*origin.shape[1:])
        for direction in (slope.abs(), -slope.abs(), slope):
            points = ball.clip(ball.furthest(direction, origin), origin)
            moved.append(realised(ball, points, x)[1].detach().cpu())
    return Split(torch.cat(moved), samples.y.repeat(len(moved), 1))


def changed_examples(job: Job, shards: list[Shard], folder: RunFolder) -> str:
    """Judges the folder's saved examples again. Says whose answer has changed, if any has."""
    device = job.factory.device
    for shard in (shard for shard in shards if isinstance(shard.attack, Attack) and shard.eps):
        y = job.factory.dataset.test[shard.start : shard.stop].y.to(device)
        for system in (job.systems.by_name[name] for name in shard.rows):
            name = shard.stem(system.name)
            if not system.repeatable or (kept := folder.judged_examples(shard.name, name)) is None:
                continue
            records, x = of_row(kept[0], system.info), torch.from_numpy(kept[1])
            records = records[records["attack"] == shard.attack_name]
            records = records[records["eps"] == shard.eps]
            then = records.loc[~records["shared"], ["wrongness", "margin"]].fillna(0).to_numpy()
            output = system.answer(x.to(device), system.batch_size)
            if not alike(then, answer_columns(output, y, job.threat.criterion)[:, :2]):
                return f"its model {system.name} gave other outputs (saved examples)"
    return ""
