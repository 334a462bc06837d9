"""Shares a model's queries out among its shards, and keeps back what the judge will need."""

from dataclasses import replace
from math import ceil

from ...errors import BenchError
from ...evidence.manifest import QueryCount
from ...plugin.entries import Attack
from ...runtime.seeding import seeded
from ...search.answer_log import RECENT_INPUTS
from ...search.meter import SETUP, Meter
from ...system.system import System
from ...threat.finite_ball import FiniteBall
from ..job import Job
from ..shard import Shard

_SPARE = 0.02
"""Of the limit: for inputs that are sent again after a time-out, and for a resume's check."""
_RULINGS = 2
"""For each sample: on the attack's answer, and on the query that the ledger kept."""


def with_rations(job: Job, shards: list[Shard]) -> list[Shard]:
    """Every attack on a model gets the same number for each sample, at each ε and on each row."""
    if job.factory.queries is None:
        return shards
    samples = len(job.factory.dataset.test)
    for meter in dict.fromkeys(row.meter for row in job.systems.rows):
        assert meter is not None
        meter.limit = job.factory.queries * samples  # fewer now, if a target class was left out
        rows = {row.name: row for row in job.systems.rows if row.meter is meter}
        costs = {name: _queries_a_pass(row, meter, job) for name, row in rows.items()}
        reserves = [_reserve(shard, meter, rows, costs, job) for shard in shards]
        fixed = meter.answered(SETUP) + sum(reserves) + meter.with_padding(RECENT_INPUTS)
        free = int((1 - _SPARE) * meter.limit) - fixed
        shares = sum(len(s.turns) * _size(s) for s in shards if _searches(s) and s.source in rows)
        if free < shares:
            _refuse(meter, job, ceil((fixed + shares + 1) / (1 - _SPARE) / samples))
        shards = [
            replace(shard, queries=free * _size(shard) // shares, reserve=reserve)
            if _searches(shard) and shard.source in rows
            else shard
            for shard, reserve in zip(shards, reserves, strict=True)
        ]
    return shards


def query_shares(shards: list[Shard]) -> int | None:
    """How many attacks, radii and rows share a model's queries. None without a limit."""
    first = [shard for shard in shards if shard.queries is not None and shard.start == 0]
    models = {shard.source.rpartition("/")[0] for shard in first}
    return sum(len(shard.turns) for shard in first) // len(models) if first else None


def query_counts(job: Job) -> dict[str, QueryCount]:
    meters = (row.meter for row in job.systems.rows if row.meter)
    return {
        meter.model: QueryCount(
            sent=meter.total, before_attacks=meter.sent[SETUP], limit=meter.limit
        )
        for meter in meters
    }


def _searches(shard: Shard) -> bool:
    """Whether an attack queries the row itself, as often as it may."""
    attacks = isinstance(shard.attack, Attack) and shard.eps > 0
    return attacks and shard.threat == "white-box" and not shard.replaces


def _size(shard: Shard) -> int:
    return shard.stop - shard.start


def _queries_a_pass(row: System, meter: Meter, job: Job) -> int:
    """A defence may ask the model about several versions of an input."""
    x, before = job.factory.dataset.test[:2].inputs().to(job.factory.device), meter.asked
    with seeded(0):
        row.answer(x, row.batch_size)
    return max(1, ceil((meter.asked - before) / len(x)))


def _reserve(
    shard: Shard, meter: Meter, rows: dict[str, System], costs: dict[str, int], job: Job
) -> int:
    """The most that the judge sends to the model of those rows."""
    inputs = 1 if shard.attack is None else _RULINGS
    if shard.replaces:
        ball = job.threat.ball(shard.eps)
        assert isinstance(ball, FiniteBall)
        inputs = 1 + len(ball.kinds) * int(ball.eps)
    passes: dict[str, int] = {}
    for name in {*shard.rows, *shard.watchers, *shard.bystanders} & rows.keys():
        row = rows[name]
        if row.draws:  # it pays for every draw, and judges no query
            passes[name] = costs[name] * (2 + 2 * row.draws) * (inputs if shard.replaces else 1)
        else:
            passes[row.scores_of] = costs[name] * inputs
    return len(shard.turns) * sum(passes.values()) * meter.with_padding(_size(shard))


def _refuse(meter: Meter, job: Job, needed: int) -> None:
    cause = "Probing the model, fitting the defences and judging"
    if job.threat.exhaustive:
        cause = f"Trying every input of --norm {job.threat.norm}"
    elif any(row.draws for row in job.systems.rows):
        cause = f"Judging random answers on {job.factory.draws} --draws"
    raise BenchError(
        f"--queries {job.factory.queries} is too few for {meter.model}. {cause} takes about "
        f"{needed:,} for each sample, and an attack needs more. Give a higher --queries."
    )
