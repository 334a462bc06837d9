"""Mends inputs that break a relation (Simonetto et al. 2024), one feature at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...data.tabular.domain import TableDomain

_MOST_ROUNDS = 6


def repaired(
    domain: TableDomain,
    values: Tensor,
    low: Tensor,
    high: Tensor,
    worth: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """`values` [B, features], moved within `low` and `high` while that lowers their penalty.

    Each round sets one feature so that one inequality just holds. Of the moves that mend most,
    it takes the best by `worth(candidates [n, moves, features], rows [n])`.
    """
    relations, values = domain.relations, values.clone()
    inequality, feature = relations.weights.nonzero().T
    weight, whole = relations.weights[inequality, feature], domain.is_whole[feature]
    rows, penalty = torch.arange(len(values)), relations.penalty(values)
    for _ in range(_MOST_ROUNDS + len(relations.stated)):
        rows, penalty = rows[penalty > 0], penalty[penalty > 0]
        if len(rows) == 0:
            break
        now = values[rows]
        failing = relations.failing(now)
        # Only the inequalities of clauses that some input breaks are worth a try.
        tried = torch.isin(inequality, relations.clauses[relations.broken(now).any(0)])
        its, at, by = inequality[tried], feature[tried], weight[tried]
        step = (now @ relations.weights.T - relations.limits)[:, its] * failing[:, its] / by.abs()
        step = torch.where(whole[tried], (step - 1e-9).ceil(), step)
        moved = (now[:, at] - by.sign() * step).clamp(low[rows][:, at], high[rows][:, at])
        candidates = now[:, None].repeat(1, len(at), 1)
        candidates[:, torch.arange(len(at)), at] = moved.float().double()
        left = relations.penalty(candidates)
        least = left.amin(1)
        best = worth(candidates, rows).masked_fill(left > least[:, None], -torch.inf).argmax(1)
        gains = least < penalty
        values[rows[gains]] = candidates[gains, best[gains]]
        rows, penalty = rows[gains], least[gains]
    return values


def withdrawn(domain: TableDomain, values: Tensor, start: Tensor) -> Tensor:
    """With the features of broken relations as they were at `start`, where none is broken."""
    for _ in domain.features:
        broken = domain.relations.broken(values)
        if not broken.any():
            break
        values = torch.where(
            broken.double() @ domain.relations.involved.double() > 0, start, values
        )
    return values
