"""Shares the attacks' work between the reject rates of one defence.

A defence at a higher rate usually gives the same scores and rejects more. A sample that could not
be evaded at the lower rate then holds at the higher one, and is not attacked again.
"""

import torch
from torch import Tensor

from ..search.judge.admission import inputs_of
from ..system.system import System
from .attempt import Attempt


def sweeps_of(rows: list[System], usual_rate: float) -> list[list[System]]:
    """The rows, with those of one model and defence together by rising reject rate."""

    def rate(row: System) -> float:
        return usual_rate if row.info.reject_rate is None else row.info.reject_rate

    sweeps: dict[object, list[System]] = {}
    for row in rows:
        joins = row.info.rejects and row.repeatable and not row.draws
        key = (row.info.model, row.info.defense_name) if joins else row.name
        sweeps.setdefault(key, []).append(row)
    return [sorted(sweep, key=rate) for sweep in sweeps.values()]


def left_to_attack(stricter: System, looser: System, attempt: Attempt) -> tuple[Tensor, Tensor]:
    """[B]: the samples that the `attempt` on the looser row leaves open, and its points for all."""
    judge, points = attempt.judge, attempt.proposal
    inputs = torch.cat([judge.x, inputs_of(points, judge.x, judge.ball)[0]])
    then, now = (system.answer(inputs, judge.batch_size) for system in (looser, stricter))
    assert then.margin is not None and now.margin is not None
    if not (torch.equal(then.scores, now.scores) and (now.margin >= then.margin).all()):
        return torch.ones_like(judge.y[:, 0], dtype=torch.bool), points
    fell, falls = (
        ~judge.criterion.holds(output.map(lambda both: both[len(points) :]), judge.y)
        for output in (then, now)
    )
    queried = attempt.ledger.evaded_after[attempt.place_of(looser)] >= 0
    return (fell | queried) & ~falls, points
