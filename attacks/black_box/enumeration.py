"""The search of a finite ball, such as the common corruptions: it tries one input after another."""

from torch import Tensor
from torch.nn.functional import one_hot

from bench import FiniteBall, Problem

from ..batches import all_rows, radii, rows_where


def enumerate_inputs(
    problem: Problem, queries: int | None = None, memory: dict[str, Tensor] | None = None
) -> Tensor:
    """Each sample's evading point, or else its clean one, from at most `queries` queries.

    It needs only decisions. Every kind comes at the highest severity before any at a lower one,
    and a sample gets no more once it is evaded. With the `memory` of an earlier run, it goes on
    where that one stopped.
    """
    ball, target, memory = problem.ball, problem.target, {} if memory is None else memory
    assert isinstance(ball, FiniteBall)
    kinds, highest = len(ball.kinds), radii(ball, problem.x).floor().clamp_max(ball.severities)
    asked = memory["asked"] = memory.get("asked", 0 * all_rows(problem.x)).clone()
    for _ in range(kinds * ball.severities if queries is None else queries):
        severity = highest - asked // kinds
        rows = rows_where(~target.evaded & (severity > 0))
        if len(rows) == 0:
            break
        target(one_hot(asked[rows] % kinds, kinds) * severity[rows, None], rows)
        asked[rows] += 1
    return target.evading(problem.x)
