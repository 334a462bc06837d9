"""Lets a library that expects a plain classifier attack a problem's target."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

import bench

# Libraries round more loosely than the judge. A minimal attack this near the ball has not missed.
_ROUNDING = 1e-3

Craft = Callable[[bench.Problem, int], Tensor]
"""From samples that are all classified right, scaled to [0, 1], and a seed, to the results."""


class TargetModule(nn.Module):
    """The target as a module from any batch of queries, on any device, to main-class logits.

    Libraries do not say which sample a query belongs to, so it is booked to the nearest. A wrong
    guess cannot forge an evasion: the host keeps a query only if it is in that sample's ball and
    wrong for that sample's label. And the library's results are judged whatever was booked.
    """

    def __init__(self, problem: bench.Problem) -> None:
        super().__init__()
        self._problem = problem
        self._clean = problem.x.flatten(1)
        self._half_squares = self._clean.square().sum(1) / 2
        # secml-torch reads the device off a model's first parameter.
        self.placeholder = nn.Parameter(torch.empty(0), requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        problem = self._problem
        queries = x.to(problem.x).reshape(-1, *problem.x.shape[1:])
        scores = problem.target(queries, self._owners(queries.detach())).scores
        return problem.labels.of_main(scores).contiguous().to(x.device)

    def _owners(self, queries: Tensor) -> Tensor:
        clean, ball = self._problem.x, self._problem.ball
        # Where balls overlap, the order of a whole batch says more than distance does.
        if len(queries) == len(clean) and ball.contains(queries, clean).all():
            return torch.arange(len(clean), device=clean.device)
        return (queries.flatten(1) @ self._clean.T - self._half_squares).argmax(1)


def proposals(problem: bench.Problem, craft: Craft, *, minimal: bool = False) -> Tensor:
    """What `craft` finds, made to fit the ball. A `minimal` attack's miss is the clean input.

    Samples that are wrong already stay clean: an attack that moves away from the predicted class
    could make them right.
    """
    wrongness = problem.labels.wrongness(problem.target(problem.x).scores, problem.y)
    indices, proposal = (wrongness < 0).nonzero().flatten(), problem.x.clone()
    if len(indices) == 0:
        return proposal
    clean, ball = problem.x[indices], problem.ball
    seed = int(problem.random.uniform()[0] * 2**24)
    scaled, unscaled = _in_unit_range(problem.subset(indices))
    # The libraries draw from the global generators, and standard output is for the tables.
    with bench.seeded(seed, clean.device), redirect_stdout(sys.stderr):
        found = unscaled(craft(scaled, seed).detach().to(clean).reshape(scaled.x.shape))
    if minimal:
        missed = ball.length(found - clean) > ball.eps * (1 + _ROUNDING)
        found[missed] = clean[missed]
    proposal[indices] = ball.project(found, clean)
    return proposal


def _in_unit_range(problem: bench.Problem) -> tuple[bench.Problem, Callable[[Tensor], Tensor]]:
    """The problem in [0, 1] and with channels first, as the libraries expect, and the way back.

    All channels get one scale, since the ball would not keep its shape otherwise.
    """
    ball, (lows, highs) = problem.ball, zip(*problem.ball.domain.bounds, strict=True)
    low, width, images = min(lows), max(highs) - min(lows), problem.x.ndim == 4

    def unscaled(unit: Tensor) -> Tensor:
        x = low + width * (ball.domain.from_image(unit, problem.x) if images else unit)
        # Cut to each channel's own bounds, with the gradient of the uncut value.
        return ball.domain.clip(x.detach()) + (x - x.detach())

    def target(unit: Tensor, indices: Tensor | None = None) -> bench.Output:
        return problem.target(unscaled(unit), indices)

    x = ball.domain.as_image(problem.x).contiguous() if images else problem.x
    x, unit_ball = (x - low) / width, bench.Ball.of(ball.norm, ball.eps / width)
    return replace(problem, x=x, ball=unit_ball, target=cast(Any, target)), unscaled


def require_images(problem: bench.Problem, attack: str) -> None:
    if problem.x.ndim != 4:
        raise bench.BenchError(
            f"{attack} needs images [channels, height, width], not inputs of shape "
            f"{tuple(problem.x.shape[1:])}. Use the built-in attack square"
        )
