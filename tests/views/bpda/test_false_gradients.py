"""Backward passes that lie, held against autograd on the same forward pass."""

import pytest
import torch
from linear_toys import Function, linear_problem
from torch.nn.functional import one_hot

import bench
from bench.views.bpda.discovery import find_stand_ins
from bench.views.bpda.stand_in import StandIn

MODEL, X, _ = linear_problem(samples=8)


def wave(x, frequency=9):
    return (frequency * x).sin()


class OldStyle(torch.autograd.Function):
    @staticmethod
    def forward(context, x, frequency):
        context.save_for_backward(x)
        return wave(x, frequency), x.argmax()

    @staticmethod
    def backward(context, gradient, _):
        return gradient, None


class NewStyle(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.mul_(9).sin_()

    @staticmethod
    def setup_context(context, inputs, output):
        context.mark_dirty(*inputs)

    @staticmethod
    def backward(context, gradient):
        return gradient


alias = OldStyle.apply


def hooked(x):
    result = wave(x)
    if result.requires_grad:
        result.register_hook(lambda gradient: gradient.flip(-1))
    return result


def gradient_of(function):
    x = X.clone().requires_grad_()
    return torch.autograd.grad(function(x)[:, 0].sum(), x)[0]


@pytest.mark.parametrize(
    "step",
    [
        lambda x: alias(x, 9)[0],
        lambda x: NewStyle.apply(x.clone()),
        lambda x: x + (wave(x) - x).detach(),
        hooked,
    ],
)
def test_some_view_has_the_true_gradient_and_the_model_keeps_its_own(step):
    model = Function(lambda x: MODEL(step(x)))
    true, false = gradient_of(lambda x: MODEL(wave(x))), gradient_of(model)
    labels = bench.Labels("abcde", range(5), True)
    plain = StandIn(judged=model, module=model, margin=None, labels=labels)
    y = one_hot(model(X).argmax(1), 5)
    views, _ = find_stand_ins(plain, X, y, bench.Domain(), randomised=False, suspect=False)
    found = [gradient_of(lambda x, view=view: view(x).output.scores) for view in views]
    assert any(gradient.allclose(true, atol=1e-4) for gradient in found)
    assert not false.allclose(true, atol=1) and torch.equal(gradient_of(model), false)
