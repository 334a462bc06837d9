"""What a random search tries next, in any ball."""

from functools import lru_cache

import torch
from torch import Tensor

from bench import Ball, Problem

from .batches import choose, per_sample, radii

_OFFSETS = 2**16


class Proposals:
    """Drops a random share of the change, and adds a random change of that share of ε."""

    draws = 5
    """Uniform numbers that one proposal takes."""

    def __init__(self, problem: Problem) -> None:
        self._domain, self._like = problem.ball.domain, problem.x[:1]
        self.channels, self.height, self.width = self._image(self._like).shape[1:]
        self._limits = [
            self._image(torch.zeros_like(self._like) + limit).flatten(2)[:, :, :1]
            for limit in problem.ball.box(self._like)
        ]
        """Each [1, channels, 1]."""

    def start(self, problem: Problem) -> Tensor:
        return problem.ball.random_start(problem.x, problem.random)

    def propose(self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor) -> Tensor:
        """`share` falls from about 1 to 0.002 over a search."""
        part = share ** draws[:, 0]
        dropped, direction, shrink = (noise(draws[:, at], x) for at in (1, 2, 3))
        radius = radii(ball, x) * part
        new = ball.within(radius.ceil() if ball.counts else radius).furthest(
            direction - 0.5, origin
        )
        added = choose(draws[:, 4] < 0.5, new - origin, (new - origin) * shrink)
        return ball.project(origin.where(dropped < per_sample(part, x), x) + added, origin)

    def _image(self, x: Tensor) -> Tensor:
        return self._domain.as_image(x)

    def _from_image(self, image: Tensor) -> Tensor:
        return self._domain.from_image(image, self._like)


def noise(draw: Tensor, like: Tensor) -> Tensor:
    """Uniform numbers shaped like `like`, from one [B]: a stretch of a fixed random sequence."""
    return _stretches(like[0].numel(), like.device)[(draw * _OFFSETS).long()].view(like.shape)


@lru_cache(maxsize=8)
def _stretches(size: int, device: torch.device) -> Tensor:
    sequence = torch.rand(_OFFSETS + size, generator=torch.Generator().manual_seed(0))
    return sequence.to(device).unfold(0, size, 1)
