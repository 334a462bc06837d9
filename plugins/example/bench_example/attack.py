"""Projected gradient descent (Madry et al. 2018) on "wrong and accepted"."""

import torch
from pydantic import Field
from torch import Tensor

import bench


class PgdParams(bench.Params):
    step: float = Field(0.25, gt=0)
    """The step's length, in units of ε."""


def pgd(problem: bench.Problem) -> Tensor:
    ball, target = problem.ball, problem.target

    def loss(output: bench.Output, rows: Tensor) -> Tensor:
        wrongness = problem.labels.wrongness(output.scores, problem.y[rows])
        return wrongness if output.margin is None else torch.minimum(wrongness, -output.margin)

    x = ball.random_start(problem.x, problem.random)
    for _ in range(problem.budget.steps):
        _, gradient, _ = target.gradient(x, loss)
        x = ball.project(x + problem.params.step * ball.eps * ball.steepest(gradient), problem.x)
    return target.evading(otherwise=x)


PGD = bench.Attack(
    name="pgd",
    title="PGD",
    summary="Projected gradient descent, aware of rejection.",
    run=pgd,
    params=PgdParams,
    aware=True,
    supports=("bounds", "target"),
)


@bench.hookimpl
def register_attacks() -> list[bench.Attack]:
    return [PGD]
