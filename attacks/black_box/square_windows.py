"""Square's proposals (Andriushchenko et al. 2020, Algorithms 2 and 3), a window for each sample."""

import math
from abc import abstractmethod
from functools import lru_cache

import torch
from torch import Tensor

from bench import Ball, Problem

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

    def _pixels(self, height: int, width: int, draws: Tensor, count: int) -> Tensor:
        """[B, channels, count·height·width]: the windows' flat indices, each from two draws."""
        places, offsets = _layout(height, width, self.height, self.width, draws.device)
        corners = draws.narrow(1, 0, 2 * count).view(-1, 1, count, 2, 1)
        top, left = (corners * places).long().unbind(3)
        pixels = left.add(top, alpha=self.width) + offsets
        return pixels.flatten(2).expand(-1, self.channels, -1)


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
        pixels = self._pixels(*window, draws, 1)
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
        stacked, beside = (bump.view(side, 1, side) for bump in _bumps(side, side, draws.device))
        tiles = torch.where(draws[:, :1] < 0.5, stacked, beside) * _signs(draws[:, 1:])
        top, left = self.height % side // 2, self.width % side // 2
        origin = self._image(problem.x)
        delta = torch.zeros_like(origin)
        tiled = tiles.flatten(4).flatten(2, 3)
        delta[:, :, top : top + down * side, left : left + across * side] = tiled
        moved = origin + problem.ball.radius(delta) * problem.ball.steepest(delta)
        return problem.ball.clip(self._from_image(moved), problem.x)

    def _propose(
        self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor
    ) -> Tensor:
        area = share * self.height * self.width
        side = max(3, round(math.sqrt(area))) | 1
        window = (
            (1, min(self.width, max(3, round(area)))) if self.height == 1 else self._window(side)
        )
        both, origin = self._pixels(*window, draws, 2), origin.flatten(2)
        first, delta = both.narrow(2, 0, math.prod(window)), x.flatten(2) - origin
        # Both windows' mass, and an equal share of what the box had clipped, go to the first.
        old, allowed = delta.gather(2, first), ball.radius(delta) ** 2 / self.channels
        if self.channels > 1:
            masses = _mass(delta)
            allowed = masses - masses.mean(1, keepdim=True) + allowed
        length = _mass(delta.scatter_(2, both, 0.0)).neg_().add_(allowed).relu_().sqrt_()
        stacked, beside = _bumps(*window, x.device)
        bump = beside.lerp(stacked, draws[:, 4:5, None].round())
        signs = _signs(draws[:, 5 : self.draws, None])
        new = _unit(_unit(old).addcmul_(bump, signs, value=1.001))  # so that they never cancel
        return self._clip(delta.scatter_(2, first, new.mul_(length)).add_(origin))


def _mass(values: Tensor) -> Tensor:
    return (values * values).sum(-1, keepdim=True)


def _signs(uniform: Tensor) -> Tensor:
    return (uniform - 0.5).sign_()


def _unit(values: Tensor) -> Tensor:
    return values / _mass(values).sqrt_().clamp_min_(1e-12)


@lru_cache(maxsize=64)
def _layout(
    height: int, width: int, rows: int, columns: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """In how many rows and columns a window can start, and its pixels' offsets from there."""
    places = torch.tensor([[rows - height + 1.0], [columns - width + 1.0]], device=device)
    offsets = torch.arange(height)[:, None] * columns + torch.arange(width)
    return places, offsets.flatten().to(device)


@lru_cache(maxsize=64)
def _bumps(height: int, width: int, device: torch.device) -> tuple[Tensor, ...]:
    """[height·width] twice: a peak above a trough, and a peak beside a trough, each of length 1."""
    stacked = torch.cat([_peak(height // 2, width), -_peak(height - height // 2, width)])
    beside = torch.cat([_peak(width // 2, height), -_peak(width - width // 2, height)]).T
    return _unit(torch.stack([stacked.flatten(), beside.flatten()])).to(device).unbind()


def _peak(height: int, width: int) -> Tensor:
    """Concentric rectangles, of which the k-th from the centre adds 1/k² to all that it holds."""
    down, across = ((torch.arange(size) - size // 2).abs() for size in (height, width))
    layers = 1 / torch.arange(1, max(height, width) // 2 + 2).square()
    peak = layers.flip(0).cumsum(0).flip(0)[torch.maximum(down[:, None], across)]
    return peak / peak.norm().clamp_min(1e-12)
