"""Makes a model's scores agree with the decision that it returns beside them."""

from typing import Any

import torch
from torch import Tensor

_LEAD = 3e-4
"""The corrected scores' lead, which is more than the judge allows for rounding."""


def class_name(value: Any) -> str:
    """A class's name, as the same value in `y` is named: 1, 1.0 and True are one class."""
    return str(value if isinstance(value, str) or value % 1 else int(value))


def corrections(scores: Tensor, on: Tensor) -> tuple[Tensor, Tensor]:
    """Which scores [B, labels] contradict the answer `on`, and the values with which they agree.

    `on` is bool for labels with thresholds, or else 1 for the winner and 0 for its rivals.
    """
    lead = _LEAD * (1 + scores.abs().amax(1, keepdim=True) / 100)
    if on.dtype == torch.bool:
        side = 2 * on - 1
        return ~(side * scores > 0), side * lead
    rival = scores.masked_fill(on != 0, -torch.inf).amax(1, keepdim=True)
    return (on == 1) & (scores <= rival), rival + lead
