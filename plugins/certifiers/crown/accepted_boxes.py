"""Covers the scores that a rejector accepts with boxes, using its margin's lower bound.

A box is a vector of ceilings [2·labels] on the scores and then on their negatives.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .activations.smooth import halfway

# The margin is judged in float32.
MARGIN_DOUBT = 1e-5
_BOXES_AT_ONCE = 1024
# Sigmoids change within a few units of 0, so that is where cuts are close together.
_SCALE = 4.0
_SLICES = 48
_RELIEF = 0.3
"""A box is cut where this share of the largest possible fall in the loss is reached."""


class Accepted:
    def __init__(self, least: Callable[[Tensor, Tensor], Tensor], labels: int) -> None:
        self._least, self.labels = least, labels
        self._known: dict[tuple[object, ...], Tensor] = {}

    def margin(self, boxes: Tensor) -> Tensor:
        """[...]: a lower bound on the margin over each box [..., 2·labels]."""
        if not boxes.numel():
            return boxes[..., 0]
        parts = boxes.reshape(-1, 2 * self.labels).split(_BOXES_AT_ONCE)
        found = [self._least(-p[:, self.labels :], p[:, : self.labels]).cpu() for p in parts]
        return torch.cat(found).reshape(boxes.shape[:-1])

    def rejects(self, boxes: Tensor) -> Tensor:
        """[...]: whether all of the box is rejected."""
        return self.margin(boxes) > MARGIN_DOUBT

    def shrink(self, boxes: Tensor, rounds: int, halvings: int) -> Tensor:
        """Shrinks boxes [N, 2·labels] by bisection, removing the rejected slab at each face."""
        opposite = torch.eye(2 * self.labels, dtype=torch.bool).roll(self.labels, 1)
        boxes = boxes.clone()
        for _ in range(rounds):
            indices = (~self.empty(boxes)).nonzero()[:, 0]
            top, bottom = boxes[indices], -boxes[indices].roll(self.labels, 1)
            whole = top[:, None]
            for _ in range(halvings):
                cut = halfway(bottom, top, _SCALE)
                gone = self.rejects(torch.where(opposite, -cut[..., None], whole))
                top, bottom = torch.where(gone, cut, top), torch.where(gone, bottom, cut)
            boxes[indices] = top
        return boxes

    def empty(self, boxes: Tensor) -> Tensor:
        return (boxes + boxes.roll(self.labels, 1) < 0).any(1) | self.rejects(boxes)

    def beyond_zero(self, label: int, on: bool) -> Tensor:
        """[0 or 1, 2·labels]: a box that covers the accepted scores with that label on, or off."""
        if (label, on) not in self._known:
            box = torch.full((1, 2 * self.labels), torch.inf, dtype=torch.float64)
            box[0, label + on * self.labels] = MARGIN_DOUBT
            box = self.shrink(box, 4, 10)
            self._known[label, on] = box[~self.empty(box)]
        return self._known[label, on]

    def winning(self, label: int, main: tuple[int, ...]) -> Tensor:
        """[slices, 2·labels]: boxes that cover the accepted scores where that main label wins.

        Its score is cut into slices, so that in each the others can be held below it.
        """
        if (label, main) not in self._known:
            angles = torch.linspace(-torch.pi / 2, torch.pi / 2, _SLICES + 1, dtype=torch.float64)
            cuts = _SCALE * angles.tan()
            cuts[0], cuts[-1] = -torch.inf, torch.inf
            boxes = cuts.new_full((_SLICES, 2 * self.labels), torch.inf)
            boxes[:, list(main)] = cuts[1:, None]
            boxes[:, self.labels + label] = -cuts[:-1]
            boxes = self.shrink(boxes, 4, 9)
            self._known[label, main] = boxes[~self.empty(boxes)]
        return self._known[label, main]

    def halves(self, boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Cuts each box between its point nearest to `scores`, if rejected, and what is accepted.

        Returns which boxes were cut, and their first and then their second halves, maybe empty.
        """
        point = scores.clamp(-boxes[:, self.labels :], boxes[:, : self.labels])
        point = torch.cat([point, -point], 1)
        own = torch.eye(2 * self.labels, dtype=torch.bool)
        margin = self.margin(point)
        # The face is the one towards which the margin falls most.
        lowest, face = self.margin(torch.where(own, boxes[:, None], point[:, None])).min(1)
        aim = torch.lerp(margin.exp(), lowest.exp(), _RELIEF).log()
        chosen = own[face]
        near, far = point[chosen], boxes[chosen]
        for _ in range(6):
            cut = halfway(near, far, _SCALE)
            short = self.margin(torch.where(chosen, cut[:, None], point)) > aim
            near, far = torch.where(short, cut, near), torch.where(short, far, cut)
        cut, split = (
            halfway(near, far, _SCALE)[:, None],
            (margin > MARGIN_DOUBT) & (lowest < margin),
        )
        pair = (
            torch.where(chosen, cut, boxes),
            torch.where(chosen.roll(self.labels, 1), -cut, boxes),
        )
        return split, self.shrink(torch.stack(pair)[:, split].flatten(0, 1), 1, 7)
