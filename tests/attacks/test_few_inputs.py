"""The searches of a ball with few dimensions, and of a finite one."""

from dataclasses import replace

import pytest
import torch
from digit_images import digits_problem
from linear_toys import Function

import bench
from bench.search.ledger import Ledger
from bench.search.problem import BUDGETS
from bench.search.target import Target
from bench.search.view import View
from bench.threat.randomness import keyed_randomness
from bench_attacks.black_box.enumeration import enumerate_inputs
from bench_attacks.black_box.grid import grid_points, grid_search
from bench_attacks.ensemble.searches import GRID
from bench_plugins.norms.pose import PoseBall, PoseParams


class Coordinates(PoseBall):
    """Its inputs are its points."""

    def inputs(self, points, x):
        return points + 0 * x


class Shades(bench.FiniteBall):
    norm, severities, kinds = "shades", 3, ("darker", "lighter")

    def changed(self, x, kind, severity):
        return x + (0.1 if kind == "lighter" else -0.1) * severity


def problem_of(model, x, y, ball, classes=2):
    """With its ledger."""
    labels = bench.Criterion(tuple(map(str, range(classes))), tuple(range(classes)), True)
    y, rows = torch.eye(classes, dtype=torch.int8)[y], torch.arange(len(x))
    ledger = Ledger(x, y, labels, ball, [None])
    view = View(judged=model, module=model, differentiable=False)
    problem = bench.Problem(
        x=ledger.origin,
        y=y,
        labels=labels,
        ball=ball,
        target=Target(view, ledger, 0, rows, 4096),
        budget=BUDGETS["quick"],
        random=keyed_randomness(0, "", rows, x.device),
        params=None,
    )
    return problem, ledger


def wrong_where(lead):
    return Function(lambda x: torch.stack([torch.zeros(len(x)), lead(x)], 1))


def in_the_cube(lead):
    ball = Coordinates(1.0, domain=bench.Domain(((-1, 1),)))
    return problem_of(wrong_where(lead), torch.zeros(1, 3), [0], ball)


@pytest.mark.parametrize("side", [2, 3, 5, 9])
def test_the_first_points_are_a_whole_grid(side):
    whole = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 3)
    assert torch.equal(grid_points(3, side**3).unique(dim=0), whole)


@pytest.mark.parametrize("queries", [1, 7, 150, 333])
@pytest.mark.parametrize("labels_only", [False, True])
def test_the_grid_search_keeps_to_its_queries_and_to_each_samples_ball(queries, labels_only):
    model, x, y = digits_problem(20)
    shown = Function(lambda x: torch.eye(10)[model(x).argmax(1)]) if labels_only else model
    ball = PoseBall(1.0, params=PoseParams(degrees=10, pixels=0.3))
    problem, ledger = problem_of(shown, x, y, ball, classes=10)
    problem = problem.within(torch.linspace(0.2, 1, 20))
    assert problem.ball.contains(grid_search(problem, queries), problem.x).all()
    assert ledger.forward.max() == queries and not ledger.backward.any()
    assert ledger.forward[problem.target.evaded].min() < 10


def test_scores_lead_to_a_peak_between_the_grids_points_past_a_lower_one():
    def lead(x):
        peak, decoy = torch.tensor([0.37, -0.61, 0.12]), torch.tensor([-0.5, 0.5, 0.5])
        return torch.maximum(0.04 - (x - peak).norm(dim=1), -0.05 - (x - decoy).norm(dim=1))

    problem, _ = in_the_cube(lead)
    assert lead(grid_points(3, 1000)).max() < 0 < lead(grid_search(problem, 1000))


def test_a_later_run_of_the_search_goes_on_with_new_points():
    asked = []

    def flat(x):
        asked.append(x)
        return -torch.ones(len(x))

    problem, _ = in_the_cube(flat)
    loss = lambda output, rows: output.scores[:, 1]  # noqa: E731
    trial = bench.Trial(best=problem.x, classes=torch.ones(1).long(), loss=loss, passes=200)
    for passes in (200, 40):
        GRID.run(problem, replace(trial, passes=passes))
    assert len(torch.cat(asked).unique(dim=0)) == 240


def test_enumeration_begins_with_the_highest_severity_and_leaves_evaded_samples():
    x = torch.tensor([[0.35], [0.45], [0.62]])
    model = wrong_where(lambda x: 0.02 - (x[:, 0] - 0.65).abs())
    problem, ledger = problem_of(model, x, [0] * 3, Shades(3))
    memory = {}
    assert enumerate_inputs(problem, 2, memory).tolist() == [[0, 3], [0, 0], [0, 0]]
    assert enumerate_inputs(problem, memory=memory).tolist() == [[0, 3], [0, 2], [0, 0]]
    assert ledger.forward.tolist() == [2, 4, 6]
