"""L∞, L2 and L1."""

from typing import Any

import torch
from torch import Tensor

import bench

from .per_sample import column, per_sample, room

_MOST_NEWTON_STEPS = 12


class LinfBall(bench.Ball):
    norm = "linf"
    order = torch.inf

    def length(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().amax(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, x: Tensor, origin: Tensor) -> Tensor:
        eps = self.radius(x)
        return self.clip((x - origin).clamp(-eps, eps) + origin, origin)

    def random_start(self, origin: Tensor, random: Any) -> Tensor:
        noise = 2 * random.uniform(*origin.shape[1:]) - 1
        delta = self.radius(origin) * noise / per_sample(self.length(noise), noise)
        return self.clip(origin + delta, origin)

    def validate(self, x: Tensor) -> None:
        if self.eps > max(high - low for low, high in self.domain.bounds):
            raise bench.BenchError(
                f"--eps {self.eps:g} in L∞ is more than the whole input range, which is "
                f"{self.domain}. Did you mean {self.eps:g}/255?"
            )


class L2Ball(bench.Ball):
    norm = "l2"
    order = 2

    def length(self, delta: Tensor) -> Tensor:
        # Not vector_norm, whose running sum drifts past the slack on photos.
        return (delta * delta).flatten(1).sum(1).sqrt()

    def steepest(self, gradient: Tensor) -> Tensor:
        # Scaled first: the square of a saturated model's gradient underflows.
        largest = gradient.flatten(1).abs().amax(1).clamp_min(1e-37)
        scaled = gradient / per_sample(largest, gradient)
        return scaled.div_(per_sample(self.length(scaled).clamp_min(1e-12), scaled))

    def random_start(self, origin: Tensor, random: Any) -> Tensor:
        direction = self.steepest(random.normal(*origin.shape[1:]))
        return self.clip(origin + self.radius(origin) * direction, origin)

    def furthest(self, gradient: Tensor, origin: Tensor) -> Tensor:
        """Follows the gradient until the length is ε, and stops each value at the box.

        The squared length is concave in the squared time, so Newton's method climbs to ε².
        """
        most = room(self, gradient, origin).flatten(1).square()
        speed = self.steepest(gradient).flatten(1).square()
        wanted, time = column(self.eps, origin).square(), origin.new_zeros(len(origin), 1)
        for _ in range(_MOST_NEWTON_STEPS):
            missing = wanted - torch.minimum(time * speed, most).sum(1, keepdim=True)
            slope = (speed * (time * speed < most)).sum(1, keepdim=True)
            time = time + missing.clamp_min(0) / slope.clamp_min(1e-20)
        moved = torch.minimum(time * speed, most).sqrt().view_as(origin)
        return self.project(origin + gradient.sign() * moved, origin)


class L1Ball(bench.Ball):
    norm = "l1"
    order = 1

    def length(self, delta: Tensor) -> Tensor:
        return delta.flatten(1).abs().sum(1)

    def steepest(self, gradient: Tensor) -> Tensor:
        flat = gradient.flatten(1)
        top = flat.abs().argmax(1, keepdim=True)
        return torch.zeros_like(flat).scatter_(1, top, flat.gather(1, top).sign()).view_as(gradient)

    def project(self, x: Tensor, origin: Tensor) -> Tensor:
        """The nearest point of the ball and the box together (Croce and Hein 2021).

        Every change shrinks by one amount, and is then cut to the box. The length is piecewise
        linear in that amount, so Newton's method finds it, with bisection as its guard.
        """
        delta, eps = x - origin, column(self.eps, origin)
        size, most = delta.flatten(1).abs(), room(self, delta, origin).flatten(1)
        low, high = torch.zeros_like(eps), size.amax(1, keepdim=True)
        cut = low
        for _ in range(2 * _MOST_NEWTON_STEPS):
            left = (size - cut).clamp_min_(0)
            kept = torch.minimum(left, most)
            excess = kept.sum(1, keepdim=True) - eps
            done = (excess.abs() <= 1e-5 * eps) | ((cut == 0) & (excess < 0))
            if x.is_cpu and done.all():
                break
            low, high = torch.where(excess > 0, cut, low), torch.where(excess > 0, high, cut)
            free = (most - left).clamp_min_(0).mul_(left).sign_().sum(1, keepdim=True)
            guess = cut + excess / free
            guess = torch.where((guess > low) & (guess < high), guess, (low + high) / 2)
            cut = torch.where(done, cut, guess)
        return self._inside(delta.sign() * kept.view_as(x), origin)

    def random_start(self, origin: Tensor, random: Any) -> Tensor:
        noise = random.normal(*origin.shape[1:]) * self.domain.width(origin)
        return self.project(origin + noise, origin)

    def furthest(self, gradient: Tensor, origin: Tensor) -> Tensor:
        """The values with the steepest gradient go all the way, until ε is used up."""
        order = gradient.flatten(1).abs().argsort(dim=1, descending=True, stable=True)
        most = room(self, gradient, origin).flatten(1).gather(1, order)
        left = column(self.eps, origin) - (most.cumsum(1) - most)
        moved = torch.zeros_like(most).scatter_(1, order, torch.minimum(left.clamp_min(0), most))
        return self._inside(gradient.sign() * moved.view_as(origin), origin)

    def _inside(self, delta: Tensor, origin: Tensor) -> Tensor:
        """Scales `delta` into the ball. Near ε, it rounds towards the origin."""
        shrink = (self.eps / self.length(delta).clamp_min(1e-20)).clamp(max=1)
        x = self.clip(torch.addcmul(origin, delta, per_sample(shrink, delta)), origin)
        over = self.length(x - origin) > (self.eps + self.reach) / 2
        return (
            x if x.is_cpu and not over.any() else x.where(~per_sample(over, x), x.nextafter(origin))
        )
