import pytest
import torch
from linear_toys import DUAL, linear_problem

import bench
from bench.plugin.registry import Registry
from bench.training.hardening.adversary import Adversary

LABELS = bench.Criterion(("a", "b"), (0, 1), exclusive=True)


def examples(ball, steps=5, search="apgd"):
    model, x, classes = linear_problem(classes=2, samples=20)
    y = torch.nn.functional.one_hot(classes, 2)
    adversary = Adversary(model, LABELS, Registry().searches.get(search), steps)
    with bench.seeded(0):
        found = adversary.examples(ball, x, y, lambda scores, at: LABELS.wrongness(scores, y[at]))
    with torch.no_grad():
        gain = LABELS.wrongness(model(found), y) - LABELS.wrongness(model(x), y)
    return x, found, gain, (model[1].weight[0] - model[1].weight[1]).detach()


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.25), ("l2", 0.29)])
def test_the_search_goes_past_the_first_evasion_to_the_highest_loss(norm, eps):
    _, _, gain, slope = examples(bench.Ball.of(norm, eps))
    best = eps * float(slope.norm(p=DUAL[norm]))
    assert gain.min() > 0.97 * best and gain.max() < 1.0001 * best


@pytest.mark.parametrize(("norm", "eps"), [("l1", 1.0), ("l0", 3), ("patch", 2)])
def test_examples_lie_in_any_ball_and_raise_the_loss(norm, eps):
    ball = bench.Ball.of(norm, eps, bench.Domain(channels="first"))
    x, found, gain, _ = examples(ball)
    assert ball.contains(found, x).all() and (gain > 0).all()


def test_examples_lie_on_the_levels_of_the_domain():
    _, found, gain, _ = examples(bench.Ball.of("linf", 0.2, bench.Domain(levels=11)))
    assert torch.allclose(10 * found, (10 * found).round(), atol=1e-5) and (gain > 0).all()


def test_a_search_without_gradients_serves_too():
    ball = bench.Ball.of("linf", 0.1, bench.Domain(channels="first"))
    x, found, gain, _ = examples(ball, steps=40, search="square")
    assert ball.contains(found, x).all() and gain.mean() > 0
