"""`adaptive` and `worst-case` against exact solvers, where "wrong and accepted" has one."""

import itertools

import numpy as np
import pytest
import torch
from linear_toys import DUAL, figure, linear_problem, steep_class_problem
from scipy.optimize import Bounds, LinearConstraint, linprog, milp
from torch import nn

import bench

pytestmark = pytest.mark.slow

HEADLINE_ATTACKS = ("adaptive", "worst-case")
CONFIDENCE, SLAB = 1.5, 0.6

DEFENSES = f"""
import torch, bench

class Doubt(torch.nn.Module):
    def forward(self, scores):
        return {CONFIDENCE} - scores.amax(1)

class Slab(torch.nn.Module):
    def __init__(self, classifier, hard):
        super().__init__()
        self.classifier, self.hard = classifier, hard

    def forward(self, x):
        # At a slant to the decision boundary, so that the best attack is a compromise.
        weight = self.classifier.network[-1].weight
        along = weight[0] - weight[1] + 1.5 * (weight[0] - weight[1]).roll(1)
        margin = ((x.flatten(1) - 0.5) @ (along / along.norm())).abs() - {SLAB} / 4
        return bench.Output(self.classifier(x), (margin > 0).float() if self.hard else 50 * margin)

@bench.hookimpl
def register_defenses():
    fits = dict(
        doubt=lambda setup: bench.Rejector(setup.classifier, Doubt()),
        slab=lambda setup: Slab(setup.classifier, False),
        hard=lambda setup: Slab(setup.classifier, True),
    )
    return [bench.Defense(name=name, fit=fit, needs_data=False) for name, fit in fits.items()]
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "rejectors.py"
    path.write_text(DEFENSES)
    return path


def feasible(x, eps, rows, limits):
    """Whether some input within `eps` in L∞ has rows @ input ≤ limits."""
    bounds = list(zip(np.clip(x - eps, 0, 1), np.clip(x + eps, 0, 1), strict=True))
    return linprog(0 * x, np.array(rows), np.array(limits), bounds=bounds).status == 0


def arrays(model, x):
    layer = model[-1]
    return (part.detach().double().numpy() for part in (layer.weight, layer.bias, x.flatten(1)))


def assert_near_optimum(result, exact, slack, **where):
    assert 20 <= exact <= 80
    assert exact - 1e-9 <= figure(result, **where) <= exact + slack + 1e-9


@pytest.mark.parametrize("attack", HEADLINE_ATTACKS)
def test_a_linear_model_that_rejects_low_scores(plugin, attack):
    model, x, y = linear_problem(samples=100)
    (w, b, inputs), eps = arrays(model, x), 0.015
    robust = [
        (w @ at + b).max() >= CONFIDENCE
        and not any(
            feasible(at, eps, [w[true] - w[t], -w[t]], [b[t] - b[true], b[t] - CONFIDENCE])
            for t in range(5)
            if t != true
        )
        for at, true in zip(inputs, y.tolist(), strict=True)
    ]
    result = bench.evaluate(
        model, x, y, plugin=plugin, defense="doubt", attack=attack, norm="linf", eps=eps
    )
    assert_near_optimum(result, 100 * np.mean(robust), slack=1, defense="doubt")


@pytest.mark.parametrize("attack", HEADLINE_ATTACKS)
@pytest.mark.parametrize(("defense", "slack"), [("slab", 1), ("hard", 3)])
def test_a_linear_model_with_a_detector_on_its_input(plugin, attack, defense, slack):
    """With `hard` the margin is a yes or no, and only queries can find the way round it."""
    model, x, y = linear_problem(classes=2, samples=100)
    (w, b, inputs), eps = arrays(model, x), 0.02
    along = w[0] - w[1] + 1.5 * np.roll(w[0] - w[1], 1)
    along /= np.linalg.norm(along)
    centre, reach = 0.5 * along.sum(), SLAB / 4
    robust = [
        abs(along @ at - centre) <= reach
        and not feasible(
            at,
            eps,
            [w[true] - w[1 - true], along, -along],
            [b[1 - true] - b[true], reach + centre, reach - centre],
        )
        for at, true in zip(inputs, y.tolist(), strict=True)
    ]
    result = bench.evaluate(
        model, x, y, plugin=plugin, defense=defense, attack=attack, norm="linf", eps=eps
    )
    assert_near_optimum(result, 100 * np.mean(robust), slack, defense=defense)


@pytest.mark.parametrize("attack", HEADLINE_ATTACKS)
@pytest.mark.parametrize(("norm", "eps"), [("l2", 0.012), ("linf", 0.0025)])
def test_a_linear_multi_label_model_with_unknown_labels(attack, norm, eps):
    model, x, _ = linear_problem(classes=12, samples=100)
    with torch.no_grad():
        # Slopes that differ, so that the label nearest to 0 is not the easiest to flip.
        stretch = torch.logspace(-1, 1, 12)
        model[-1].weight *= stretch[:, None]
        model[-1].bias *= stretch
        scores = model(x)
        reach = scores.abs() / model[-1].weight.norm(p=DUAL[norm], dim=1)
    y = (scores > 0).long()
    y[torch.rand(y.shape, generator=torch.Generator().manual_seed(1)) < 0.3] = -1
    exact = 100 * float((reach.masked_fill(y < 0, torch.inf).amin(1) > eps).double().mean())
    result = bench.evaluate(model, x, y, attack=attack, norm=norm, eps=eps)
    assert_near_optimum(result, exact, slack=0)


def best_lead(network, x, true, wrong, eps):
    """The most by which `wrong` can exceed `true`, over inputs, hidden units and their switches."""
    w1, b1, w2, b2 = (p.detach().double().numpy() for p in network.parameters())
    (hidden, size), eye = w1.shape, np.eye(len(w1))
    big = np.abs(w1).sum(1) + np.abs(b1)
    rules = [
        LinearConstraint(np.hstack([-w1, eye, 0 * eye]), lb=b1),
        LinearConstraint(np.hstack([-w1, eye, np.diag(big)]), ub=b1 + big),
        LinearConstraint(np.hstack([0 * w1, eye, -np.diag(big)]), ub=0),
    ]
    low = np.r_[np.clip(x - eps, 0, 1), np.zeros(2 * hidden)]
    high = np.r_[np.clip(x + eps, 0, 1), big, np.ones(hidden)]
    cost = np.r_[np.zeros(size), w2[true] - w2[wrong], np.zeros(hidden)]
    switches = np.r_[np.zeros(size + hidden), np.ones(hidden)]
    solved = milp(cost, constraints=rules, integrality=switches, bounds=Bounds(low, high))
    return b2[wrong] - b2[true] - solved.fun


def test_a_small_relu_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 3))
        x, eps = torch.rand(50, 6), 0.08
        with torch.no_grad():
            nn.init.normal_(network[0].weight, std=2)
            network[0].bias.copy_(-0.5 * network[0].weight.sum(1))
            network[2].bias -= network(x).mean(0)
            y = network(x).argmax(1)
    leads = np.full((50, 3), -np.inf)
    for sample, wrong in itertools.product(range(50), range(3)):
        if wrong != y[sample]:
            leads[sample, wrong] = best_lead(network, x[sample].numpy(), y[sample], wrong, eps)
    for attack in HEADLINE_ATTACKS:
        result = bench.evaluate(network, x, y, attack=attack, norm="linf", eps=eps)
        assert_near_optimum(result, 100 * np.mean(leads.max(1) < 0), slack=0)


@pytest.mark.parametrize("attack", HEADLINE_ATTACKS)
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_label_with_a_low_score_and_a_steep_gradient_is_found_among_many(attack, exclusive):
    model, x, weight = steep_class_problem(32, samples=20, low=0.4, width=0.2)
    scores = model(x).detach()
    gaps, slopes = (scores - scores[:, 1:2], weight - weight[1]) if exclusive else (scores, weight)
    distance = (gaps.abs() / slopes.norm(p=1, dim=1)).nan_to_num(torch.inf).amin(1)
    eps = float(distance.sort().values[9:11].mean())
    y = nn.functional.one_hot(scores.argmax(1), 32)
    settings = {"exclusive": exclusive, "norm": "linf", "attack": attack, "budget": "quick"}
    assert figure(bench.evaluate(model, x, y, eps=eps, **settings)) == 50


class HiddenPeak(nn.Module):
    """Class 1 wins only far along a direction in which, nearby, classes 2 and 3 alone move."""

    def forward(self, x):
        along = (x - 0.5).sum(1) / x.shape[1] ** 0.5
        rival = -1 + 100 * (along - 0.08).relu()
        return torch.stack([0 * along, rival, -3 - along, -3 - along], 1)


def test_the_scheduler_finds_a_peak_that_only_the_loss_of_apgd_t_leads_to():
    x, y = torch.full((1, 400), 0.5), torch.zeros(1, dtype=torch.long)
    for attack in ("apgd-t", "worst-case"):
        result = bench.evaluate(HiddenPeak(), x, y, attack=attack, norm="l2", eps=0.1)
        assert figure(result, attack=attack) == 0
