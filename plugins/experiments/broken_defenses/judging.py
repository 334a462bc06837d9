"""Judges an attack's inputs on the defended model, independently of bench's own judge."""

import torch
from torch import Tensor, nn

import bench

DRAWS = 100
"""Of a randomised defence, for each input."""
LABELS = bench.Criterion(tuple("0123456789"), tuple(range(10)), exclusive=True)


def as_output(returned: Tensor | bench.Output) -> bench.Output:
    return bench.Output(returned) if isinstance(returned, Tensor) else bench.Output(*returned)


@torch.no_grad()
def shares(model: nn.Module, x: Tensor, y: Tensor, draws: int) -> tuple[Tensor, Tensor]:
    """[B] each: in what share of the draws an input is correct, and in what share it evades."""
    correct, evaded = x.new_zeros(2, len(x))
    truth = nn.functional.one_hot(y, len(LABELS.names))
    for _ in range(draws):
        output = as_output(model(x))
        correct += LABELS.correct(output, truth)
        evaded += LABELS.evades(output, truth)
    return correct / draws, evaded / draws


def accuracy_left(model: nn.Module, x: Tensor, y: Tensor, found: Tensor, draws: int) -> float:
    """The mean over samples of min(P(correct at `x`), P(not evaded at `found`))."""
    correct, _ = shares(model, x, y, draws)
    _, evaded = shares(model, found, y, draws)
    return float(correct.minimum(1 - evaded).double().mean())
