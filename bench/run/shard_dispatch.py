"""Runs the shards that a run's folder lacks, on this machine's cores, in workers or on Dask."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from math import inf
from typing import NamedTuple

import numpy as np
import torch

from ..data.split import Split
from ..evidence.cells import of_row
from ..evidence.manifest import Manifest
from ..evidence.samples import held, samples_of
from ..plugin.entries import Certifier
from ..runtime.cores import threads_for, usable_cores
from ..runtime.fork_pool import ForkPool
from ..search.problem import BUDGETS
from ..storage.run_folder import RunFolder
from .executors.dask import run_on_cluster
from .executors.local import all_light, processes_for
from .executors.workers import run_on_workers
from .job import Job
from .progress import say, shard_progress
from .settings.settings import Settings
from .shard import Block, Shard
from .shard_runner import Done, ShardRunner
from .time_estimate import Forecast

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
    dataset, stage = job.factory.dataset, stage_for(settings, job)

    def finish(work: list[Work]) -> None:
        kept = settings.keep_adversarial
        forecast = Forecast([w.shard for w in work], _USUAL_STEPS * stage.budget.steps)
        todo = []
        for one in work:
            samples, code = one.samples.index.tolist(), stage.code_of(one.shard)
            if folder.is_done(one.shard.name, kept, samples, code):
                forecast.finished(one.shard, folder.shard_records(one.shard.name))
            else:
                todo.append(one)
        if len(todo) < len(work):
            say(f"{len(work) - len(todo)} of {len(work)} shards are already in {folder.path}.")
        with (
            _started(stage, todo, settings, job.factory.device) as (results, running),
            shard_progress(forecast, len(todo), running) as finished,
        ):
            for shard, (records, examples) in results:
                folder.save(shard.name, records, examples)
                finished(shard, records)

    work = [Work(shard, dataset.test[shard.start : shard.stop]) for shard in shards]
    attacking = [w for w in work if not isinstance(w.shard.attack, Certifier)]
    # White-box rows end on short shards, so that no core is left with a long one alone.
    finish(sorted(attacking, key=lambda w: w.shard.threat != "transfer"))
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


def stage_for(settings: Settings, job: Job) -> ShardRunner:
    dataset = job.factory.dataset
    return ShardRunner(
        systems=job.lineup.by_name,
        knowledge=dataset.knowledge,
        label_vectors=dataset.val.y.unique(dim=0)[:_MOST_LABEL_VECTORS] if dataset.val else None,
        probe_inputs=dataset.test[:4].inputs(),
        threat_model=job.threat,
        budget=BUDGETS[settings.budget],
        seed=settings.seed,
        keep_adversarial=settings.keep_adversarial,
        device=job.factory.device,
    )


@contextmanager
def _started(
    stage: ShardRunner, todo: list[Work], settings: Settings, device: torch.device
) -> Iterator[tuple[Iterator[tuple[Shard, Done]], Callable[[], dict[int, int]]]]:
    """Each shard as it finishes, and what gives the passes so far of those at work, by `id`."""
    shards, blocks = [one.shard for one in todo], (Block.of(*one[1:]) for one in todo)
    if todo and (settings.workers or settings.scheduler):
        work = zip(shards, blocks, strict=True)
        if settings.scheduler:
            results = run_on_cluster(stage, work, settings)
        else:
            results = run_on_workers(stage, work, settings.workers or 1, settings.device)
        with closing(results):
            yield results, dict
        return
    stage.move_to(device)
    light = all_light(stage)
    count = processes_for(stage, shards, device, light)
    threads, home = 1 if light else usable_cores() // count, os.getpid()

    def run(job: tuple[int, Block]) -> Done:
        records, examples = stage.run(shards[job[0]], job[1])
        if os.getpid() != home and len(records["error"].drop_null()):
            raise ChildProcessError  # the cause may be the helper, so it is tried again at home
        return records, examples

    with ForkPool(run, count, threads, stage.passes) as helpers, threads_for(light):
        yield (
            ((shards[at], done) for (at, _), done in helpers.map(enumerate(blocks))),
            lambda: {id(shards[at]): passes for (at, _), passes in helpers.under_way()},
        )
