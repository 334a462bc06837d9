"""The certifier against a fine grid, and against exact distances from a MILP solver."""

import random

import numpy as np
import pytest
import torch
from claims import (
    BODIES,
    GRID,
    Lambda,
    answers,
    claim_of,
    evades,
    frozen,
    hold_against_the_grid,
    labels_of,
    random_network,
)
from random_logic import as_rule, random_formula
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import nn

import bench
from bench_defenses.kb_reject import KnowledgeMargin
from bench_plugins.certifiers import CROWN

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("body", BODIES)
def test_every_kind_of_layer_is_certified_up_to_the_nearest_evasion_and_no_further(body):
    model = random_network(BODIES[body], 3, seed=0)
    hold_against_the_grid(model, labels_of(3), "linf")
    hold_against_the_grid(model, labels_of(3), "l2")


def test_only_main_labels_that_are_known_count():
    model = random_network(BODIES["dense"], 4, seed=1)
    hold_against_the_grid(model, labels_of(4, (3, 1)), "l2")
    hold_against_the_grid(model, labels_of(4, (0, 2, 3), exclusive=False), "linf", unknown=[2])
    x, y = torch.full((1, 2), 0.5), torch.full((1, 4), -1)
    assert CROWN.run(claim_of(model, x, y, labels_of(4, exclusive=False), eps=1)).certified


@pytest.mark.parametrize("seed", range(4))
def test_rejection_by_random_rules_is_certified_up_to_the_nearest_accepted_evasion(seed):
    draws, labels = random.Random(seed), labels_of(4, (0, 1, 2), exclusive=seed < 2)
    rules = [as_rule(random_formula(draws, labels.names, 2)) for _ in range(2)]
    text = "\n".join([f"({rule}) or d" for rule in rules] + ["exactly_one(a, b, c)"])
    knowledge = bench.Knowledge.from_text(text, labels, ("tnorm", "proof")[seed % 2])
    model = random_network(BODIES["dense"], 4, seed)
    losses = knowledge.log_loss_from_logits(model(GRID))
    margin = KnowledgeMargin(knowledge, bench.rejection_threshold(losses, 0.6))
    hold_against_the_grid(model, labels, ("l2", "linf", "linf", "l2")[seed], margin)


def test_a_margin_of_supported_operations_is_certified_up_to_the_nearest_accepted_evasion():
    margin = Lambda(lambda scores: 2 - scores.max(1).values + 0.1 * scores.abs().mean(1))
    hold_against_the_grid(random_network(BODIES["dense"], 3, seed=2), labels_of(3), "l2", margin)


def nearest_evasion(layers, x, true, wrong):
    """The exact L∞ distance. The variables are it, the inputs, the ReLUs' outputs and switches."""
    weights = [(one.weight.double().numpy(), one.bias.double().numpy()) for one in layers]
    inputs, neurons = len(x), sum(len(bias) for _, bias in weights[:-1])
    variables = np.eye(1 + inputs + 2 * neurons)
    distance, values, start = variables[0], variables[1 : 1 + inputs], 1 + inputs
    rules = [LinearConstraint(values - distance, ub=x), LinearConstraint(values + distance, lb=x)]
    largest = np.ones(inputs)
    for weight, bias in weights[:-1]:
        largest = np.abs(weight) @ largest + np.abs(bias)
        own = variables[start : start + len(bias)]
        on = variables[start + neurons : start + neurons + len(bias)] * largest[:, None]
        rules.append(LinearConstraint(own - weight @ values, lb=bias))
        rules.append(LinearConstraint(own - weight @ values + on, ub=bias + largest))
        rules.append(LinearConstraint(own - on, ub=0))
        values, start = own, start + len(bias)
    weight, bias = weights[-1]
    rules.append(
        LinearConstraint((weight[wrong] - weight[true]) @ values, bias[true] - bias[wrong])
    )
    top = np.r_[np.ones(1 + inputs), np.full(neurons, np.inf), np.ones(neurons)]
    whole = np.arange(len(variables)) > inputs + neurons
    found = milp(distance, constraints=rules, integrality=whole, bounds=Bounds(0, top))
    return found.fun if found.success else np.inf


@pytest.mark.parametrize("seed", range(2))
def test_the_exact_distance_is_found_within_a_hundredth_in_six_dimensions(seed):
    def body():
        return [nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 8), nn.ReLU()]

    model, labels = random_network(body, 2, seed, inputs=6), labels_of(2)
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    inputs = (1.4 * torch.rand(2, 6, generator=torch.Generator().manual_seed(seed)) - 0.2).clamp(
        0, 1
    )
    for x in inputs.split(1):
        y = answers(model(x), labels)
        exact = nearest_evasion(layers, x[0].double().numpy(), int(y.argmax()), int(y.argmin()))
        assert CROWN.run(claim_of(model, x, y, labels, eps=0.99 * exact)).certified
        assert not CROWN.run(claim_of(model, x, y, labels, eps=exact, branches=300)).certified
        found = CROWN.run(claim_of(model, x, y, labels, eps=1.01 * exact))
        assert evades(model, None, labels, found.proposals, y)


def test_an_evasion_in_a_hole_too_narrow_for_attacks_is_never_certified():
    """The hole is a diamond 0.002 wide in six dimensions, and the rest gives no sign of it."""

    def body():
        return [nn.Linear(6, 10), nn.ReLU()]

    hole = torch.tensor([0.52, 0.47, 0.5, 0.53, 0.49, 0.5])

    def planted(x, smooth):
        spike = (1 - 1000 * (x - hole).abs().sum(1, keepdim=True)).relu()
        return smooth(x) + torch.tensor([20.0, 0.0]) + spike * torch.tensor([0.0, 40.0])

    model, labels = frozen(Lambda(planted, random_network(body, 2, 0, inputs=6))), labels_of(2)
    x, y = torch.tensor([[0.5] * 6, [0.4] * 6]), torch.tensor([[1, 0]] * 2)
    assert evades(model, None, labels, hole[None], y[0])
    accepting = KnowledgeMargin(bench.Knowledge.from_text("a or b", labels), -2.0)
    for norm, margin in (("l2", None), ("linf", None), ("linf", accepting)):
        claim = claim_of(model, x, y, labels, norm, 0.06, margin, branches=500)
        assert CROWN.run(claim).certified.tolist() == [False, True]


def test_an_evasion_that_is_accepted_only_at_huge_scores_is_not_certified():
    def scores(x):
        return torch.cat([90 - 400 * x, 400 * x - 150], 1)

    # The loss is σ(a) + σ(−b), which is under e⁻⁶⁰ from x = 0.525 on.
    labels, model = labels_of(2), Lambda(scores)
    margin = KnowledgeMargin(bench.Knowledge.from_text("not a\nb", labels), -60.0)
    x, y = torch.tensor([[0.1], [0.2]]), torch.tensor([[1, 0]] * 2)
    found = CROWN.run(claim_of(model, x, y, labels, "linf", 0.33, margin))
    assert found.certified.tolist() == [True, False]
    assert evades(model, margin, labels, found.proposals, y[0]).tolist() == [False, True]
