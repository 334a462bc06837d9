"""Ways of writing a model that must not move its figure, which is a linear model's closed form."""

import copy
import subprocess
import sys

import pytest
import torch
from linear_toys import codes, figure, informative_eps, linear_problem
from torch import nn
from torch.utils.checkpoint import checkpoint

import bench
from bench.model.call_convention import as_classifier

MODEL, X, Y = linear_problem(shape=(1, 12, 12), samples=21)
EPS, EXACT = informative_eps(MODEL, X, Y, "linf")


class Written(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.net, self.function = copy.deepcopy(MODEL), function

    def forward(self, x):
        return self.function(self.net, x)


def evaluate(model, **settings):
    usual = {"norm": "linf", "eps": EPS, "attack": "fab-t,worst-case", "budget": "quick"}
    return bench.evaluate(model, X, Y, **usual | settings)


def masked(value):
    return lambda net, x: nn.functional.pad(net(x), (0, 2), value=value)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda net, x: checkpoint(net, x, use_reentrant=True), id="reentrant"),
        pytest.param(lambda net, x: net(x.clamp_(0, 1)), id="in place on the input"),
        pytest.param(lambda net, x: net(x.exp().log_()), id="in place on an activation"),
        pytest.param(lambda net, x: net[1](x.flatten(1).squeeze()).log_softmax(1), id="squeeze"),
        pytest.param(lambda net, x: net(x.view(1, -1)), id="one at a time"),
        pytest.param(lambda net, x: net(x.view(8, 144)), id="eight at a time"),
        pytest.param(masked(-torch.inf), id="masked by infinity"),
        pytest.param(masked(-1e9), id="masked by a large number"),
        pytest.param(lambda net, x: net(x) / 1000 + 0.9, id="close together"),
    ],
)
def test_an_ordinary_model_gets_the_exact_figure(function):
    result = evaluate(Written(function))
    assert (figure(result), figure(result, "fab-t")) == pytest.approx((EXACT, EXACT), abs=1e-9)
    assert not codes(result)


def test_features_come_through_a_fixed_batch():
    fixed = Written(lambda net, x: net(x.view(8, 144)))
    both = [evaluate(m, defense="nr", attack="mka", x_val=X, y_val=Y) for m in (fixed, MODEL)]
    assert both[0].summary.accuracy.tolist() == pytest.approx(
        both[1].summary.accuracy.tolist(), nan_ok=True
    )


def test_a_patched_forward_runs_the_copy_and_leaves_the_users_layers_alone():
    model = nn.Sequential(nn.BatchNorm2d(1, eps=1e-12), MODEL)
    inner = model.forward
    model.forward = lambda x: inner(x)
    assert figure(evaluate(model)) == pytest.approx(EXACT)
    assert model[0].training and model[0].num_batches_tracked == 0


def test_a_layer_that_no_copy_reaches_is_refused_before_it_learns():
    outside = nn.BatchNorm2d(1)
    with pytest.raises(bench.BenchError, match="BatchNorm2d in training mode"):
        evaluate(Written(lambda net, x: net(outside(x))))
    assert outside.num_batches_tracked == 0


@pytest.mark.parametrize("start", [0.0, None])
def test_state_between_calls_is_refused_by_its_name(start):
    class Leaky(Written):
        def forward(self, x):
            self.charge = self.net(x) + (0 if self.charge is None else self.charge / 2)
            return self.charge

    model = Leaky(None)
    model.charge = start
    with pytest.raises(bench.BenchError, match="state between calls, in 'charge'"):
        evaluate(model)


def test_a_model_that_only_keeps_its_last_activations_is_not_refused():
    class Keeps(Written):
        def forward(self, x):
            self.last = self.net(x)
            return self.last

    assert figure(evaluate(Keeps(None))) == pytest.approx(EXACT)


def test_a_recurrent_layer_is_differentiated_without_cudnn():
    under_cudnn = []

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.GRU(12, 5, batch_first=True)

        def forward(self, x):
            under_cudnn.extend([torch.backends.cudnn.enabled] * x.requires_grad)
            return self.layer(x[:, 0])[0][:, -1]

    evaluate(Recurrent(), attack="mka")
    assert under_cudnn and not any(under_cudnn) and torch.backends.cudnn.enabled


def test_a_fault_in_the_backward_pass_is_reported_and_not_taken_for_no_gradient():
    class Faulty(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: {}["scale"])

    with pytest.raises(bench.BenchError, match=r"gradient fails \(KeyError: 'scale'"):
        evaluate(Written(lambda net, x: net(Faulty.apply(x))))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Written(lambda net, x: net(x) * {}["scale"]), r"KeyError.*test_ordinary_models.py line"),
        (nn.Bilinear(2, 2, 5), "take the inputs alone"),
        (nn.Conv2d(3, 5, 12), "grey, and it takes colour"),
    ],
)
def test_a_refusal_names_the_real_cause(model, cause):
    with pytest.raises(bench.BenchError, match=cause) as refusal:
        evaluate(model)
    assert "--image-size" not in str(refusal.value)


def test_a_models_own_margin_rejects_with_and_without_a_defence():
    everything = Written(lambda net, x: bench.Output(net(x), x.flatten(1).sum(1)))
    result = evaluate(everything, defense="nr", x_val=X, y_val=Y)
    clean = result.summary[result.summary.attack == "clean"]
    assert clean.rejected.tolist() == [len(X)] * 2
    assert figure(result, defense="none") == figure(result, defense="nr") == 0


@pytest.mark.slow
def test_a_model_that_rejects_close_calls_gets_the_closed_form_of_its_wider_margin():
    model, x, y = linear_problem(classes=2)
    lead, slope = model(x).diff()[:, 0].abs(), model[1].weight.diff(dim=0).abs().sum()
    least, eps = lead.quantile(0.1).item() + 1e-3, (lead.median() / slope).item()
    guarded = Written(lambda _, x: bench.Output(model(x), least - model(x).diff()[:, 0].abs()))
    exact = 100 * ((lead > least) & (lead - eps * slope > -least)).double().mean().item()
    result = bench.evaluate(guarded, x, y, norm="linf", eps=eps, attack="worst-case")
    assert figure(result) == pytest.approx(exact)


@pytest.mark.slow
def test_the_callers_choice_of_tf32_is_neither_used_nor_changed():
    program = """
import torch
from bench.runtime.precision import full_precision
torch.cuda.is_initialized = lambda: True  # cuDNN's switches count only with a GPU in use
matmul = torch.backends.cuda.matmul
matmul.fp32_precision = "tf32"
with full_precision(torch.device("cpu")), full_precision(torch.device("cpu")):
    assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "ieee"
assert matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "tf32"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


class RejectsAll(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = copy.deepcopy(MODEL)

    def forward(self, x):
        return bench.Output(self.net(x), x.flatten(1).sum(1))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_scripted_model_keeps_its_margin():
    assert figure(evaluate(torch.jit.script(RejectsAll()), eps=0), "clean") == 0


@pytest.mark.slow
def test_a_softmax_is_bypassed_only_on_the_passes_where_it_is_the_answer():
    def overruled(net, x):
        chances = net(x).softmax(1)
        return chances.flip(1) if (x > 0.9).any() else chances

    classifier = as_classifier(Written(overruled), bench.Labels("abcde", range(5), True), X, "cpu")
    assert torch.equal(classifier(X), MODEL(X))
    assert torch.equal(classifier(X + 0.3).argmax(1), 4 - MODEL(X + 0.3).argmax(1))


@pytest.mark.slow
def test_a_memory_of_the_last_input_is_refused():
    class Smoothed(Written):
        def forward(self, x):
            blend, self.last = x + self.last, x.mean().item()
            return self.net(blend)

    model = Smoothed(None)
    model.last = 0.0
    with pytest.raises(bench.BenchError, match="state between calls, in 'last'"):
        evaluate(model)


@pytest.mark.slow
def test_a_compiled_model_whose_layer_takes_a_keyword_gets_the_exact_figure():
    class Scale(nn.Module):
        def forward(self, x, *, by):
            return by * x

    class Calls(Written):
        def forward(self, x):
            return self.net(self.function(x, by=1))

    compiled = torch.compile(Calls(Scale()), backend="eager")
    assert figure(evaluate(compiled, attack="worst-case")) == pytest.approx(EXACT)
