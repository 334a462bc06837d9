"""What a random search tries next: in any ball, and on tabular data."""

import torch
from torch import Tensor

from bench import Ball, Problem, TableBall

from ..batches import choose, noise, per_sample, radii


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


class FeatureProposals(Proposals):
    """Gives one feature a new value, often its furthest, and may put another back."""

    draws = 6

    def propose(self, ball: Ball, x: Tensor, origin: Tensor, share: float, draws: Tensor) -> Tensor:
        assert isinstance(ball, TableBall)
        domain, eps = ball.domain, radii(ball, x)[:, None]
        owner, position = domain.owner.to(x.device), domain.position.to(x.device)
        free = domain.moves.to(x.device) & (~domain.is_switch.to(x.device) | (eps >= 1))
        changed = domain.largest((x - origin).abs()) > 0
        new, undone = _drawn(free, draws[:, 0]), _drawn(changed, draws[:, 1])
        x = torch.where((owner == undone) & (draws[:, 2:3] < 0.5), origin, x)
        low, high = ball.box(origin)
        step = (4 * draws[:, 3:4] - 2).clamp(-1, 1) * (high - low)
        step = step if ball.counts else step * eps.clamp_max(1)
        is_category = domain.is_category.to(x.device)[owner]
        category = (draws[:, 3:4] * (owner == new).sum(1, keepdim=True)).long() == position
        moved = torch.where(is_category, category.to(x), origin + step)
        return ball.project(torch.where(owner == new, moved, x), origin)


def _drawn(marked: Tensor, draw: Tensor) -> Tensor:
    """[B, 1]: one of the marked places of each line."""
    return (marked.cumsum(1) <= draw[:, None] * marked.sum(1, keepdim=True)).sum(1, keepdim=True)
