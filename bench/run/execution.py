"""Runs the shards that a run's folder lacks, here or on Dask."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ..data.split import Split
from ..evidence.cells import of_row
from ..evidence.manifest import Manifest
from ..evidence.samples import held, samples_of
from ..plugin.entries import Certifier
from ..storage.run_folder import RunFolder
from ..threat.problem import BUDGETS
from .forecast import Forecast
from .job import Job
from .judging import Examples
from .progress import say, shard_progress
from .settings import Settings
from .shard import Block, Shard
from .stage import Stage

_MOST_LABEL_VECTORS = 4096
_USUAL_STEPS = 10
"""About how many times its budget's steps an attack spends on a sample."""


class Work(NamedTuple):
    shard: Shard
    samples: Split
    evaded_at: torch.Tensor | None = None


def execute(
    shards: list[Shard], folder: RunFolder, manifest: Manifest, settings: Settings, job: Job
) -> None:
    """The attacks first, and then the certifiers on the samples that those have left."""
    dataset, stage = job.workshop.dataset, stage_for(settings, job)

    def finish(work: list[Work]) -> None:
        kept = settings.keep_adversarial
        forecast = Forecast([w.shard for w in work], _USUAL_STEPS * stage.budget.steps)
        todo = []
        for one in work:
            if folder.is_done(one.shard.name, kept, one.samples.index.tolist()):
                forecast.finished(one.shard, folder.shard_records(one.shard.name))
            else:
                todo.append(one)
        if len(todo) < len(work):
            say(f"{len(work) - len(todo)} of {len(work)} shards are already in {folder.path}.")
        with shard_progress(forecast, len(todo), stage.running) as finished:
            for shard, records, examples in results(stage, todo, settings, job.workshop.device):
                folder.save(shard.name, records, examples)
                finished(shard, records)

    work = [Work(shard, dataset.test[shard.start : shard.stop]) for shard in shards]
    attacking = [w for w in work if not isinstance(w.shard.attack, Certifier)]
    finish(attacking)
    if certifying := [w for w in work if isinstance(w.shard.attack, Certifier)]:
        attacked = manifest.model_copy(update={"shards": [w.shard.name for w in attacking]})
        evidence, left = samples_of(folder.records(attacked), manifest), []
        for shard, samples, _ in certifying:
            row = stage.systems[shard.source].info
            own, eps = of_row(evidence, row).set_index("index"), shard.eps
            standing = np.isin(
                samples.index, own.index[held(own, row, 0 if eps == inf else eps) > 0]
            )
            if len(samples := samples[torch.from_numpy(standing)]):
                evaded_at = own["evaded_at"].loc[samples.index.tolist()].fillna(inf).tolist()
                left.append(Work(shard, samples, torch.tensor(evaded_at)))
        finish(left)


def stage_for(settings: Settings, job: Job) -> Stage:
    dataset = job.workshop.dataset
    return Stage(
        systems=job.lineup.by_name,
        knowledge=dataset.knowledge,
        label_vectors=dataset.val.y.unique(dim=0)[:_MOST_LABEL_VECTORS] if dataset.val else None,
        probe_inputs=dataset.test[:4].inputs(),
        threat_model=job.threat,
        budget=BUDGETS[settings.budget],
        seed=settings.seed,
        keep_adversarial=settings.keep_adversarial,
        device=job.workshop.device,
    )


def results(
    stage: Stage, todo: list[Work], settings: Settings, device: torch.device
) -> Iterator[tuple[Shard, pa.Table, Examples | None]]:
    work = ((shard, Block.of(samples, evaded_at)) for shard, samples, evaded_at in todo)
    if todo and (settings.workers or settings.scheduler):
        from .cluster import run_on_cluster

        yield from run_on_cluster(stage, work, settings)
        return
    stage.move_to(device)
    for shard, block in work:
        yield shard, *stage.run(shard, block)
