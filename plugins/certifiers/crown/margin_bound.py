"""Calls the bounds that a rejector's margin states, and spot-checks them against its `forward`."""

import math

import torch
from torch import Tensor, nn

import bench

from .accepted_boxes import MARGIN_DOUBT

_TOLERANCE = 1e-4
"""For `forward`'s float32, as a share of the margin's size."""
_TRIAL_BOXES = 256
_FAR = 30.0
"""An infinite box is tried this far out, where a sigmoid has long saturated."""


def states(margin: nn.Module, bound: str) -> bool:
    """Whether the margin has a method of that name that belongs to the `forward` that will run."""
    if not {"forward", bound} <= vars(type(margin)).keys():
        return False
    changed = (
        {"forward", bound} & vars(margin).keys(),
        type(margin).__call__ is not nn.Module.__call__,
        nn.modules.module._global_forward_hooks,
        nn.modules.module._global_forward_pre_hooks,
        *(part._forward_hooks or part._forward_pre_hooks for part in margin.modules()),
    )
    return not any(changed)


def least_log_odds(claim: bench.Claim) -> float | None:
    """Of any answer that the margin accepts, if it says so and the main labels are exclusive."""
    margin, main = claim.margin, list(claim.labels.main)
    if margin is None or not claim.labels.exclusive or not states(margin, "least_log_odds"):
        return None
    stated = margin.least_log_odds()  # type: ignore[operator]
    if stated is None or not math.isfinite(stated):
        return None
    # Scores of all sizes, in which one class is a little less likely than that.
    generator = torch.Generator().manual_seed(0)
    scores = _scores(claim.y.shape[1], generator)
    answer = torch.tensor(main)[torch.arange(len(scores)) % len(main), None]
    others = scores.scatter(1, answer, -torch.inf)[:, main].logsumexp(1, keepdim=True)
    scores = scores.scatter(1, answer, others + stated - _TOLERANCE * (1 + abs(stated)))
    wins = scores[:, main].amax(1) == scores.gather(1, answer)[:, 0]
    if (margin(scores.float().to(claim.x.device)).cpu() <= 0)[wins].any():
        raise bench.NotApplicable(
            f"the margin's least_log_odds is no lower bound: it gives {stated:.4g}, and forward "
            "accepts an answer with less. Mend it, or remove it"
        )
    return float(stated)


class LeastMargin:
    """Calls `least_margin`, and raises `NotApplicable` once a point of a box has a lower margin."""

    def __init__(self, margin: nn.Module, labels: int, device: torch.device) -> None:
        self._margin, self._device = margin, device
        self._generator = torch.Generator().manual_seed(0)
        # Single points, and boxes of all widths, for scores of all sizes.
        middles, radii = _scores(labels, self._generator), _scores(labels, self._generator).abs()
        for radius in (0 * radii, radii / 10, radii, radii.where(radii < 1, torch.inf)):
            low, high = middles - radius, middles + radius
            self._check(low, high, self._least(low, high))

    def __call__(self, low: Tensor, high: Tensor) -> Tensor:
        """[B], from float64 [B, labels]."""
        least = self._least(low, high)
        # A proof rests only on the boxes that are said to be rejected.
        used = (least > MARGIN_DOUBT) & (low <= high).all(1)
        if used.any():
            self._check(low[used], high[used], least[used])
        return least

    def _least(self, low: Tensor, high: Tensor) -> Tensor:
        least = self._margin.least_margin(low.clone(), high.clone())  # type: ignore[operator]
        if not isinstance(least, Tensor) or least.shape != low.shape[:1]:
            raise bench.NotApplicable("the margin's least_margin must give one value for each box")
        return least.cpu().double()

    def _check(self, low: Tensor, high: Tensor, least: Tensor) -> None:
        """At one point of each box. Each score is at a random one of its ends, or between them."""
        low = low.maximum(high.clamp_max(0) - _FAR)
        high = high.minimum(low.clamp_min(0) + _FAR)
        shares = torch.rand(low.shape, generator=self._generator, dtype=torch.float64)
        points = torch.lerp(low, high, (3 * shares - 1).clamp(0, 1))
        margins = self._margin(points.float().to(self._device)).cpu().double()
        excess = least - margins - _TOLERANCE * (1 + margins.abs())
        if (excess > 0).any():
            row = excess.nan_to_num(-1).argmax()
            raise bench.NotApplicable(
                f"the margin's least_margin is no lower bound: it gives {least[row]:.4g} for a box "
                f"in which forward gives {margins[row]:.4g}. Mend it, or remove it"
            )


def _scores(labels: int, generator: torch.Generator) -> Tensor:
    sizes = torch.logspace(-1, 1.5, _TRIAL_BOXES, dtype=torch.float64)[:, None]
    return sizes * torch.randn(_TRIAL_BOXES, labels, generator=generator)
