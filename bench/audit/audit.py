"""Checks the evaluation itself: do the attacks find evasions that are known to exist?"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import torch

from ..data.dataset import Dataset
from ..errors import BenchError, NotApplicable
from ..plugin.registry import Registry
from ..report.audit_verdict import Audit, AuditLine
from ..run.job import Job, prepare
from ..run.plan import plan_shards
from ..run.settings.settings import NOT_AUDITED, Settings
from ..run.shard import Block
from ..run.shard_dispatch import shard_runner_for
from ..run.unused_settings import idle_searches
from ..runtime.precision import full_precision
from ..runtime.progress import say
from ..runtime.seeding import seeded
from ..search.judge.verdict import CORRECT, EVADED, decide
from ..system.fitting import add_stand_ins
from ..system.system import System
from ..system.systems import Systems
from ..threat.output import joined
from .binarization_test import Planter
from .last_layers import heads_of, refitted

_DEFAULTS = {"attack": ("worst-case",), "samples": 50}


def audit(settings: Settings, registry: Registry, dataset: Dataset) -> Audit:
    given = settings.model_fields_set
    kept = {name: getattr(settings, name) for name in given - NOT_AUDITED}
    settings = Settings().model_copy(update=_DEFAULTS | kept | {"threat": ("white-box",)})
    job = prepare(settings, registry, dataset)
    radii = job.threat.radii
    if job.threat.exhaustive:
        raise BenchError(
            f"An audit tests searches, and --norm {job.threat.norm} has none: its few inputs are "
            "each tried. Audit under another --norm."
        )
    if not any(radii):
        raise BenchError("Nothing can be planted at ε = 0. Give a larger --eps.")
    if not job.plugins.attacks:
        raise BenchError("There is no attack to audit. Name one with --attack.")
    notes = [*job.systems.notes, *idle_searches(job)]
    if unused := sorted(given & NOT_AUDITED):
        notes.append(f"An audit does not use these settings: {', '.join(unused)}.")
    skipped = plan_shards(job)[1]
    notes += [f"{s.attack} does not run on {s.model}/{s.defense}: {s.reason}." for s in skipped]
    with full_precision(job.factory.device):
        notes += _untested_choices(job)
        lines = [
            _audited(settings, job, system, eps)
            for system in job.systems.rows
            for eps in filter(None, radii)
        ]
    norm = registry.norms.get(job.threat.norm)
    return Audit(norm.title or norm.name, list(job.threats), lines, notes)


def _untested_choices(job: Job) -> list[str]:
    """A planted evasion needs no other route, so finding it says nothing of those that do."""
    if not any(attack.thorough for attack, _ in job.plugins.attacks):  # or it has looked
        for system in (row for row in job.systems.rows if not row.info.is_vote):
            add_stand_ins(job.factory, system, ())
    return [
        f"{system.info.title} makes hard choices, which the audit did not test: it plants no "
        "evasion behind them. A pass says nothing about those."
        for system in job.systems.rows
        if "hard-steps" in system.info.findings or any(view.routed for view in system.stand_ins)
    ]


def _audited(settings: Settings, job: Job, system: System, eps: float) -> AuditLine:
    found, guessed, obstacles = list[bool](), 0, Counter[str]()
    try:
        for place, planter, other in _planters(job, system, eps):
            try:
                with seeded(settings.only_seed + place):
                    planted = planter.plant(other)
            except NotApplicable as obstacle:
                obstacles[str(obstacle)] += 1
                continue
            with refitted(planter.heads, planted.weights):
                found.append(_is_found(settings, job, system, eps, place))
            guessed += planted.guessed
            if len(found) % 10 == 0:
                say(f"{system.name} ε={eps:.4g}: found {sum(found)} of {len(found)} so far")
    except NotApplicable as obstacle:
        return AuditLine(system.info.title, eps, impossible=str(obstacle))
    return AuditLine(system.info.title, eps, len(found), sum(found), guessed, obstacles)


def _planters(job: Job, system: System, eps: float) -> Iterator[tuple[int, Planter, torch.Tensor]]:
    """For each sample that is right when clean: its place, and a sample with another answer."""
    test, criterion = job.factory.dataset.test, job.threat.criterion
    device, size = job.factory.device, system.batch_size
    if "batch-dependent" in system.info.findings:
        raise NotApplicable("its answer depends on the rest of the batch")
    if system.info.is_vote:
        raise NotApplicable("a vote averages a planted evasion away")
    with seeded(job.factory.seed):
        heads = heads_of(system, test[:2].inputs().to(device))
        answers = joined([system.answer(b.inputs().to(device), size) for b in test.batches(size)])
    for place in range(len(test)):
        x, y = test[place : place + 1].inputs().to(device), test.y[place : place + 1].to(device)
        outcomes = decide(answers, y.expand(len(test), -1), criterion).outcome
        if outcomes[place] != CORRECT:
            continue
        others = (outcomes == EVADED).nonzero().flatten().cpu()
        if len(others) == 0:
            raise NotApplicable("it gives every sample the same answer. Raise --samples")
        other = test[others[place % len(others), None]].inputs().to(device)
        yield place, Planter(system, heads, criterion, job.threat.ball(eps), x, y), other


def _is_found(settings: Settings, job: Job, system: System, eps: float, place: int) -> bool:
    """Attacks and judges one sample just as a run does."""
    dataset = replace(job.factory.dataset, test=job.factory.dataset.test[place : place + 1])
    job = replace(
        job, factory=replace(job.factory, dataset=dataset), systems=Systems([system], {}, [])
    )
    shards = plan_shards(replace(job, threat=replace(job.threat, radii=(eps,))))[0]
    runner = shard_runner_for(settings, job)  # a new one, since it keeps a copy of the weights
    runner.move_to(job.factory.device)
    for shard in (shard for shard in shards if shard.attack):
        records = runner.run(shard, Block.of(dataset.test))[0]
        if errors := records["error"].drop_null().to_pylist():
            raise BenchError(f"{shard.attack_name} failed on {system.info.title}: {errors[0]}")
        if any(at <= eps for at in records["evaded_at"].drop_null().to_pylist()):
            return True
    return False
