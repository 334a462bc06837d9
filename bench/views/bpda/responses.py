"""Tries a candidate view on a few inputs, and compares what two views show."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ...runtime.memory import suppress_unless_out_of_memory
from ...runtime.seeding import seeded
from ...search.target import gradient_or_zeros
from .stand_in import StandIn

_SAME_DIRECTION = 0.98


@dataclass(frozen=True)
class Response:
    """What an attack sees through a view: [B, 2] of wrongness and margin, and their gradients."""

    values: Tensor
    gradients: list[Tensor]
    finite: bool
    """Whether the gradients held no NaN or infinity, which they now have as 0."""

    @property
    def has_slope(self) -> bool:
        """Whether the scores have any gradient."""
        return bool(self.gradients[0].any())

    def like(self, other: "Response") -> bool:
        return self.has_values_of(other) and all(map(_aligned, self.gradients, other.gradients))

    def has_values_of(self, other: "Response") -> bool:
        return all(map(_proportional, self.values.T, other.values.T))


def response_of(view: StandIn, x: Tensor, y: Tensor) -> Response | None:
    """None if the view fails."""
    with attempt(x):
        x = x.clone().requires_grad_()
        scores, margin = view(x).output
        values = [view.labels.wrongness(scores, y), *([] if margin is None else [margin])]
        gradients = [gradient_or_zeros(value, x, keep=True).flatten(1) for value in values]
        return Response(
            torch.stack(values, 1).detach(),
            [gradient.nan_to_num(0, 0, 0) for gradient in gradients],
            finite=all(gradient.isfinite().all() for gradient in gradients),
        )
    return None


@contextmanager
def attempt(x: Tensor) -> Iterator[None]:
    """Runs a candidate on the same noise as the others, and drops it if it fails.

    The system itself has passed the probe by now, so an error here comes from the stand-in.
    """
    with suppress_unless_out_of_memory(Exception), seeded(0, x.device), torch.enable_grad():
        yield


def same_outputs(one: Tensor, other: Tensor) -> bool:
    """But for rounding."""
    scale = float(other.detach().nan_to_num(0, 0, 0).abs().max())
    return one.shape == other.shape and one.allclose(other, 0, 1e-4 * scale, equal_nan=True)


def _proportional(one: Tensor, other: Tensor) -> bool:
    one, other = (values / values.abs().max().clamp_min(1e-30) for values in (one, other))
    return torch.allclose(one, other, atol=1e-3)


def _aligned(one: Tensor, other: Tensor) -> bool:
    one, other = (g / g.abs().amax(1, keepdim=True).clamp_min(1e-37) for g in (one, other))
    both_flat = ~one.any(1) & ~other.any(1)
    return bool(cosine_similarity(one, other).masked_fill(both_flat, 1).mean() > _SAME_DIRECTION)
