"""Runs a system exactly, and reads its answer as correct, rejected or evaded."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ...errors import BenchError
from ...runtime.precision import full_precision
from ...threat.criterion import Criterion
from ...threat.output import Output, as_output, joined

OUTCOMES = ("correct", "rejected", "evaded")
CORRECT, REJECTED, EVADED = range(len(OUTCOMES))


@dataclass(frozen=True)
class Verdict:
    outcome: Tensor
    """[B] of CORRECT, REJECTED and EVADED."""
    wrongness: Tensor
    output: Output


@torch.no_grad()
def run_exactly(module: nn.Module, x: Tensor, batch_size: int) -> Output:
    """The module's output in eval mode and full precision."""
    module.eval()
    with full_precision(x.device):
        return joined([as_output(module(part.clone())) for part in x.split(batch_size)])


def decide(output: Output, y: Tensor, criterion: Criterion) -> Verdict:
    """An answer of the wrong shape, or with NaN or infinity in it, is an error."""
    scores, margin = output
    if scores.shape != y.shape:
        raise BenchError(f"the scores have shape {tuple(scores.shape)}, not {tuple(y.shape)}")
    for name, values in (("score", scores), ("margin", margin)):
        if values is not None and not values.isfinite().all():
            raise BenchError(
                f"the model returned a {name} that is NaN or infinite for an allowed input. "
                "Look for an overflow, a division by 0, or a log or root of a negative number"
            )
    outcome = torch.where(criterion.evades(output, y), EVADED, CORRECT)
    if margin is not None:
        outcome = outcome.masked_fill(margin > 0, REJECTED)
    return Verdict(outcome, criterion.wrongness(scores, y), output)
