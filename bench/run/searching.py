"""Runs an attack so that no sample is retired on the word of a searched view.

Searched views nearly always agree with the judge, so the attack first trusts them. The judge then
runs the queries that the ledger kept. A sample with one that it does not confirm is searched again,
on the judged view's own answers. Afterwards the ledger holds only what that view has answered.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ..plugin.entries import Attack
from ..search.checked import CheckedTarget
from ..search.judge.verdict import inputs_of, proposal_of
from ..search.problem import Problem
from ..system.system import System
from ..threat.ball import per_sample
from ..threat.output import all_values
from .judging import Attempt


def search(
    attack: Attack,
    problem: Problem,
    attempt: Attempt,
    watchers: list[System],
    source: System,
    *,
    trusted: bool,
    piece: int,
) -> Tensor:
    """The attack's proposals. It gets `piece` samples at a time. `watchers` are the ledger's rows.

    A searched view that is not `trusted` gives no answer from the start.
    """

    def run(given: Problem, rows: Tensor) -> Tensor:
        return torch.cat([proposal_of(attack.run, given, some) for some in rows.split(piece)])

    every = torch.arange(len(problem.x), device=problem.x.device)
    if source.info.draws:  # judged on fresh draws, whatever a query was answered
        return run(problem, every)
    checked = replace(problem, target=CheckedTarget.of(problem.target, source.judged))
    # No second run can confirm an answer that depends on the batch.
    if not (trusted and source.repeatable):
        return run(checked, every)
    proposal, ledger = run(problem, every), attempt.ledger
    unconfirmed = ledger.evaded_after >= 0
    for row, system in enumerate(watchers):
        kept = every[unconfirmed[row]]
        unconfirmed[row, kept] = _holds(attempt, system, ledger.queries(row)[kept], kept)
    if len(rows := every[unconfirmed.any(0)]) == 0:
        return proposal
    ledger.forget(unconfirmed)
    first = proposal[rows]
    checked.target(first, rows)  # so that the ledger has them, if they do evade
    stands = _holds(attempt, source, first, rows) | attack.minimal
    proposal[rows] = torch.where(per_sample(stands, first), run(checked, rows), first)
    return proposal


def _holds(attempt: Attempt, system: System, points: Tensor, rows: Tensor) -> Tensor:
    """[rows]: where the judged view is right or rejects. NaN is left for the judge to report."""
    if len(rows) == 0:
        return rows.bool()
    inputs, _ = inputs_of(points, attempt.block.x[rows], attempt.ball)
    scores, margin = output = system.answer(inputs, attempt.batch_size)
    holds = attempt.threat_model.goal.wrongness(scores, attempt.block.y[rows]) < 0
    if margin is not None:
        holds |= margin > 0
    return holds & all_values(output).isfinite().all(1)
