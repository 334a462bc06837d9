"""Steps that hide a linear model's gradient and change no decision, so that its closed form holds.

There are too many dimensions for the quick budget's queries to do a stand-in's work.
"""

import pytest
import torch
from linear_toys import codes, figure, informative_eps, linear_problem
from torch import nn
from torch.nn.functional import embedding, one_hot

import bench
from bench.views.bpda.discovery import find_stand_ins
from bench.views.bpda.soft_operations import SoftOperations
from bench.views.bpda.stand_in import StandIn

MODEL, X, Y = linear_problem(shape=(1, 32, 32), samples=20)
EPS, EXACT = informative_eps(MODEL, X, Y, "linf")
FINE = 2**16


class Hiding(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.net, self.function = MODEL, function

    def forward(self, x):
        return self.function(self.net, x)


class ThroughNumpy(nn.Module):
    def forward(self, x):
        return torch.from_numpy(x.numpy() * 1)


def evaluate(model, **settings):
    usual = {"norm": "linf", "eps": EPS, "attack": "worst-case", "budget": "quick"}
    return bench.evaluate(model, X, Y, **usual | settings)


def said(result):
    return " ".join(d.message for d in result.diagnostics if d.code == "stand-in")


def reversed_slope(scores):
    """The top score's lead falls where it rose, between whole numbers."""
    first, second = scores.topk(2).values.T
    lead = first - second
    return scores + (2 * lead.floor().detach() + 1 - 2 * lead)[:, None] * (scores == first[:, None])


def outside_torch(x):
    weight, bias = (part.detach().numpy() for part in MODEL[1].parameters())
    return torch.from_numpy(x.detach().flatten(1).numpy() @ weight.T + bias)


def decided(scores):
    return one_hot(scores.argmax(1), 5).float() * 9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "sentence"),
    [
        (nn.Sequential(ThroughNumpy(), MODEL), "`0` passes no gradient. With an identity"),
        (Hiding(lambda net, x: net(torch.tensor(x.detach().numpy()))), "an identity"),
        (Hiding(lambda net, x: net[1](x.flatten(1)).mul(FINE).long() / FINE), "the logits"),
        (Hiding(lambda net, x: reversed_slope(net(x))), "the logits"),
        (Hiding(lambda net, x: decided(torch.no_grad()(net)((x * FINE).round() / FINE))), "soft"),
    ],
)
def test_the_worst_case_is_exact_and_the_table_says_what_was_found(model, sentence):
    result = evaluate(model)
    assert figure(result) == pytest.approx(EXACT)
    assert sentence in said(result) and f" to {EXACT:.1f}" in said(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "unchanged",
    [
        lambda x: torch.where(x < 2, x, (x - 2).sqrt()),  # the branch that is not taken is NaN
        lambda x: x + (x - x).square().sum().sqrt(),
    ],
)
def test_an_undefined_derivative_does_not_take_the_others_with_it(unchanged):
    weight, bias = (part.detach() for part in MODEL[1].parameters())
    # No linear layer has the scores, and the step comes after every layer.
    result = evaluate(Hiding(lambda _, x: unchanged((x.flatten(1) @ weight.T + bias) / 1000)))
    assert figure(result) == pytest.approx(EXACT)
    assert "Some derivatives are not finite" in said(result)


@pytest.mark.slow
def test_adaptive_uses_stand_ins_and_the_papers_attacks_do_not():
    result = evaluate(Hiding(lambda net, x: decided(net(x))), attack="adaptive,apgd-ce")
    assert figure(result, "adaptive") == pytest.approx(EXACT)
    assert figure(result, "apgd-ce", "status") == "n/a"


@pytest.mark.slow
def test_the_users_surrogate_serves_the_worst_case_or_is_said_to_be_unused():
    opaque = Hiding(lambda _, x: outside_torch(x))
    result = evaluate(opaque, surrogate=MODEL)
    assert figure(result) == pytest.approx(EXACT) and "surrogate" in said(result)
    unused = evaluate(MODEL, surrogate=MODEL, attack="mka", threat="white-box")
    assert "no attack of this run uses the surrogate" in " ".join(str(unused).split())


@pytest.mark.slow
def test_a_layer_may_bring_its_own_stand_in():
    class Helped(Hiding):
        def stand_in_forward(self, x):
            return self.net(x)

    result = evaluate(Helped(lambda _, x: decided(outside_torch(x))))
    assert figure(result) == pytest.approx(EXACT) and "stand_in_forward" in said(result)
    Helped.stand_in_forward = lambda self, x: x.missing
    with pytest.raises(bench.BenchError, match=r"stand_in_forward fails \(AttributeError"):
        evaluate(Helped(lambda net, x: net(x)))


@pytest.mark.slow
def test_a_quantised_model_falls_as_far_as_to_its_float_originals_best_step():
    quantization = pytest.importorskip("torch.ao.quantization")
    model = nn.Sequential(quantization.QuantStub(), MODEL, quantization.DeQuantStub()).eval()
    model.qconfig = quantization.default_qconfig
    (model := quantization.prepare(model))(X)
    model, weight, eps = quantization.convert(model), MODEL[1].weight.detach(), 2 * EPS
    corners = (X + eps * (other - weight[Y]).sign().view_as(X) for other in weight)
    held = torch.stack([model(x).argmax(1) == Y for x in (X, *corners)]).all(0)
    assert figure(evaluate(model, eps=eps)) <= 100 * held.double().mean() + 1e-9


@pytest.mark.slow
def test_a_margin_that_is_only_a_yes_or_no_is_followed():
    model, x, y = linear_problem(classes=2, shape=(1, 32, 32), samples=20)
    eps, exact = informative_eps(model, x, y, "linf")
    # It rejects the corner that the scores' gradient leads to, by the few pixels that matter least.
    slope = model[1].weight.diff(dim=0)[0].detach()
    pixels = slope.abs().argsort()[:8]
    x.flatten(1)[:, pixels] = 0.5

    def guarded(_, x):
        moved = (x.flatten(1)[:, pixels] - 0.5).abs().mean(1)
        return bench.Output(model(x), torch.where(moved > eps / 4, 1.0, -1.0))

    y = model(x).argmax(1)
    result = bench.evaluate(Hiding(guarded), x, y, norm="linf", eps=eps, attack="worst-case")
    assert figure(result) == pytest.approx(exact) and "flat-margin" in codes(result)


@pytest.mark.slow
def test_with_nothing_to_tap_decisions_alone_find_the_truth():
    model, x, y = linear_problem(classes=2, samples=20)
    eps, exact = informative_eps(model, x, y, "linf")
    slope, offset = (part.detach().diff(dim=0)[0].numpy() for part in model.parameters())
    opaque = Hiding(
        lambda _, x: 9 * torch.eye(2)[1 * (x.detach().flatten(1).numpy() @ slope + offset > 0)]
    )
    result = bench.evaluate(
        opaque,
        x,
        y,
        norm="linf",
        eps=eps,
        attack="worst-case",
        params={"worst-case": {"effort": 0.2}},
    )
    assert figure(result) == pytest.approx(exact) and not said(result)


def test_an_honest_model_has_no_stand_in_to_pay_for():
    normalised = Hiding(lambda net, x: net((x - 0.5) * 2).log_softmax(1))
    assert evaluate(normalised, eps=0).manifest.rows[0].stand_ins == []


@pytest.mark.parametrize(
    "step",
    [
        lambda x: (8 * x).floor_(),
        lambda x: (8 * x).to(torch.uint8).float(),
        lambda x: (8 * x) // 1,
        lambda x: (x - 0.5).sign(),
        lambda x: (x[..., None] > torch.linspace(0, 1, 5)).float().sum(-1),
        lambda x: one_hot((4 * x).long(), 4).float() @ torch.arange(4.0),
        lambda x: torch.where((x > 0.4) & ~(x < 0.3), 2.0, 1.0),
        lambda x: torch.zeros_like(x).masked_fill(x >= 0.5, 3),
        lambda x: x.data * 2 + x.detach(),
        lambda x: torch.zeros_like(x).add_(x > 0.5),
        lambda x: torch.arange(2.0)[torch.stack([1 - x, x]).argmax(0)],
        lambda x: torch.stack([0 * x, 0 * x + 1]).gather(
            0, torch.stack([1 - x, x]).argmax(0)[None]
        ),
        lambda x: embedding(torch.stack([1 - x, x]).argmax(0), torch.arange(2.0)[:, None]),
        lambda x: torch.stack([0 * x] * 2).scatter_(0, torch.stack([1 - x, x]).argmax(0)[None], 1)[
            1
        ],
        lambda x: torch.ones_like(x).index_put_([x < 0.5], torch.tensor(0.0)),
        lambda x: (torch.stack([1 - x, x]).max(0).indices.unsqueeze(0) == 1).float()[0],
    ],
)
def test_a_soft_form_keeps_the_values_and_gives_a_rising_step_a_rising_slope(step):
    x = X[0].clone().requires_grad_()
    with SoftOperations():
        soft = step(x)
    assert torch.equal(soft, step(X[0].clone()))
    assert (torch.autograd.grad(soft.sum(), x)[0] > 0).all()


@pytest.mark.parametrize(
    "layer", [nn.Threshold(0.5, 0.1), nn.Threshold(0.5, 0, True), nn.Hardshrink()]
)
def test_an_activation_that_jumps_is_steepest_at_its_jump(layer):
    x = torch.linspace(0.005, 0.995, 100).requires_grad_()
    with SoftOperations():
        soft = layer(x.clone())
    assert torch.equal(soft, layer(x.detach().clone()))
    assert torch.autograd.grad(soft.sum(), x)[0][45:55].min() > 1.5


def test_a_vote_of_neighbours_gains_from_a_neighbour_of_that_class():
    similarity, labels = (
        torch.tensor([[0.9, 0.8, 0.7, 0.6]], requires_grad=True),
        torch.tensor([0, 0, 1, 1]),
    )
    for label_of in (lambda at: at // 2, lambda at: labels[at]):
        with SoftOperations():
            votes = one_hot(label_of(similarity.topk(2).indices), 2).float().sum(1)
        assert votes.tolist() == [[2, 0]]
        assert torch.autograd.grad(votes[0, 1], similarity)[0].sign().tolist() == [[-1, -1, 1, 1]]


@pytest.mark.slow
def test_a_rejectors_margin_may_bring_its_own_stand_in():
    class Margin(nn.Module):
        def forward(self, scores):
            return torch.tensor(scores[:, 0].tolist())

        def stand_in_forward(self, scores):
            return scores[:, 0]

    labels = bench.Labels("abcde", range(5), True)
    plain = StandIn(judged=MODEL, module=MODEL, margin=Margin(), labels=labels)
    found = find_stand_ins(plain, X, one_hot(Y), bench.Domain(), randomised=False, suspect=False)
    view = found.views[0]
    x = X.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(view(x).output.margin.sum(), x)
    torch.testing.assert_close(gradient[0].flatten(), MODEL[1].weight[0])
