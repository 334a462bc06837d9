"""Missing values in translations and trees, whose inputs encode them as `Inputs.gap`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from .inputs import Inputs
from .preprocessing import Preprocessing
from .translation import Affine

_TOLERANCE = 1e-5


class Marking(nn.Module):
    """[B, width + lacking]: the inputs with missing values filled, then their indicators.

    An indicator is a ramp between the gap and the lowest value, where no input lies. Unlike a
    comparison, a certifier can bound that.
    """

    lacking: Tensor
    low: Tensor
    floor: Tensor
    gap: Tensor
    order: Tensor

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        lacking, width = inputs.lacking, inputs.width
        self.register_buffer("lacking", lacking.clone())
        for name in ("low", "floor", "gap"):
            self.register_buffer(name, getattr(inputs, name)[lacking])
        added = width + torch.arange(2 * len(lacking)).view(2, -1)
        order = torch.cat([torch.arange(width).index_put((lacking,), added[0]), added[1]])
        self.register_buffer("order", order)

    def forward(self, x: Tensor) -> Tensor:
        own = x.index_select(1, self.lacking)
        is_missing = ((self.floor - own) / (self.floor - self.gap) + 0.5).clamp(0, 1)
        filled = own.clamp_min(self.floor) - is_missing * self.floor + is_missing * self.low
        return torch.cat([x, filled, is_missing], 1).index_select(1, self.order)


def marked_affine(before: Preprocessing) -> Affine | None:
    """The steps as a map of `Marking`'s outputs. None if what they fill in is no constant."""
    if before.affine is None or len(before.inputs.lacking) == 0:
        return before.affine
    matrix, offset = before.affine
    marking, gaps = Marking(before.inputs), _one_gap_each(before)

    def marked(x: Tensor) -> np.ndarray:
        return marking(torch.from_numpy(before.inputs.numbers(x))).numpy()

    matrix = np.vstack([matrix, before(gaps) - marked(gaps)[:, : len(matrix)] @ matrix - offset])
    x = with_random_gaps(before.inputs, before.checks[0])
    expected = before(x)
    error = np.abs(marked(x) @ matrix + offset - expected)
    return (matrix, offset) if (error <= _TOLERANCE * np.abs(expected).max(0)).all() else None


def turns_at_gaps(
    before: Preprocessing, sides: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray | None:
    """[lacking, splits]: where a missing value takes the other branch than the lowest value.

    `sides` takes the classifier's columns [B, k], and says which splits go left. None if the way
    depends on a row's other values too.
    """
    inputs = before.inputs
    turns = sides(before(_one_gap_each(before))) != sides(before(before.base))
    x = with_random_gaps(inputs, before.checks[0])
    is_missing = x < inputs.floor
    turned = is_missing[:, inputs.lacking].numpy() @ turns
    lowest = sides(before(inputs.low.where(is_missing, x)))
    return turns if (sides(before(x)) == lowest ^ turned).all() else None


def _one_gap_each(before: Preprocessing) -> Tensor:
    """[lacking, width]: the lowest inputs, with one missing."""
    inputs = before.inputs
    return inputs.gap.where(inputs.lacking[:, None] == torch.arange(inputs.width), before.base)


def with_random_gaps(inputs: Inputs, x: Tensor) -> Tensor:
    draws = torch.rand(x.shape, generator=torch.Generator().manual_seed(1))
    return inputs.gap.where((draws < 0.5) & inputs.floor.isfinite(), x)
