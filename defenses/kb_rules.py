"""The rules that a knowledge defence goes by: those given, and those derived from attributes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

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


class JoinedRules(nn.Module):
    """Several sets of rules as one. Each reads as many of the first outputs as it has labels."""

    def __init__(self, parts: Sequence[bench.Knowledge]) -> None:
        super().__init__()
        self.parts = tuple(parts)
        self.registered = nn.ModuleList(parts)
        self.rules = tuple(rule for part in parts for rule in part.rules)
        self.digest = "".join(part.digest for part in parts)

    def log_loss_from_logits(self, logits: Tensor) -> Tensor:
        each = [part.log_loss_from_logits(logits[:, : len(part.labels)]) for part in self.parts]
        return torch.stack(each).logsumexp(0)

    def rule_losses_from_logits(self, logits: Tensor) -> Tensor:
        each = [part.rule_losses_from_logits(logits[:, : len(part.labels)]) for part in self.parts]
        return torch.cat(each, 1)

    def reweighted(self, weights: Sequence[float]) -> "JoinedRules":
        if len(weights) != len(self.rules) or not any(weights):
            count = len(self.rules)
            raise bench.BenchError(f"{count} rules need {count} weights, of which not all are 0.")
        parts = []
        for part in self.parts:
            own, weights = weights[: len(part.rules)], weights[len(part.rules) :]
            if any(own):
                parts.append(part.reweighted(own))
        return JoinedRules(parts)


Rules: TypeAlias = bench.Knowledge | JoinedRules


class KnowledgeModule(nn.Module):
    """Puts the rules' digest in the state, so that a run with other rules is another run."""

    def __init__(self, rules: Rules) -> None:
        super().__init__()
        self.register_buffer("rules_digest", torch.tensor(list(rules.digest.encode())))


def has_given_rules(setup: bench.DefenseSetup) -> bool:
    return setup.knowledge is not None or setup.params.rules is not None


def chosen_knowledge(setup: bench.DefenseSetup) -> bench.Knowledge:
    """The rules about the model's own outputs that `KnowledgeParams` ask for."""
    knowledge = _given(setup, setup.labels.names)
    weights = _weights(setup, knowledge)
    return knowledge if weights is None else knowledge.reweighted(weights)


def chosen_rules(setup: bench.DefenseSetup) -> Rules:
    """The same, with the attributes' rules after them. Attributes follow the labels as outputs."""
    if setup.attributes is None:
        return chosen_knowledge(setup)
    parts = []
    if has_given_rules(setup):
        parts.append(_given(setup, (*setup.labels.names, *setup.attributes.names)))
    parts.append(derived_rules(setup.attributes, setup.labels, setup.params.compiler))
    rules = JoinedRules(parts).to(setup.device)
    weights = _weights(setup, rules)
    return rules if weights is None else rules.reweighted(weights)


def derived_rules(
    attributes: bench.Attributes, labels: bench.Labels, compiler: str | None = None
) -> bench.Knowledge:
    """`attribute <-> its classes` for each attribute, then `exactly_one` for each group."""
    # By position, since the names of classes may repeat or hold any sign.
    names = [f"y{at}" for at in range(len(labels.names) + len(attributes.names))]
    own, lines = names[len(labels.names) :], []
    for name, values in zip(own, attributes.values.T.tolist(), strict=True):
        classes = list(zip(labels.main, values, strict=True))
        surely = " or ".join(names[at] for at, value in classes if value == 1)
        maybe = " or ".join(names[at] for at, value in classes if value != 0)
        lines.append(f"({surely} -> {name}) and ({name} -> {maybe})")
    groups = attributes.groups if labels.exclusive else ()
    lines += [f"exactly_one({', '.join(own[at] for at in group)})" for group in groups]
    return bench.Knowledge.from_text("\n".join(lines), names, compiler)


def _given(setup: bench.DefenseSetup, names: Sequence[str]) -> bench.Knowledge:
    params, knowledge = setup.params, setup.knowledge
    if params.rules is not None:
        knowledge = bench.Knowledge.from_file(params.rules, names, params.compiler)
    if knowledge is None:
        raise bench.BenchError("This defence needs rules. Give them with --rules FILE.")
    if params.compiler is not None:
        knowledge = knowledge.recompiled(params.compiler)
    if not knowledge.rules:
        raise bench.BenchError("The rules allow every label vector. Add one that does not.")
    return knowledge.to(setup.device)


def _weights(setup: bench.DefenseSetup, rules: Rules) -> tuple[float, ...] | None:
    weights: tuple[float, ...] | None = setup.params.weights
    return weights * len(rules.rules) if weights is not None and len(weights) == 1 else weights
