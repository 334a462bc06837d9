"""The multiplied-out loss, which float32 uses, against the gates in float64."""

import random

import pytest
import torch

import bench
from bench.knowledge import polynomial

LABELS = [*"abcdef"]


def formula(draw, depth):
    if depth == 0:
        return draw.choice(["", "not "]) + draw.choice(LABELS)
    if (operator := draw.choice(["and", "or", "->", "<->", ","])) == ",":
        return f"exactly_one({', '.join(draw.sample(LABELS, 3))})"
    return f"({formula(draw, depth - 1)} {operator} {formula(draw, draw.randrange(depth))})"


@pytest.mark.parametrize("seed", range(12))
def test_values_and_gradients_agree_with_the_gates(seed, monkeypatch):
    monkeypatch.setattr(polynomial, "_MOST_MONOMIALS", 20_000)
    draw = random.Random(seed)
    text = "\n".join(f"{weight}: {formula(draw, 1 + (weight == 1))}" for weight in (1, 0.5, 2))
    knowledge = bench.Knowledge.from_text(text, LABELS)
    assert knowledge._polynomial is not None
    noise = torch.randn(60, 6, generator=torch.Generator().manual_seed(seed))
    logits = noise * torch.tensor([1, 8, 300]).repeat(20)[:, None]
    for function in (knowledge.log_loss_from_logits, lambda z: knowledge.repair(z.sigmoid(), 0.02)):
        single, double = logits.clone().requires_grad_(), logits.double().requires_grad_()
        ours, exact = function(single), function(double)
        (ours.sum() + exact.sum()).backward()
        torch.testing.assert_close(ours, exact.float(), rtol=1e-5, atol=1e-5)
        torch.testing.assert_close(single.grad, double.grad.float(), rtol=1e-3, atol=1e-3)


def test_a_rule_with_exponentially_many_monomials_keeps_its_gates():
    names = [f"p{number}" for number in range(80)]
    text = " or ".join(f"({a} and {b})" for a, b in zip(names[::2], names[1::2], strict=True))
    loss = bench.Knowledge.from_text(text, names).log_loss_from_logits(torch.zeros(1, 80))
    assert loss.exp().item() == pytest.approx(0.75**40, rel=1e-4)
