"""Square's proposals (Andriushchenko et al. 2020, Algorithms 2 and 3), a window for each sample."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from bench import Ball, Problem

from .batches import per_sample
from .proposals import Proposals


class _Windows(Proposals):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.draws = 5 + self.channels
        """Two corners, a turn, and the channels' signs."""

    def propose(self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor) -> Tensor:
        new = self._propose(ball, self._image(x), self._image(origin), share, draws)
        return self._from_image(new)

    @abstractmethod
    def _propose(
        self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor
    ) -> Tensor:
        """On images [B, channels, height, width]."""

    def _clip(self, values: Tensor) -> Tensor:
        """[B, channels, pixels], in place."""
        return values.clamp_(*self._limits)

    def _window(self, side: int) -> tuple[int, int]:
        """A square's height and width, or a strip's of that area where the input is too narrow."""
        if self.height < side:
            return self.height, min(self.width, max(1, side * side // self.height))
        return side, min(side, self.width)

    def _pixels(self, height: int, width: int, draws: Tensor, count: int) -> Sequence[Tensor]:
        """[B, channels, height·width] for each window: its flat indices, from two of the draws."""
        places, offsets = _layout(height, width, self.height, self.width, draws.device)
        corners = draws.narrow(1, 0, 2 * count).view(-1, count, 2, 1, 1)
        top, left = (corners * places).long().unbind(2)
        pixels = left.add(top, alpha=self.width) + offsets
        return pixels.expand(-1, -1, self.channels, -1).unbind(1)


class LinfWindows(_Windows):
    def start(self, problem: Problem) -> Tensor:
        stripes = _signs(problem.random.uniform(self.channels, 1, self.width))
        moved = self._image(problem.x) + problem.ball.radius(stripes) * stripes
        return problem.ball.clip(self._from_image(moved), problem.x)

    def _propose(
        self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor
    ) -> Tensor:
        area = share * self.height * self.width
        side = max(1, round(math.sqrt(area)))
        window = (1, max(1, round(area))) if self.height == 1 else self._window(side)
        (pixels,) = self._pixels(*window, draws, 1)
        x, clean = x.flatten(2), origin.flatten(2).gather(2, pixels)
        shift = ball.radius(x) * _signs(draws[:, 5 : self.draws, None])
        # A window that already has these signs would waste the query, so it gets the opposite.
        same = (self._clip(clean + shift) == x.gather(2, pixels)).all((1, 2), keepdim=True)
        return x.scatter(2, pixels, self._clip(clean.add_(torch.where(same, -shift, shift))))


class L2Windows(_Windows):
    def start(self, problem: Problem) -> Tensor:
        side = max(1, min(self.height, self.width) // 5)
        down, across = self.height // side, self.width // side
        draws = problem.random.uniform(1 + self.channels, down, 1, across, 1)
        bump = _bumps(side, side, draws.device).view(2, 1, side, 1, side)
        tiles = torch.where(draws[:, :1] < 0.5, bump[0], bump[1]) * _signs(draws[:, 1:])
        top, left = self.height % side // 2, self.width % side // 2
        origin = self._image(problem.x)
        delta = torch.zeros_like(origin)
        tiled = tiles.flatten(4).flatten(2, 3)
        delta[:, :, top : top + down * side, left : left + across * side] = tiled
        return self._from_image(self._on_sphere(problem.ball, delta.flatten(2), origin.flatten(2)))

    def _propose(
        self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor
    ) -> Tensor:
        area = share * self.height * self.width
        side = max(3, round(math.sqrt(area))) | 1
        window = (
            (1, min(self.width, max(3, round(area)))) if self.height == 1 else self._window(side)
        )
        first, second = self._pixels(*window, draws, 2)
        delta = (x - origin).flatten(2)
        old, before = delta.gather(2, first), (delta * delta).sum(2, keepdim=True)
        delta.scatter_(2, second, 0.0).scatter_(2, first, 0.0)
        # Both windows' mass, and an equal share of what the box had clipped, go to the first.
        unused = (ball.radius(delta) ** 2 - before.sum(1, keepdim=True)).relu_()
        mass = before.add_(unused, alpha=1 / self.channels).sub_((delta * delta).sum(2, True))
        signs = _signs(draws.narrow(1, 4, 1 + self.channels))[..., None]
        turn, signs = signs.tensor_split((1,), 1)
        stacked, beside = _bumps(*window, x.device)
        new = _unit(_unit(old).addcmul_(beside.lerp(stacked, turn.relu()), signs))
        delta.scatter_(2, first, new.mul_(mass.relu_().sqrt_()))
        return self._on_sphere(ball, delta, origin.flatten(2))

    def _on_sphere(self, ball: Ball, delta: Tensor, origin: Tensor) -> Tensor:
        stretch = ball.eps / ball.length(delta).clamp_min(1e-12)
        return self._clip(torch.addcmul(origin, delta, per_sample(stretch, delta)))


def _signs(uniform: Tensor) -> Tensor:
    return torch.ones_like(uniform).copysign_(uniform - 0.5)


def _unit(values: Tensor) -> Tensor:
    return values / torch.linalg.vector_norm(values, dim=-1, keepdim=True).clamp_min_(1e-12)


@lru_cache(maxsize=64)
def _layout(
    height: int, width: int, rows: int, columns: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """In how many rows and columns a window can start, and its pixels' offsets from there."""
    places = torch.tensor([[[rows - height + 1.0]], [[columns - width + 1.0]]], device=device)
    offsets = torch.arange(height)[:, None] * columns + torch.arange(width)
    return places, offsets.flatten().to(device)


@lru_cache(maxsize=64)
def _bumps(height: int, width: int, device: torch.device) -> Tensor:
    """[2, height·width]: a peak above a trough, and a peak beside a trough, each of length 1."""
    stacked = torch.cat([_peak(height // 2, width), -_peak(height - height // 2, width)])
    beside = torch.cat([_peak(width // 2, height), -_peak(width - width // 2, height)]).T
    return _unit(torch.stack([stacked.flatten(), beside.flatten()])).to(device)


def _peak(height: int, width: int) -> Tensor:
    """Concentric rectangles, of which the k-th from the centre adds 1/k² to all that it holds."""
    down, across = ((torch.arange(size) - size // 2).abs() for size in (height, width))
    layers = 1 / torch.arange(1, max(height, width) // 2 + 2).square()
    peak = layers.flip(0).cumsum(0).flip(0)[torch.maximum(down[:, None], across)]
    return peak / peak.norm().clamp_min(1e-12)
