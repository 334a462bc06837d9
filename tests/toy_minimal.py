"""A plugin of attacks that are exact on a linear model whose bounds are not met on the way."""

import torch

import bench


class Overshoot(bench.Params):
    by: float = 1.001


def nearest(problem):
    x = problem.x.clone().requires_grad_()
    errors = problem.labels.errors(problem.target(x).scores, problem.y)
    best, least = problem.x, torch.full((len(x),), torch.inf)
    for error in errors.T:
        (gradient,) = torch.autograd.grad(error.sum(), x, retain_graph=True)
        step = problem.ball.steepest(gradient)
        distance = (-error.detach() / (step * gradient).flatten(1).sum(1)).clamp_min(0)
        nearer = distance < least
        moved = problem.x + (problem.params.by * distance * step.movedim(0, -1)).movedim(-1, 0)
        best = torch.where(nearer, moved.movedim(0, -1), best.movedim(0, -1)).movedim(-1, 0)
        least = torch.where(nearer, distance, least)
    return problem.ball.project(best, problem.x)


@bench.hookimpl
def register_attacks():
    usual = {"params": Overshoot, "supports": ("bounds", "target", "features"), "in_all": False}
    thorough = {"thorough": True, "column": False, "transfers": False}
    return [
        bench.Attack(name="exact", run=nearest, minimal=True, **usual, **thorough),
        bench.Attack(name="blind", run=nearest, minimal=True, **usual),
        bench.Attack(name="bounded", run=nearest, thorough=True, **usual),
        bench.Attack(name="idle", run=lambda p: p.x, minimal=True, **usual, **thorough),
    ]
