"""A random search on the scores: each row keeps a random step if that raises its loss."""

import torch
from pydantic import Field
from torch import Tensor

import bench


class WalkParams(bench.Params):
    step: float = Field(0.5, gt=0)
    """The step's length, in units of ε."""


def random_walk(problem: bench.Problem, trial: bench.Trial) -> Tensor:
    ball, best = problem.ball, trial.best.clone()
    rows = torch.arange(len(best), device=best.device)
    highest = trial.loss(problem.target(best), rows)
    for _ in range(trial.passes - 1):
        direction = ball.steepest(problem.random.normal(*best.shape[1:]))
        x = ball.project(best + problem.params.step * ball.radius(best) * direction, problem.x)
        loss = trial.loss(problem.target(x), rows)
        better = loss > highest
        best[better], highest[better] = x[better], loss[better]
    return best


RANDOM_WALK = bench.Search(
    name="random-walk",
    summary="Keeps each random step that raises the loss.",
    run=random_walk,
    params=WalkParams,
    needs="scores",
)


@bench.hookimpl
def register_searches() -> list[bench.Search]:
    return [RANDOM_WALK]
