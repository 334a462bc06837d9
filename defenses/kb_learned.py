"""A rejector that learns from the per-rule losses, which Melacci et al. leave as future work.

It is taught to tell the outputs on clean inputs from those on inputs pushed to another prediction.
That needs no labels and no ε.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, softplus

import bench

from .kb_heads import HeadParams, fit_heads, fitting_and_validation, needs_heads, rejector
from .kb_rules import KnowledgeModule, Rules, chosen_rules

_PUSH_STEPS = 8
_TRAINING_STEPS = 300

Logits = Callable[[Tensor], Tensor]
"""From inputs to what the rules read."""


class LearnedParams(HeadParams):
    samples: int = Field(1000, ge=2)
    """The most inputs to learn from."""
    width: int = Field(32, ge=1)
    """Units in the rejector's hidden layer."""


class LearnedMargin(KnowledgeModule):
    """One smooth hidden layer on the standardised logarithms of the rules' losses."""

    mean: Tensor
    deviation: Tensor
    hidden: Tensor
    bias: Tensor
    output: Tensor
    threshold: Tensor

    def __init__(self, knowledge: Rules, state: dict[str, Tensor]) -> None:
        super().__init__(knowledge)
        self.knowledge = knowledge
        for name, tensor in state.items():
            self.register_buffer(name, tensor)

    @property
    def rejects_if(self) -> tuple[str, float]:
        return "the learnt score of the rules' losses is above", float(self.threshold)

    def forward(self, scores: Tensor) -> Tensor:
        return self.of_features(_features(self.knowledge, scores))

    def of_features(self, features: Tensor) -> Tensor:
        standard = (features - self.mean) / self.deviation
        return softplus(standard @ self.hidden + self.bias) @ self.output - self.threshold


def _features(knowledge: Rules, scores: Tensor) -> Tensor:
    # In float64 a loss keeps its gradient up to logits of several hundred. MPS has no float64.
    exact = (scores.cpu() if scores.is_mps else scores).double()
    least = exact.new_tensor(1e-300)  # ONNX's exporter would round a plain number to float32
    return (knowledge.rule_losses_from_logits(exact) + least).log().float().to(scores.device)


def fit(setup: bench.DefenseSetup) -> nn.Module:
    knowledge = chosen_rules(setup)
    heads = fit_heads(setup) if needs_heads(setup) else None
    logits = setup.classifier if heads is None else heads.logits
    train, val = fitting_and_validation(setup)
    keyed = replace(setup, cache_key=f"{setup.cache_key}-{knowledge.digest}")
    state = keyed.remember(partial(_learn, setup, knowledge, logits, train), any_rate=True)
    margin = LearnedMargin(knowledge, state)
    suspicion = margin(setup.apply(logits, val))
    margin.threshold = margin.threshold + bench.rejection_threshold(suspicion, setup.reject_rate)
    return rejector(setup, heads, margin, knowledge)


def _learn(
    setup: bench.DefenseSetup, knowledge: Rules, logits: Logits, train: bench.Split
) -> dict[str, Tensor]:
    if len(train) == 0:
        raise bench.BenchError("kb-learned has no inputs to learn from. Add validation data.")
    train = train.shuffled(setup.seed)[: setup.params.samples]
    generator = torch.Generator().manual_seed(setup.seed)
    depths = torch.rand(len(train), generator=generator).to(setup.device).split(setup.batch_size)
    batches = zip(train.batches(setup.batch_size), depths, strict=True)
    with torch.inference_mode(False), torch.enable_grad():
        pushed = torch.cat(
            [_cross_boundary(setup, logits, b.inputs().to(setup.device), d) for b, d in batches]
        )
        if len(pushed) == 0:
            raise bench.BenchError(
                "kb-learned could change none of the model's predictions, so it has nothing to "
                "learn from. Check the model's gradients, or use kb-reject."
            )
        clean = setup.apply(logits, train)
        margin = _trained(knowledge, clean, pushed, setup.params.width, generator)
    return {name: t for name, t in margin.state_dict().items() if name != "rules_digest"}


def _cross_boundary(setup: bench.DefenseSetup, logits: Logits, x: Tensor, depth: Tensor) -> Tensor:
    """The `logits` of the inputs whose prediction flips after DeepFool-like steps in L2.

    `depth` [B] is how far to go past it, as a share of the distance before it.
    """
    labels = setup.labels
    scores = setup.classifier(x.requires_grad_())
    predicted = (scores > 0).long()
    if labels.exclusive:
        predicted[:, labels.main] = one_hot(labels.of_main(scores).argmax(1), len(labels.main))
    goal = -depth * labels.wrongness(scores.detach(), predicted)
    for _ in range(_PUSH_STEPS):
        wrongness = labels.wrongness(scores, predicted)
        gradient = torch.autograd.grad(wrongness.sum(), x)[0].reshape(len(x), -1)
        stride = (goal - wrongness).relu() / gradient.square().sum(1).clamp_min(1e-20)
        x = setup.domain.clip(x + (stride[:, None] * gradient).reshape(x.shape)).detach()
        scores = setup.classifier(x.requires_grad_())
    return logits(x).detach()[labels.wrongness(scores, predicted) > 0]


def _trained(
    knowledge: Rules, clean: Tensor, pushed: Tensor, width: int, draws: torch.Generator
) -> LearnedMargin:
    features = _features(knowledge, torch.cat([clean, pushed]))
    is_pushed = (torch.arange(len(features)) >= len(clean)).to(features)
    rules = features.shape[1]
    state = {
        "mean": features.mean(0),
        "deviation": features.std(0).clamp_min(1e-3),
        "hidden": torch.randn(rules, width, generator=draws) / rules**0.5,
        "bias": torch.zeros(width),
        "output": torch.randn(width, generator=draws) / width**0.5,
        "threshold": torch.zeros(()),
    }
    margin = LearnedMargin(knowledge, state).to(features.device)
    learnt = [margin.hidden, margin.bias, margin.output, margin.threshold]
    optimizer = torch.optim.Adam([t.requires_grad_() for t in learnt], 0.01, weight_decay=1e-3)
    for _ in range(_TRAINING_STEPS):
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(margin.of_features(features), is_pushed).backward()
        optimizer.step()
    for tensor in learnt:
        tensor.requires_grad_(False)
    return margin


KB_LEARNED = bench.Defense(
    name="kb-learned",
    title="Learned",
    summary="Rejects by a small network on the per-rule losses",
    params=LearnedParams,
    fit=fit,
    needs_knowledge=True,
)
