"""`furthest` and `project` against solvers and brute force, where the box matters."""

from itertools import combinations, product

import numpy as np
import pytest
import torch
from scipy.optimize import linprog, minimize

import bench
from bench.search.judge.admission import inputs_of

DOMAINS = [bench.Domain(), bench.Domain(((-2.0, 2.5), (0.0, 255.0)))]
SHAPE = (2, 3, 4)


def drawn(norm, domain, seed=0, shape=SHAPE, count=6):
    """A ball with a radius for each sample, clean inputs often at a bound, and a direction."""
    with bench.seeded(seed):
        unit = (1.6 * torch.rand(count, *shape) - 0.3).clamp(0, 1)
        x = domain.clip(domain.limits(unit)[0] + unit * domain.width(unit))
        # Sizes far apart, and zeros, as in real gradients.
        direction = (
            torch.randn_like(x) * (3 * torch.randn_like(x)).exp() * (torch.rand_like(x) > 0.2)
        )
    ball = bench.Ball.of(norm, 0, domain)
    radii = ball.diameter(x) * torch.logspace(-2, -0.1, count)
    return ball.within(1.0 + torch.arange(count) % 3 if ball.counts else radii), x, direction


def samples(ball, x, *others):
    """For each: its radius, the room below and above each value, and the rest, flat."""
    low, high = (limit - x for limit in ball.box(x))
    flat = (values.flatten(1).double().numpy() for values in (low, high, *others))
    return zip(ball.eps.tolist(), *flat, strict=True)


def places(norm, eps):
    """Each largest set of pixels that may change together, as a flat mask."""
    pixels, side = list(product(*map(range, SHAPE[1:]))), int(eps)
    squares = (
        [(i, j) for i, j in pixels if 0 <= i - a < side and 0 <= j - b < side] for a, b in pixels
    )
    for chosen in combinations(pixels, side) if norm == "l0" else squares:
        yield np.array([pixel in chosen for pixel in pixels] * SHAPE[0])


def most_gain(norm, eps, low, high, gradient):
    gains = np.maximum(gradient * low, gradient * high)
    if norm in ("l0", "patch"):
        return max(gains[mask].sum() for mask in places(norm, eps))
    room, size = np.where(gradient > 0, high, -low), np.abs(gradient)
    if norm == "l2":  # the dual, in the logarithm of its multiplier

        def bound(log):
            step = np.minimum(size / np.exp(log), room)
            return size @ step + np.exp(log[0]) * (eps**2 - step @ step) / 2

        return minimize(
            bound, [0.0], method="Nelder-Mead", options={"initial_simplex": [[0], [3]]}, tol=1e-9
        ).fun
    limits = np.ones((1, len(size))) if norm == "l1" else np.eye(len(size))
    return -linprog(
        -size, limits, np.full(len(limits), eps), bounds=[(0, most) for most in room]
    ).fun


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize("norm", ["l1", "l2", "linf", "l0", "patch"])
def test_furthest_gains_the_most_that_the_ball_and_the_box_allow(norm, domain):
    for seed in range(3):
        ball, x, gradient = drawn(norm, domain, seed)
        found = ball.furthest(gradient, x)
        assert ball.contains(found, x).all()
        for eps, low, high, own, moved in samples(ball, x, gradient, found - x):
            assert own @ moved == pytest.approx(most_gain(norm, eps, low, high, own), rel=1e-3)


def least_miss(norm, eps, low, high, wanted):
    """The squared distance from `wanted` to the ball and the box."""
    cut = wanted.clip(low, high)
    if norm != "l1":
        return min(np.square(wanted - cut * mask).sum() for mask in places(norm, eps))
    scale = np.abs(wanted).max()
    size = np.abs(wanted) / scale
    found = minimize(
        lambda z: (np.square(z - size).sum(), 2 * (z - size)), 0 * size, jac=True, tol=1e-14,
        bounds=[(0, most) for most in np.abs(cut) / scale],
        constraints={"type": "ineq", "fun": lambda z: eps / scale - z.sum()},
    )  # fmt: skip
    return found.fun * scale**2


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize("norm", ["l1", "l0", "patch"])
def test_project_finds_the_nearest_point_of_the_ball_and_the_box(norm, domain):
    for seed in range(3):
        ball, x, direction = drawn(norm, domain, seed)
        wanted = direction.clamp(-2, 2) * domain.width(x)
        found = ball.project(x + wanted, x)
        assert ball.contains(found, x).all()
        for eps, low, high, own, moved in samples(ball, x, wanted, found - x):
            miss = np.square(own - moved).sum()
            assert miss == pytest.approx(least_miss(norm, eps, low, high, own), rel=1e-4)


@pytest.mark.parametrize("levels", [None, 256])
@pytest.mark.parametrize("norm", ["l1", "l2", "linf", "l0", "patch"])
def test_rounding_never_takes_a_photo_out_of_the_ball(norm, levels):
    domain = bench.Domain(((-2.1179, 2.2489), (-2.0357, 2.4286), (-1.8044, 2.64)), levels)
    ball, x, direction = drawn(norm, domain, shape=(3, 96, 96), count=4)
    x = domain.nearest(x)
    for radii in [ball.eps] if ball.counts else [ball.eps, ball.eps * 1e-4]:
        ball = ball.within(radii)
        for points in (ball.furthest(direction, x), ball.project(x + direction, x)):
            inputs = inputs_of(points, x, ball)[0]
            assert ball.contains(points, x).all() and ball.contains(inputs, x).all()
