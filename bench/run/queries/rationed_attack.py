"""Runs an attack within its ration, and writes into the records what a shard really sent."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ...errors import OutOfQueries
from ...evidence.records import RECORD
from ...search.ledger import Ledger
from ...search.meter import Meter
from ...search.problem import Problem
from ...threat.ball import per_sample
from ..shard import Shard


def rationed(
    run: Callable[[Problem], Tensor], meter: Meter, shard: Shard, ledger: Ledger, row: int
) -> Callable[[Problem], Tensor]:
    """An attack that runs out of queries, or whose model fails, proposes what it has found."""
    assert shard.queries is not None
    before = meter.used_now
    until, ledger.clock = before + shard.queries, lambda: meter.used_now - before

    def within_the_ration(problem: Problem) -> Tensor:
        try:
            with meter.allowing(until, shard.reserve):
                proposal = run(problem)
            if not meter.failure:  # or the judge could not ask about it
                return proposal
        except Exception as error:
            if not (isinstance(error, OutOfQueries) or meter.failure):
                raise
        samples = problem.target._samples
        found, kept = ledger.evaded_after[row, samples] >= 0, ledger.queries(row)[samples]
        return torch.where(per_sample(found, kept), kept, problem.x)

    return within_the_ration


def with_true_counts(records: pa.Table, meters: Iterable[Meter], account: str) -> pa.Table:
    """A model's `forward` then adds up to what the meter booked, the judge's queries included."""
    forward = records["forward"].to_numpy().copy()
    own = ~records["shared"].to_numpy()
    models = np.array(records["model"].to_pylist())
    for meter in meters:
        if (lines := own & (models == meter.model)).any():
            forward[lines] = _apportioned(meter.sent[account], forward[lines])
    place = RECORD.get_field_index("forward")
    return records.set_column(place, RECORD.field(place), pa.array(forward, pa.int64()))


def _apportioned(total: int, weights: np.ndarray) -> np.ndarray:
    """Whole numbers in the proportions of `weights`, or else equal, that add up to `total`."""
    running = np.cumsum(weights if weights.any() else np.ones_like(weights))
    return np.diff(running * total // running[-1], prepend=0)
