"""Hands the shards that a run's folder lacks to an executor, and stores what comes back."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np
import torch

from ..data.split import Split
from ..evidence.cells import of_row
from ..evidence.manifest import Manifest
from ..evidence.samples import held, is_decided, samples_of
from ..plugin.entries import Certifier
from ..runtime.progress import say
from ..search.problem import BUDGETS
from ..storage.run_folder import RunFolder
from ..system.cpu_only import cpu_only
from .core_sharing import all_light, processes_for
from .devices import worker_device
from .executors.dask import DaskCluster
from .executors.executor import Executor, Workload
from .executors.fork_pool import ForkPool
from .executors.workers import Workers
from .job import Job
from .progress import shard_progress
from .settings.settings import Settings
from .shard import Block, Shard
from .shard_runner import Done, ShardRunner
from .time_estimate import Forecast

_MOST_LABEL_VECTORS = 4096
_USUAL_STEPS = 10
"""About how many times its budget's steps an attack spends on a sample."""
_UNASKED_BYTES = 8 * 2**20
"""Of perturbations that a shard keeps, so that a later `--export` needs no new attacks. That is a
row's whole block of inputs as large as CIFAR's."""

Item = tuple[int, Block]
"""A shard's place in the workload, and its samples."""


class _Work(NamedTuple):
    shard: Shard
    samples: Split
    evaded_at: torch.Tensor | None = None


@dataclass
class _Shards(Workload[Item, Done]):
    runner: ShardRunner
    shards: list[Shard]
    device: str | None = None
    """The user's choice, if any. A worker may have a GPU that this machine lacks."""
    cpu_only: str = ""
    """Why a model cannot leave the CPU, if one cannot."""

    def start_on(self, worker: int) -> None:
        self.runner.move_to(worker_device(self.device, worker, self.cpu_only))

    def run(self, item: Item) -> Done:
        return self.runner.run(self.shards[item[0]], item[1])

    def failure(self, item: Item, error: Exception) -> Done:
        return self.runner.failure(self.shards[item[0]], item[1], error)

    def has_failed(self, done: Done) -> bool:
        return len(done.records["error"].drop_null()) > 0

    def progress(self) -> int:
        return self.runner.passes()


def run_shards(
    shards: list[Shard],
    runner: ShardRunner,
    test: Split,
    folder: RunFolder,
    manifest: Manifest,
    settings: Settings,
) -> None:
    """The attacks first, and then the certifiers on the samples that those have left."""
    work = [_Work(shard, test[shard.start : shard.stop]) for shard in shards]
    attacking = [one for one in work if not isinstance(one.shard.attack, Certifier)]
    certifying = [one for one in work if isinstance(one.shard.attack, Certifier)]
    # White-box rows end on short shards, so that no core is left with a long one alone.
    transfer_first = sorted(attacking, key=lambda one: one.shard.threat != "transfer")
    _run_lacking(transfer_first, runner, folder, settings)
    if certifying:
        attacked = manifest.model_copy(update={"shards": [one.shard.name for one in attacking]})
        unbroken = list(_on_unbroken_samples(certifying, runner, folder, attacked))
        _run_lacking(unbroken, runner, folder, settings)


def shard_runner_for(settings: Settings, job: Job, stored: bool = True) -> ShardRunner:
    """`stored` says whether anyone can come back to the run's folder."""
    dataset, unasked = job.factory.dataset, _UNASKED_BYTES if stored else 0
    return ShardRunner(
        systems=job.systems.by_name,
        knowledge=dataset.knowledge,
        label_vectors=dataset.val.y.unique(dim=0)[:_MOST_LABEL_VECTORS] if dataset.val else None,
        probe_inputs=dataset.test[:4].inputs(),
        threat_model=job.threat,
        budget=BUDGETS[settings.budget],
        seed=settings.only_seed,
        keep_adversarial=settings.keep_adversarial,
        most_perturbation_bytes=inf if settings.export or settings.keep_adversarial else unasked,
        device=job.factory.device,
        activations=tuple(job.factory.registry.activations),
        surrogates={
            model: [one.name for one in its] for model, its in job.systems.surrogates.items()
        },
    )


def _on_unbroken_samples(
    work: list[_Work], runner: ShardRunner, folder: RunFolder, attacked: Manifest
) -> Iterator[_Work]:
    evidence = samples_of(folder.records(attacked), attacked)
    for shard, samples, _ in work:
        row = runner.systems[shard.source].info
        own, eps = of_row(evidence, row).set_index("index"), 0 if shard.eps == inf else shard.eps
        proved = own["certified_to"].notna() & is_decided(own, shard.eps, attacked)  # by an attack
        left = own.index[(held(own, eps) > 0) & ~proved]
        samples = samples[torch.from_numpy(np.isin(samples.index, left))]
        if len(samples):
            evaded_at = own["evaded_at"].loc[samples.index.tolist()].fillna(inf).tolist()
            yield _Work(shard, samples, torch.tensor(evaded_at))


def _run_lacking(
    work: list[_Work], runner: ShardRunner, folder: RunFolder, settings: Settings
) -> None:
    forecast = Forecast([one.shard for one in work], _USUAL_STEPS * runner.budget.steps)
    todo, without_evasions = [], 0
    for one in work:
        samples, code = one.samples.index.tolist(), runner.code_of(one.shard)
        if not folder.is_done(one.shard.name, settings.keep_adversarial, samples, code):
            todo.append(one)
        elif settings.export and not folder.has_perturbations(one.shard.name):
            todo.append(one)
            without_evasions += 1
        else:
            forecast.finished(one.shard, folder.shard_records(one.shard.name))
    if without_evasions:
        say(f"{without_evasions} shards run again, since --export needs evasions that they lack.")
    if len(todo) < len(work):
        say(f"{len(work) - len(todo)} of {len(work)} shards are already in {folder.path}.")
    if not todo:
        return
    shards = [one.shard for one in todo]
    blocks = (Block.of(one.samples, one.evaded_at) for one in todo)
    with _executor(runner, shards, settings) as executor:

        def running() -> dict[int, int]:
            return {id(shards[at]): passes for (at, _), passes in executor.under_way()}

        with shard_progress(forecast, len(todo), running) as finished:
            for (at, _), done in executor.map(enumerate(blocks)):
                folder.save(shards[at].name, *done)
                finished(shards[at], done.records)


def _executor(runner: ShardRunner, shards: list[Shard], settings: Settings) -> Executor[Item, Done]:
    if not (settings.scheduler or settings.workers):
        runner.move_to(runner.device)
        light = all_light(runner)
        count = processes_for(runner, shards, light)
        return ForkPool(_Shards(runner, shards), count, light)
    runner.move_to(torch.device("cpu"))
    judged = {name: system.judged for name, system in runner.systems.items()}
    workload = _Shards(runner, shards, settings.device, cpu_only(judged))
    if settings.scheduler:
        return DaskCluster(workload, settings.scheduler)
    return Workers(workload, settings.workers or 1)
