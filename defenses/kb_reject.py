"""Rejects an input whose outputs break the rules too much (Melacci et al., Eq. 8)."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

import bench

from .kb_heads import HeadParams, fit_heads, fitting_and_validation, needs_heads, rejector
from .kb_rules import KnowledgeModule, Rules, chosen_rules

_BALANCING_SAMPLES = 2000
_LARGEST_WEIGHT = 1000
"""Of a rule that clean data never breaks, against one with the mean loss."""


class RejectParams(HeadParams):
    weighting: Literal["given", "equal", "balanced"] = "given"
    """The rules' own weights, 1 for each, or the inverse of each one's mean loss on clean data."""


class ProofParams(RejectParams):
    compiler: Literal["proof"] = "proof"
    """Always proof tracing."""


class KnowledgeMargin(KnowledgeModule):
    """The margin log φ − log τ. It has the sign of φ − τ, and a gradient even under saturation."""

    log_threshold: Tensor

    def __init__(self, knowledge: Rules, log_threshold: float) -> None:
        super().__init__(knowledge)
        self.knowledge = knowledge
        self.register_buffer("log_threshold", torch.tensor(log_threshold))

    @property
    def rejects_if(self) -> tuple[str, float]:
        return "the constraint loss is above", float(self.log_threshold.cpu().double().exp())

    def forward(self, scores: Tensor) -> Tensor:
        return self.knowledge.log_loss_from_logits(scores) - self.log_threshold

    def least_margin(self, low: Tensor, high: Tensor) -> Tensor:
        """[B]: no scores between `low` and `high` [B, labels] have a lower margin.

        A certifier uses this in place of `forward`. The bounds may be infinite.
        """
        assert isinstance(self.knowledge, bench.Knowledge)  # certifiers see no heads' margin
        return self.knowledge.least_loss(low, high).log() - self.log_threshold


def fit(setup: bench.DefenseSetup) -> nn.Module:
    params, rules = setup.params, chosen_rules(setup)
    if params.weighting != "given" and params.weights is not None:
        raise bench.BenchError(f"weighting={params.weighting} replaces `weights`. Give only one")
    heads = fit_heads(setup) if needs_heads(setup) else None
    logits = setup.classifier if heads is None else heads.logits
    train, val = fitting_and_validation(setup)
    if heads is None and params.weighting != "balanced":  # nothing is learnt
        val = setup.val
    if params.weighting != "given":
        rules = rules.reweighted([1.0] * len(rules.rules))
    if params.weighting == "balanced":
        rules = _balanced(setup, rules, logits, train)
    log_losses = rules.log_loss_from_logits(setup.apply(logits, val))
    margin = KnowledgeMargin(rules, bench.rejection_threshold(log_losses, setup.reject_rate))
    return rejector(setup, heads, margin, rules)


def _balanced(
    setup: bench.DefenseSetup, rules: Rules, logits: Callable[[Tensor], Tensor], train: bench.Split
) -> Rules:
    if len(train) == 0:
        raise bench.BenchError("there are no samples to balance the rules on. Add validation data")
    clean = train.shuffled(setup.seed)[:_BALANCING_SAMPLES]
    losses = setup.apply(lambda x: rules.rule_losses_from_logits(logits(x)), clean)
    typical = losses.cpu().double().mean(0) + 1e-300
    return rules.reweighted((typical.mean() / typical).clamp_max(_LARGEST_WEIGHT).tolist())


KB_REJECT = bench.Defense(
    name="kb-reject",
    title="Rej",
    summary="Rejects outputs whose constraint loss is above a threshold (Melacci et al.)",
    params=RejectParams,
    fit=fit,
    rival="nr",
    needs_knowledge=True,
)

KB_REJECT_PROOF = bench.Defense(
    name="kb-reject-proof",
    title="Rej, proof",
    summary="kb-reject with the rules compiled by proof tracing (Govindarajulu and White)",
    params=ProofParams,
    fit=fit,
    needs_knowledge=True,
)
