"""Link functions: from a classifier's raw scores to its probabilities, calibrated or not.

Each maps [B, k] to [B, k]. Two classes have one column, for the second class, and on one
column every link is monotone.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_SMOOTHING = 0.1
"""The half-width over which a staircase's slope is taken, as a share of its range."""
_LOG_FLOOR = 1e-12
"""What scikit-learn adds to a probability before temperature scaling."""


class Rescaling(nn.Module):
    def __init__(self, slope: Any, offset: Any) -> None:
        super().__init__()
        self.slope, self.offset = np.array(slope, float, ndmin=1), np.array(offset, float, ndmin=1)

    def forward(self, z: Tensor) -> Tensor:
        return z * z.new_tensor(self.slope) + z.new_tensor(self.offset)


class Isotonic(nn.Module):
    """The calibrators' own values. They are flat nearly everywhere, so the gradient is smoothed."""

    def __init__(self, calibrators: list[Any]) -> None:
        super().__init__()
        self.calibrators = calibrators

    def forward(self, z: Tensor) -> Tensor:
        columns = list(zip(self.calibrators, z.detach().cpu().numpy().T, strict=True))
        values = z.new_tensor(np.stack([one.predict(at) for one, at in columns], 1))
        if not z.requires_grad:
            return values
        slopes = z.new_tensor(np.stack([_smoothed_slope(one, at) for one, at in columns], 1))
        return values + slopes * (z - z.detach())


def _smoothed_slope(calibrator: Any, at: np.ndarray) -> np.ndarray:
    x, y = calibrator.X_thresholds_, calibrator.y_thresholds_
    width = _SMOOTHING * (np.ptp(x) or 1)
    return (np.interp(at + width, x, y) - np.interp(at - width, x, y)) / (2 * width)


class Temperature(nn.Module):
    """Guo et al. 2017. `beta` is the inverse temperature, which is positive."""

    def __init__(self, beta: float, of_probabilities: bool) -> None:
        super().__init__()
        self.beta, self.of_probabilities = beta, of_probabilities

    def forward(self, z: Tensor) -> Tensor:
        columns = z.shape[1]
        if columns == 1:
            z = torch.cat([1 - z if self.of_probabilities else -z, z], 1)
        logits = (z.clamp_min(0) + _LOG_FLOOR).log() if self.of_probabilities else z
        return (self.beta * logits).softmax(1)[:, -columns:]


class Normalisation(nn.Module):
    """Shares that sum to 1. Where all are 0, they are equal."""

    def forward(self, shares: Tensor) -> Tensor:
        shares = shares + (shares.sum(1, keepdim=True) == 0)
        return shares / shares.sum(1, keepdim=True)


class FromLogits(nn.Module):
    """Undoes `to_logits`."""

    def __init__(self, floor: float) -> None:
        super().__init__()
        self.floor = floor

    def forward(self, z: Tensor) -> Tensor:
        lifted = z.sigmoid() * (1 + 2 * self.floor) if z.shape[1] == 1 else z.exp()
        return (lifted - self.floor).clamp(0, 1)


def to_logits(shares: Tensor, floor: float) -> Tensor:
    """`floor` is added to each share, so that one of 0 does not swamp the attacks' losses."""
    return log_odds(shares, floor) if shares.shape[1] == 1 else (shares + floor).log()


def log_odds(shares: Tensor, floor: float) -> Tensor:
    return (shares + floor).log() - (1 - shares + floor).log()


KEEP_THE_HIGHEST = (nn.Softmax, Temperature, Normalisation, FromLogits)
"""The links after which the same column is the highest as before."""
