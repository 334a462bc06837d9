"""Sparse-RS's proposals (Croce et al. 2022), for L0 and for patches."""

import math

import torch
from torch import Tensor

from bench import Ball, Problem

from ..batches import choose, noise, radii
from .proposals import Proposals

_SHARE_OF_MOVES, _SHARE_OF_NEW_PATCHES = 0.3, 0.15


class Pixels(Proposals):
    """Swaps some of the changed pixels for others, each at a corner of the colour cube."""

    draws = 3

    def propose(self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor) -> Tensor:
        x, origin, most = self._image(x).flatten(2), self._image(origin).flatten(2), radii(ball, x)
        changed, (low, high) = (x != origin).any(1), self._limits
        kept = changed & _highest(
            noise(draws[:, 0], changed) + changed, most - (most * share**0.5 / 2).ceil()
        )
        new = _highest(noise(draws[:, 1], changed) + kept, most) & ~kept
        # A grey pixel that is black already can only turn white.
        dark = (high - origin) / (high - low) if self.channels == 1 else 0.5
        corner = torch.where(noise(draws[:, 2], x) < dark, high, low)
        return self._from_image(x.where(kept[:, None], corner.where(new[:, None], origin)))


class Patches(Proposals):
    """Paints a square of one colour in the patch, or moves the patch, with its content or new."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.draws = 7 + self.channels

    def propose(self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor) -> Tensor:
        side = radii(ball, x).floor()[:, None]
        x, origin = self._image(x), self._image(origin)
        changed, moves = (x != origin).any(1), draws[:, 0] < _SHARE_OF_MOVES
        brush = (
            (side * math.sqrt(share) * 2 ** (2 * draws[:, 1:2])).round().clamp(min=1).minimum(side)
        )
        reach = 1 + max(self.height, self.width) * (4 * share) ** draws[:, 1:2] * draws[:, 1:2]
        anew = draws[:, 0] < _SHARE_OF_NEW_PATCHES
        reach = reach.masked_fill(anew[:, None], max(self.height, self.width))
        inside, painted, moved = [], [], x
        for axis, (marked, size) in enumerate(
            [(changed.any(2), self.height), (changed.any(1), self.width)]
        ):
            places, (cover, pick) = (
                torch.arange(size, device=x.device),
                draws[:, 2 + axis : 6 : 2].T,
            )
            last_start = (size - side).clamp_min(0)
            first = places.where(marked, size).amin(1, keepdim=True).minimum(last_start)
            least = (places.where(marked, -1).amax(1, keepdim=True) + 1 - side).clamp_min(0)
            start = least + (cover[:, None] * (first - least + 1)).floor()
            stroke = start + (pick[:, None] * (side.clamp_max(size) - brush + 1)).floor()
            painted.append((places >= stroke) & (places < stroke + brush))
            goal = (start + (reach * (2 * pick[:, None] - 1)).round()) % (last_start + 1)
            inside.append((places >= goal) & (places < goal + side))
            source = (places - goal + start).clamp(0, size - 1).long()
            moved = moved.take_along_dim(source[:, None, None].movedim(3, 2 + axis), 2 + axis)
        low, high = (limit[..., None] for limit in self._limits)
        colour, stroke = (
            torch.where(draws[:, 7 : self.draws, None, None] < 0.5, low, high),
            _both(*painted),
        )
        fresh = torch.where(noise(draws[:, 6], x) < 0.5, low, high)
        moved = choose(anew, fresh, moved)
        # A square that has this colour already would waste the query, so it gets the opposite.
        same = ((x == colour) | ~stroke).all((1, 2, 3))
        colour = choose(same, torch.where(colour == low, high, low), colour)
        return self._from_image(
            choose(moves, moved.where(_both(*inside), origin), colour.where(stroke, x))
        )


def _both(rows: Tensor, columns: Tensor) -> Tensor:
    return rows[:, None, :, None] & columns[:, None, None]


def _highest(values: Tensor, counts: Tensor) -> Tensor:
    """[B, n]: marks the `counts` [B] highest of each row."""
    order = values.topk(min(max(int(counts.max()), 0), values.shape[1])).indices
    within = torch.arange(1, order.shape[1] + 1, device=values.device) <= counts[:, None]
    return torch.zeros_like(values, dtype=torch.bool).scatter_(1, order, within)
