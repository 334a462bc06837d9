"""Feature squeezing (Xu et al. 2018): rejects an input whose answer changes once it is squeezed.

The squeezers' values are exact. Their backward passes are BPDA's (Athalye et al. 2018), since the
true gradient of rounding is 0, and an attack that followed it would overstate robustness.
"""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad

import bench

_GREY_BITS, _OTHER_BITS, _WINDOW = 1, 5, 2
"""The paper's choices for MNIST and for colour images."""
_SOFTNESS = 0.03
"""Pixels within about this share of the range from the median share its gradient."""
_LEAST_CHANGE = 1e-20
"""Keeps the logarithm finite where a squeezer changes nothing."""


class SqueezingParams(bench.Params):
    bits: int | None = Field(None, ge=1, le=16)
    """The bit depth of each value's range. By default 1 for grey images, and otherwise 5."""
    window: int | None = Field(None, ge=1, le=9)
    """The side of the median filter, or 1 for none. By default 2, and none on flat inputs."""


class BitDepth(nn.Module):
    """Rounds each value to one of 2^bits levels between its bounds. A missing value stays."""

    low: Tensor
    width: Tensor

    def __init__(self, domain: bench.Domain, like: Tensor, bits: int) -> None:
        super().__init__()
        blank, self.steps = torch.zeros_like(like[:1]), 2**bits - 1
        low, high = bench.Domain(domain.bounds, channels=domain.channels).limits(blank)
        width = blank + high - low
        self.register_buffer("low", blank + low)
        self.register_buffer("width", width.masked_fill(width == 0, 1))

    def forward(self, x: Tensor) -> Tensor:
        exact = x.detach()
        level = ((exact - self.low) / self.width * self.steps).round()
        rounded = torch.where(exact < self.low, exact, self.low + level / self.steps * self.width)
        return rounded + (x - exact)


class MedianFilter(nn.Module):
    """As scipy's: edges are reflected, and of an even number the upper middle value is taken."""

    def __init__(self, domain: bench.Domain, like: Tensor, window: int) -> None:
        super().__init__()
        self.domain = domain
        self.rows, self.columns = (min(window, side) for side in domain.as_image(like).shape[2:])
        self.softness = _SOFTNESS * max(high - low for low, high in domain.bounds)

    def forward(self, x: Tensor) -> Tensor:
        image = self.domain.as_image(x)
        height, width = image.shape[2:]
        padded = _reflected(_reflected(image, 2, self.rows), 3, self.columns)
        shifted = [
            padded[:, :, row : row + height, column : column + width]
            for row in range(self.rows)
            for column in range(self.columns)
        ]
        median = _upper_median([one.detach() for one in shifted])
        if x.requires_grad:
            window = torch.stack(shifted)
            weights = (window.detach() - median).abs().div(-self.softness).clamp_min(-30).exp()
            smooth = (weights * window).sum(0) / weights.sum(0)
            median = median + (smooth - smooth.detach())
        return self.domain.from_image(median, x)


def _reflected(image: Tensor, axis: int, window: int) -> Tensor:
    """Padded for a window along that axis. Unlike torch's reflection, it repeats the edge."""
    before, after = window // 2, (window - 1) // 2
    start, end = image.narrow(axis, 0, before), image.narrow(axis, image.shape[axis] - after, after)
    return torch.cat([start.flip(axis), image, end.flip(axis)], axis)


def _upper_median(values: list[Tensor]) -> Tensor:
    """By a partial bubble sort, which for a few values is far faster than `sort`."""
    for _ in range((len(values) + 1) // 2):
        largest, rest = values[0], []
        for value in values[1:]:
            rest.append(torch.minimum(largest, value))
            largest = torch.maximum(largest, value)
        values = rest
    return largest


def change_log_odds(labels: bench.Labels, scores: Tensor, squeezed: Tensor) -> Tensor:
    """[B]: log(d / (2 − d)) for the L1 distance d of the two scores' probabilities.

    That orders inputs as d does, also where d rounds to 0 or 2. Main labels that are not exclusive
    are each a distribution of their own, and the one that changes most counts.
    """
    both = torch.stack([labels.of_main(scores), labels.of_main(squeezed)])
    both = both[:, :, None] if labels.exclusive else pad(both[..., None], (1, 0))
    before, after = both.log_softmax(3).unbind()
    # A probability near 1 loses its digits, but it changes by as much as all the others together.
    others = (before.exp() - after.exp()).scatter(2, before.argmax(2, keepdim=True), 0.0)
    distance = others.abs().sum(2) + others.sum(2).abs()
    overlap = torch.minimum(before, after).logsumexp(2) + math.log(2)  # log(2 − d)
    return ((distance + _LEAST_CHANGE).log() - overlap).amax(1)


class Squeezing(nn.Module):
    """The margin is the largest `change_log_odds` under any squeezer, less a threshold."""

    def __init__(
        self, classifier: nn.Module, labels: bench.Labels, squeezers: Sequence[nn.Module]
    ) -> None:
        super().__init__()
        self.classifier, self.labels = classifier, labels
        self.squeezers = nn.ModuleList(squeezers)
        self.threshold = 0.0
        self.caption_notes: tuple[str, ...] = ()

    def forward(self, x: Tensor) -> bench.Output:
        scores = self.classifier(x)
        changes = [
            change_log_odds(self.labels, scores, self.classifier(squeeze(x)))
            for squeeze in self.squeezers
        ]
        return bench.Output(scores, torch.stack(changes).amax(0) - self.threshold)


def fit(setup: bench.DefenseSetup) -> Squeezing:
    squeezers = _squeezers(setup)
    defended = Squeezing(setup.classifier, setup.labels, squeezers).to(setup.device)
    if len(squeezers) == 1 and setup.params.window is None:
        defended.caption_notes = ("The inputs are flat, so only their bit depth is squeezed.",)

    def measure() -> dict[str, Tensor]:
        inputs = (batch.inputs().to(setup.device) for batch in setup.val.batches(setup.batch_size))
        if all(torch.equal(squeeze(x), x) for x in inputs for squeeze in squeezers):
            raise bench.BenchError(
                "Squeezing changes no validation input, so it has nothing to set a threshold by. "
                "Lower its parameter `bits`. On categories and flags alone, use another defence."
            )
        return {"suspicion": setup.apply(lambda x: defended(x).margin, setup.val)}

    suspicion = setup.remember(measure, any_rate=True)["suspicion"]
    defended.threshold = bench.rejection_threshold(suspicion, setup.reject_rate)
    return defended


def _squeezers(setup: bench.DefenseSetup) -> list[nn.Module]:
    domain, params, like = setup.domain, setup.params, setup.val[:1].inputs()
    flat = like.ndim < 3
    if flat and (params.window or 1) > 1:
        raise bench.BenchError(
            f"Inputs of shape {tuple(like.shape[1:])} have no neighbouring pixels for a median "
            "filter. Leave out its parameter `window`, or give the inputs as images."
        )
    channels, height = domain.as_image(like).shape[1:3]
    bits = params.bits or (_GREY_BITS if channels == 1 and height > 1 else _OTHER_BITS)
    if flat or params.window == 1:
        return [BitDepth(domain, like, bits)]
    return [BitDepth(domain, like, bits), MedianFilter(domain, like, params.window or _WINDOW)]


SQUEEZING = bench.Defense(
    name="squeezing",
    title="Squeeze",
    summary="Rejects answers that fewer bits or a median filter change (Xu et al.)",
    params=SqueezingParams,
    fit=fit,
    rival="confidence",
)
