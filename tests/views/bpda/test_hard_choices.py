"""Linear experts behind a linear router, whose worst case is a linear program for each route."""

import warnings

import pytest
import torch
from linear_toys import Function, codes, figure, linear_problem
from scipy.optimize import linprog
from torch import nn
from torch.nn.functional import gumbel_softmax, one_hot, pad

import bench
from bench.views.bpda.discovery import find_stand_ins
from bench.views.bpda.hard_steps import HardSteps
from bench.views.bpda.stand_in import StandIn

SHAPE, CLASSES, EPS = (1, 16, 16), 5, 0.004
FIRST, X, _ = linear_problem(CLASSES, SHAPE, samples=24)
ROUTER = linear_problem(3, SHAPE, seed=9)[0].requires_grad_(False)
ROUTER[1].weight.mul_(0.1), ROUTER[1].bias.mul_(0.1)
EXPERTS = [linear_problem(CLASSES, SHAPE, seed=seed)[0].requires_grad_(False) for seed in (1, 2, 3)]
for expert in EXPERTS:  # they mostly agree
    for own, shared in zip(expert.parameters(), FIRST.parameters(), strict=True):
        own.mul_(0.3).add_(shared.detach())


def all_answers(x):
    return torch.stack([expert(x) for expert in EXPERTS], 1)


def gathered(x):
    return all_answers(x)[torch.arange(len(x)), ROUTER(x).argmax(1)]


def dispatched(x):
    chosen, answers = ROUTER(x).softmax(1).max(1).indices, x.new_zeros(len(x), CLASSES)
    for number, expert in enumerate(EXPERTS):
        answers[chosen == number] = expert(x[chosen == number])
    return answers


def top_one(x):
    with torch.no_grad():
        chosen = (-ROUTER(x)).topk(1, largest=False).indices
    return (one_hot(chosen, 3).float() @ all_answers(x))[:, 0]


def in_numpy(x):
    return all_answers(x)[range(len(x)), ROUTER(x).detach().numpy().argmax(1).tolist()]


def by_equality(x):
    gates = ROUTER(x)
    return all_answers(x)[gates == gates.amax(1, keepdim=True)]


def in_a_loop(x):
    return torch.cat([EXPERTS[ROUTER(one).argmax()](one) for one in x.split(1)])


def pick(answers, gates):
    return answers[torch.arange(answers.shape[0]), gates.argmax(1)]


def in_a_script(x):
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated it
        return torch.jit.script(pick)(all_answers(x), ROUTER(x))


def discover(function, x=X):
    model, labels = Function(function), bench.Labels("abcde", range(CLASSES), True)
    plain = StandIn(judged=model, module=model, margin=None, labels=labels)
    y = one_hot(function(x).argmax(1), CLASSES)
    return find_stand_ins(plain, x, y, bench.Domain(), randomised=False, suspect=False)


def routes(function):
    return [view for view in discover(function).views if view.routed]


def falls(x, true):
    """Whether any expert can be both chosen and wrong."""
    gates, slopes = ROUTER(x[None])[0].numpy(), ROUTER[1].weight.numpy()
    for number, expert in enumerate(EXPERTS):
        scores, weight = expert(x[None])[0].numpy(), expert[1].weight.numpy()
        for wrong in set(range(CLASSES)) - {true}:
            best = linprog(
                weight[true] - weight[wrong],
                A_ub=slopes - slopes[number],
                b_ub=gates[number] - gates,
                bounds=(-EPS, EPS),
            )
            if best.success and scores[wrong] - scores[true] - best.fun > 0:
                return True
    return False


@pytest.mark.slow
def test_the_worst_case_of_a_mixture_of_experts_is_exact():
    y = gathered(X).argmax(1)
    exact = 100 * sum(not falls(x, int(true)) for x, true in zip(X, y, strict=True)) / len(X)
    settings = {"norm": "linf", "eps": EPS, "attack": "worst-case,apgd-ce", "threat": "white-box"}
    result = bench.evaluate(Function(dispatched), X, y, budget="quick", **settings)
    assert figure(result) == pytest.approx(exact) and exact < figure(result, "apgd-ce") - 5
    assert "hard-steps" not in codes(result) and "an attack on that choice" in str(result)


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_an_evasion_that_only_just_fits_behind_a_gate_is_found(norm):
    """One value opens the gate, and another makes the second expert wrong."""

    def gated(x):
        lead = torch.where(x[:, :1] > 0.6, 0.7 - x[:, 1:2], 1.0)
        return torch.cat([lead, -lead], 1) * 10

    x, nearest = torch.full((1, 30), 0.5), {"l1": 0.3, "l2": 0.05**0.5}[norm]
    settings = {"norm": norm, "attack": "worst-case", "budget": "quick", "exclusive": True}
    x = torch.cat([x, x + 0.01 * torch.arange(30).remainder(3).eq(2), 0.9 + 0 * x])
    result = bench.evaluate(
        Function(gated),
        x,
        torch.tensor([0, 0, 1]),
        eps=(0.99 * nearest, 1.01 * nearest),
        **settings,
    )
    assert result.samples.evaded_at[:2].tolist() == pytest.approx([1.01 * nearest] * 2, rel=0.011)


@pytest.mark.parametrize(
    "mixture", [gathered, dispatched, top_one, in_numpy, by_equality, in_a_loop, in_a_script]
)
def test_each_expert_has_a_view_however_the_routing_is_written(mixture):
    found = discover(mixture)
    views = [view for view in found.views if view.routed]
    assert len(views) == 3 and not found.unreached
    for number, view in enumerate(views):
        x = X.clone().requires_grad_()
        (scores, margin), answer, _ = view(x)
        torch.testing.assert_close(scores, EXPERTS[number](X), atol=1e-4, rtol=0)
        assert torch.equal(answer.scores, mixture(X)) and answer.margin is None
        assert torch.equal(margin < 0, ROUTER(X).argmax(1) == number)
        moved = X - 0.1 * torch.autograd.grad(margin.sum(), x)[0].sign()
        assert (ROUTER(moved)[:, number] > ROUTER(X)[:, number]).all()


@pytest.mark.parametrize(
    "exits",
    [
        lambda chances: chances.amax(1) > 0.99,
        lambda chances: (chances >= 0.99).any(1),
        lambda chances: ~(chances < 0.99).all(dim=1),
    ],
)
def test_an_early_exit_is_taken_and_passed(exits):
    def network(x):
        early = EXPERTS[0](x)
        goes_on = ~exits(early.softmax(1))
        return early.index_put((goes_on,), EXPERTS[1](x[goes_on]))

    taken = exits(EXPERTS[0](X).softmax(1))
    assert taken.any() and not taken.all() and not discover(network).unreached
    outputs = sorted((view(X).output for view in routes(network)), key=lambda o: o.margin[0] > 0)
    for output, early in zip(outputs, (taken[0], ~taken[0]), strict=True):
        torch.testing.assert_close(output.scores, EXPERTS[0 if early else 1](X))
        assert torch.equal(output.margin < 0, taken == early)


@pytest.mark.parametrize(
    "gate",
    [
        lambda z: z[:, :1].sigmoid().round(),
        lambda z: (z[:, :1].sigmoid() + 0.5).floor().clamp_max(1),
        lambda z: (z[:, :1].sign() + 1) / 2,
        lambda z: (z > 0).float()[:, :1],
        lambda z: gumbel_softmax(pad(1e6 * z[:, :1], (1, 0)), hard=True)[:, 1:],
    ],
    ids=["round", "floor", "sign", "side by side", "gumbel"],
)
def test_a_gate_is_opened_and_shut(gate):
    def network(x):
        return torch.lerp(EXPERTS[0](x), EXPERTS[1](x), gate(ROUTER(x)))

    shut, opened, *_ = (view(X).output for view in routes(network))
    torch.testing.assert_close([shut.scores, opened.scores], [EXPERTS[0](X), EXPERTS[1](X)])
    assert torch.equal(opened.margin < 0, ROUTER(X)[:, 0] > 0)
    assert torch.equal(shut.margin < 0, ROUTER(X)[:, 0] < 0)


def test_a_choice_behind_a_choice_is_reached():
    def tree(x):
        answers, on = EXPERTS[0](x), ROUTER(x)[:, 0] > 0
        rest = x[on]
        second = torch.where(ROUTER(rest)[:, 1:2] > 0, EXPERTS[1](rest), EXPERTS[2](rest))
        return answers.index_put((on,), second)

    outputs, gates = [view(X).output for view in routes(tree)], ROUTER(X)
    (last,) = [one for one in outputs if one.scores.allclose(EXPERTS[2](X))]
    assert torch.equal(last.margin < 0, (gates[:, 0] > 0) & (gates[:, 1] < 0))


@pytest.mark.parametrize(
    "honest",
    [
        lambda x: EXPERTS[0](x) - EXPERTS[0](x).max(1, keepdim=True).values,
        lambda x: EXPERTS[0](x / 255 if x.max() > 1 else x),
        lambda x: EXPERTS[0](torch.where(x.isnan(), 0, x)),
        lambda x: EXPERTS[0](x) + ROUTER(x).relu().sum(1, keepdim=True),
        lambda x: [x.mean(1).tolist(), EXPERTS[0](x)][1],
        lambda x: EXPERTS[0](x) * (1 + torch.arange(5.0)[EXPERTS[0](x).argmax(1), None]),
    ],
    ids=["maximum", "rescaling", "guard", "narrow layer", "log", "own class"],
)
def test_what_is_no_choice_gets_no_route_and_no_diagnostic(honest):
    assert not routes(honest) and not discover(honest).unreached


def hashed(x):
    """One of 50 experts, which are too many to try."""
    slot = x.flatten(1)[:, :50].argmax(1)
    return all_answers(x)[torch.arange(len(x)), slot % 3]


@pytest.mark.parametrize(
    ("model", "step"),
    [
        (hashed, "argmax"),
        (lambda x: hashed(x + (torch.arange(256) == 0).view(SHAPE)), "argmax"),
        (lambda x: EXPERTS[0](x + torch.arange(9.0).cos()[(8 * x).long()][..., :1]), "long"),
        (lambda x: torch.stack([EXPERTS[one[0, 0, 0].item() > 0.5](one)[0] for one in x]), "item"),
    ],
)
def test_a_hard_step_that_got_no_gradient_is_named(model, step):
    assert discover(model).unreached == f"{step} got no gradient"


def test_an_exit_that_is_written_for_one_input_is_not_run_on_a_batch():
    def alone(x):
        early = EXPERTS[0](x)
        return early if early.softmax(1).max() > 0.99 else EXPERTS[1](x)

    y = torch.cat([alone(one) for one in X.split(1)]).argmax(1)
    with pytest.raises(bench.BenchError, match="batch"):
        bench.evaluate(Function(alone), X, y, norm="linf", eps=0, attack="worst-case")


def test_a_model_that_cannot_be_watched_is_said_to_be_so():
    def shy(x):
        assert not torch.overrides._get_current_function_mode_stack()
        return EXPERTS[0](x)

    assert "could not be searched" in discover(shy).unreached


def test_a_model_that_fails_only_while_its_steps_are_listed_is_said_to_be_so():
    def shy(x):
        modes = torch.overrides._get_current_function_mode_stack()
        modes += torch.utils._python_dispatch._get_current_dispatch_mode_stack()
        assert not any(isinstance(mode, HardSteps) for mode in modes)
        return hashed(x)

    assert "could not be searched" in discover(shy).unreached


def test_that_diagnostic_says_that_the_figure_may_be_too_high():
    settings = {"norm": "linf", "eps": 0, "attack": "worst-case"}
    result = bench.evaluate(nn.Sequential(Function(hashed)), X, hashed(X).argmax(1), **settings)
    assert [d.too_high for d in result.diagnostics if d.code == "hard-steps"] == [True]
