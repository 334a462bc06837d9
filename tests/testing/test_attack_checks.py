import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import bench
import bench_attacks
from bench.testing import check_attack


def one_step(problem, direction=1):
    def loss(output, rows):
        return problem.labels.wrongness(output.scores, problem.y[rows])

    ball, gradient = problem.ball, problem.target.gradient(problem.x, loss)[1]
    return ball.project(problem.x + direction * ball.eps * ball.steepest(gradient), problem.x)


def attack(run, **declared):
    return bench.Attack(name="mine", run=run, **declared)


def after(action):
    """A sound attack that then does something else."""

    def run(problem):
        proposal = one_step(problem)
        action(problem)
        return proposal

    return run


def unseeded(problem):
    return problem.x.lerp(one_step(problem), np.random.default_rng().uniform(0.5, 1))


def scaled_by_the_batch(problem):
    return problem.x.lerp(one_step(problem), float(problem.x.mean()))


@pytest.mark.slow
@pytest.mark.parametrize("built_in", bench_attacks.register_attacks(), ids=lambda a: a.name)
def test_built_in_attacks_pass(built_in):
    # `roc` repeats the race of `worst-case`, which is checked in full, for each threshold.
    check_attack(built_in, **({"effort": 0.5} if built_in.name == "roc" else {}))


def test_a_sound_attack_passes_and_the_check_draws_nothing_globally():
    before = torch.get_rng_state()
    check_attack(attack(one_step))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("run", "complaint"),
    [
        (lambda p: (2 * one_step(p) - p.x).clamp(0, 1), "outside the ball"),
        (lambda p: one_step(p) * torch.nan, "NaN"),
        (lambda p: one_step(p).flatten(1), "not a tensor of shape"),
        (after(lambda p: p.x.mul_(0.999)), "wrote to problem.x"),
        (after(lambda p: p.y.zero_()), "wrote to problem.x or problem.y"),
        (after(lambda p: torch.rand(1)), "global generator"),
        (after(lambda p: torch.manual_seed(1)), "global generator"),
        (after(lambda p: np.random.rand()), "global generator"),
        (after(lambda p: random.random()), "global generator"),
        (after(lambda p: p.target._view.module.train()), "changed the model"),
        (after(lambda p: next(p.target._view.module.parameters()).mul_(2)), "changed the model"),
        (after(lambda p: p.target._view.module.requires_grad_()), "changed the model"),
        (after(lambda p: p.target.evaded), "aware=True"),
        (unseeded, "same seed differ"),
        (scaled_by_the_batch, "pools=True"),
        (lambda p: p.x, "broke no sample"),
        (lambda p: one_step(p, direction=-0.1), "broke no sample"),
    ],
)
def test_each_fault_is_named(run, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_attack(attack(run))


def test_an_attack_that_declares_pools_may_depend_on_the_batch():
    check_attack(attack(scaled_by_the_batch, pools=True))


def test_only_the_declared_norms_are_checked():
    def signed(problem):
        return (problem.x + problem.ball.eps * (one_step(problem) - problem.x).sign()).clamp(0, 1)

    check_attack(attack(signed, norms=("linf",)))
    with pytest.raises(AssertionError, match="mine, in l2: "):
        check_attack(attack(signed))


def test_parameters_reach_the_attack():
    class Direction(bench.Params):
        direction: float = 0

    idle = attack(lambda p: one_step(p, p.params.direction))
    check_attack(replace(idle, params=Direction), direction=1)
    with pytest.raises(bench.BenchError, match="no parameter 'direction'"):
        check_attack(idle, direction=1)


def as_far_as_it_goes(problem):
    def loss(output, rows):
        return problem.labels.wrongness(output.scores, problem.y[rows])

    return problem.ball.furthest(problem.target.gradient(problem.x, loss)[1], problem.x)


def untargeted(problem):
    labels = problem.labels
    plain = bench.Labels(labels.names, labels.main, labels.exclusive)
    return one_step(replace(problem, labels=plain), 1 if labels.target is None else -1)


@pytest.mark.parametrize(
    ("run", "declared", "complaint"),
    [
        (lambda p: one_step(p).clamp(0, 1), {"supports": ("bounds",)}, "with --bounds: .*outside"),
        (untargeted, {"supports": ("target",)}, "broke no sample with --target"),
        (lambda p: as_far_as_it_goes(p).clamp(0, 1) + 1e-7, {"norms": ()}, "in l0: .*outside"),
        (lambda p: as_far_as_it_goes(p).view(len(p.x), 1, 8, -1), {"norms": ()}, "not inputs"),
        (as_far_as_it_goes, {"minimal": True, "norms": ("l2",)}, "broke no sample"),
    ],
)  # fmt: skip
def test_what_an_attack_declares_is_checked(run, declared, complaint):
    check_attack(attack(run))
    with pytest.raises(AssertionError, match=complaint):
        check_attack(attack(run, **declared))
