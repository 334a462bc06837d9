from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import bench
from bench.testing import check_search
from bench.testing.attacks import BUILT_IN_NORMS
from bench.testing.toy import Stripes, toy
from bench_attacks.ensemble.searches import DEEPFOOL, GRID, SEARCHES, TREES


def ascent(problem, trial, extra=0, sign=1):
    x, ball = trial.best, problem.ball
    for _ in range(trial.passes + extra):
        gradient = problem.target.gradient(x, trial.loss)[1]
        x = ball.project(x + sign * ball.radius(x) * ball.steepest(gradient), problem.x)
    return x


def far_step(problem, trial):
    gradient = problem.target.gradient(trial.best, trial.loss)[1]
    return problem.x + 100 * problem.ball.steepest(gradient)


def after(action):
    """A sound search that then does something else."""

    def run(problem, trial):
        found = far_step(problem, trial)
        action(problem, trial)
        return found

    return run


def unseeded(problem, trial):
    return problem.x.lerp(ascent(problem, trial), np.random.default_rng().uniform(0.5, 1))


def by_the_batch(problem, trial):
    return problem.x.lerp(ascent(problem, trial), float(problem.x.mean()))


def one_for_each_sample(problem, trial):
    return problem.x.unique(dim=0)


def search(run, **declared):
    return bench.Search(name="mine", run=run, **{"norms": ("l2",)} | declared)


@pytest.mark.slow
@pytest.mark.parametrize("run", [ascent, far_step])
def test_a_sound_search_passes_in_any_norm_even_if_it_ends_outside_the_ball(run):
    check_search(search(run, norms=()))


@pytest.mark.parametrize(
    ("run", "complaint"),
    [
        (lambda p, t: ascent(p, t, extra=1), "16 times for a row where trial.passes is 15"),
        (lambda p, t: ascent(p, t, sign=0), "broke no sample"),
        (lambda p, t: far_step(p, t) * torch.nan, "NaN"),
        (one_for_each_sample, "not a tensor of shape"),
        (after(lambda p, t: t.best.add_(1)), "wrote to"),
        (after(lambda p, t: p.x.zero_()), "wrote to"),
        (after(lambda p, t: torch.rand(1)), "global generator"),
        (after(lambda p, t: 1 / 0), "ZeroDivisionError"),
        (unseeded, "same seed"),
        (by_the_batch, "rest of the batch"),
    ],
)
def test_a_fault_is_named(run, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_search(search(run))


def test_a_search_on_scores_may_ask_for_no_gradient():
    with pytest.raises(AssertionError, match="asked for a gradient"):
        check_search(search(far_step, needs="scores"))


@pytest.mark.slow
def test_keywords_set_the_parameters():
    class Sign(bench.Params):
        sign: int = 0

    signed = search(lambda p, t: ascent(p, t, sign=p.params.sign), params=Sign)
    check_search(signed, sign=1)
    with pytest.raises(AssertionError, match="broke no sample"):
        check_search(signed)


def test_a_search_gets_the_passes_that_it_asks_for_and_no_more():
    with pytest.raises(AssertionError, match=r"41 times for a row where trial\.passes is 40"):
        check_search(search(lambda p, t: ascent(p, t, extra=1), least_passes=40))


def norms_of(built_in):
    """Those of the kit in which it works."""
    balls = *(bench.Ball.of(norm, 1) for norm in BUILT_IN_NORMS), Stripes(1.0)
    shared = {"labels": toy().labels, "target": SimpleNamespace(trees=None), "x": torch.ones(1, 8)}
    return tuple(one.norm for one in balls if built_in.works(SimpleNamespace(ball=one, **shared)))


def test_only_the_searches_for_tables_trees_and_few_dimensions_work_in_no_norm_of_the_kit():
    assert [one for one in SEARCHES if not norms_of(one)] == [DEEPFOOL, TREES, GRID]


@pytest.mark.slow
@pytest.mark.parametrize("built_in", list(filter(norms_of, SEARCHES)), ids=lambda one: one.name)
def test_built_in_searches_pass(built_in):
    check_search(replace(built_in, norms=norms_of(built_in)))
