"""Runs an attack so that no sample is retired on the word of a view.

Views nearly always agree with the system, so the attack first trusts them. The judge then runs the
queries that the ledger kept. A sample with one that it refutes is searched again, on the system's
own answers. Afterwards the ledger holds only what the system itself has answered.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ...runtime.seeding import seeded
from ...threat.ball import per_sample
from ...threat.output import all_values
from ..ledger import Ledger
from ..problem import Problem
from ..view import View
from .admission import proposal_of
from .ruling import Judge, Judged
from .verdict import run_exactly

_ROUNDING = 1e-3
"""As a share of the largest output. The probe allows as much between two batches."""


def answers_alike(view: View, x: Tensor) -> bool:
    """Whether the view, run as for a gradient, gives the system's outputs at `x`."""
    # Seeded, so that a model's first shard draws what any other does.
    with seeded(0, x.device), torch.enable_grad():
        expected = all_values(run_exactly(view.judged, x, len(x)))
        seen = all_values(view(x.clone().requires_grad_(view.differentiable)).output).detach()
    if seen.shape != expected.shape:
        return False
    return bool((seen - expected).abs().max() <= _ROUNDING * expected.abs().max())


def run_confirmed(
    attack: Callable[[Problem], Tensor],
    problem: Problem,
    *,
    judge: Judge,
    ledger: Ledger,
    source: Judged,
    watchers: Sequence[Judged],
    trusted: bool,
    minimal: bool,
    piece: int,
    among: Tensor,
) -> Tensor:
    """The attack's proposals against `source`, for the samples `among` [B], `piece` at a time.

    `watchers` are the ledger's rows. A view that is not `trusted` gives no answer from the start.
    """

    def run(given: Problem, rows: Tensor) -> Tensor:
        proposals = problem.x.clone()
        for some in rows.split(piece) if len(rows) else ():
            proposals[some] = proposal_of(attack, given, some)
        ledger.backlog.settle()
        return proposals

    every = torch.arange(len(problem.x), device=problem.x.device)
    if source.draws:  # judged on fresh draws, whatever a query was answered
        return run(problem, every[among])
    checked = replace(problem, target=problem.target._checked())
    if not trusted:
        return run(checked, every[among])
    proposal = run(problem, every[among])
    refuted = ledger.evaded_after >= 0
    for row, system in enumerate(watchers):
        kept = every[refuted[row]]
        refuted[row, kept] = judge.refutes(system, ledger.queries(row)[kept], kept)
    rows = every[refuted.any(0)]
    if len(rows) == 0:
        return proposal
    ledger.forget(refuted)
    first = proposal[rows]
    checked.target(first, rows)  # so that the ledger has them, if they do evade
    ledger.credit(None)
    unbroken = judge.refutes(source, first, rows) | minimal
    proposal[rows] = torch.where(per_sample(unbroken, first), run(checked, rows)[rows], first)
    return proposal
