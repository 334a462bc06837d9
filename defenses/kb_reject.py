"""Rejects an input whose outputs break the rules too much (Melacci et al., Eq. 8)."""

from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

import bench


class KnowledgeParams(bench.Params):
    rules: Path | None = None
    """Rules for the defence alone, in place of those that the model was trained with."""
    compiler: Literal["tnorm", "proof"] | None = None
    """How the rules become a loss. By default, as in training."""
    weights: tuple[float, ...] | None = None
    """One weight for each rule, or one for all, in place of the rules' own."""


class ProofParams(KnowledgeParams):
    compiler: Literal["proof"] = "proof"
    """Always proof tracing."""


def chosen_knowledge(setup: bench.DefenseSetup) -> bench.Knowledge:
    """The knowledge that `KnowledgeParams` ask for."""
    params, knowledge = setup.params, setup.knowledge
    if params.rules is not None:
        knowledge = bench.Knowledge.from_file(params.rules, setup.labels, params.compiler)
    if knowledge is None:
        raise bench.BenchError("This defence needs rules. Give them with --rules FILE.")
    if params.compiler is not None:
        knowledge = knowledge.recompiled(params.compiler)
    if not knowledge.rules:
        raise bench.BenchError("The rules allow every label vector. Add one that does not.")
    if params.weights is not None:
        repeats = len(knowledge.rules) if len(params.weights) == 1 else 1
        knowledge = knowledge.reweighted(params.weights * repeats)
    return knowledge.to(setup.device)


class KnowledgeModule(nn.Module):
    """Puts the rules' digest in the state, so that a run with other rules is another run."""

    def __init__(self, knowledge: bench.Knowledge) -> None:
        super().__init__()
        self.knowledge = knowledge
        self.register_buffer("rules_digest", torch.tensor(list(knowledge.digest.encode())))


class KnowledgeMargin(KnowledgeModule):
    """The margin log φ − log τ. It has the sign of φ − τ, and a gradient even under saturation."""

    log_threshold: Tensor

    def __init__(self, knowledge: bench.Knowledge, log_threshold: float) -> None:
        super().__init__(knowledge)
        self.register_buffer("log_threshold", torch.tensor(log_threshold))

    def forward(self, scores: Tensor) -> Tensor:
        return self.knowledge.log_loss_from_logits(scores) - self.log_threshold

    def least_margin(self, low: Tensor, high: Tensor) -> Tensor:
        """[B]: no scores between `low` and `high` [B, labels] have a lower margin.

        A certifier uses this in place of `forward`. The bounds may be infinite.
        """
        return self.knowledge.least_loss(low, high).log() - self.log_threshold


def fit(setup: bench.DefenseSetup) -> bench.Rejector:
    knowledge = chosen_knowledge(setup)
    log_losses = knowledge.log_loss_from_logits(setup.apply(setup.classifier, setup.val))
    margin = KnowledgeMargin(knowledge, bench.rejection_threshold(log_losses, setup.reject_rate))
    return bench.Rejector(setup.classifier, margin.to(setup.device), knowledge)


KB_REJECT = bench.Defense(
    name="kb-reject",
    title="Rej",
    summary="Rejects outputs whose constraint loss is above a threshold (Melacci et al.)",
    params=KnowledgeParams,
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
