"""Finds the logits behind a last softmax or sigmoid, however it is spelled.

Saturated probabilities tie and have no gradient, and no lead between them can be certified.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .graphs import RESHAPES, Graph, attributes_of
from .values import REALS

SELECTIONS = ("Slice", "Gather", "ArrayFeatureExtractor")
RISING = (*RESHAPES, "Cast", "Sigmoid", "Softmax", "LogSoftmax", "Exp", "Log")
"""These keep the order of an input's scores."""
_TINY = 1e-6
"""The highest probability is above this, for fewer than a million classes."""


@dataclass(frozen=True)
class Logits:
    value: str
    squash: Literal["softmax", "sigmoid"]
    saturates: bool = False
    """Whether two classes can have the same probability though their logits are far apart."""


def logits_of(graph: Graph, scores: str, exclusive: bool) -> Logits | None:
    """A softmax is only matched here. Its axis is checked on values, by the caller."""
    if not exclusive:
        value = before_sigmoid(graph, scores)
        return Logits(value, "sigmoid") if value else None
    scores = graph.same_as(scores)
    if node := graph.producer(scores, "Softmax", "LogSoftmax"):
        return Logits(_unshifted(graph, node.input[0]), "softmax")
    if value := _before_transform(graph, scores, "SOFTMAX"):
        return Logits(value, "softmax")
    node = graph.producer(scores, "Log", "Exp")  # between a softmax and a log-softmax
    if value := node.input[0] if node else _before_guard(graph, scores):
        inner = logits_of(graph, value, exclusive)
        return inner if inner and inner.squash == "softmax" else None
    if (shifted := _before_log_sum(graph, scores)) is not None:
        return Logits(_unshifted(graph, shifted), "softmax")
    if (shares := _before_division_by_sum(graph, scores)) is not None:
        if node := graph.producer(shares, "Exp"):
            return Logits(_unshifted(graph, node.input[0]), "softmax")
        return logits_of(graph, shares, exclusive)
    if value := before_sigmoid(graph, scores):
        return Logits(value, "sigmoid", saturates=not _is_one_logit_twice(graph, value))
    return None


def before_sigmoid(graph: Graph, scores: str) -> str | None:
    """A value of the same shape, whose sigmoid they are."""
    if node := graph.producer(scores, "Sigmoid"):
        return node.input[0]
    if value := _before_transform(graph, scores, "LOGISTIC"):
        return value
    if (node := graph.producer(scores, "Softmax")) and graph.is_pair(node.input[0]):
        # Each of two probabilities is the sigmoid of its logit's lead.
        if attributes_of(node).get("axis", 1) in (1, -1):
            return graph.add("MatMul", node.input[0], np.array([[1, -1], [-1, 1]], np.float32))
        return None
    if node := graph.producer(scores, "Sub"):
        one = graph.constant(node.input[0])
        is_one = one is not None and one.size == 1 and one.item() == 1
        value = before_sigmoid(graph, node.input[1]) if is_one else None
        return graph.add("Neg", value) if value else None
    node = graph.producer(scores, *RESHAPES, *SELECTIONS, "Concat", "Cast")
    if node is None or attributes_of(node).get("to", REALS[0]) not in REALS:
        return None
    moved = len(node.input) if node.op_type == "Concat" else 1
    values = [value for name in node.input[:moved] if (value := before_sigmoid(graph, name))]
    if len(values) < moved:
        return None
    return graph.add(node.op_type, *values, *node.input[moved:], **attributes_of(node))


def linear_scores(graph: Graph, node: Any) -> str:
    """A LinearClassifier's scores before its post_transform. One row becomes two."""
    own = attributes_of(node)
    weights, biases = np.array(own["coefficients"]), np.array(own["intercepts"])
    if len(biases) == 1:
        weights, biases = np.concatenate([-weights, weights]), np.concatenate([-biases, biases])
    return graph.add(
        "LinearClassifier",
        node.input[0],
        classlabels_ints=list(range(len(biases))),
        coefficients=weights.tolist(),
        intercepts=biases.tolist(),
    )


def _before_transform(graph: Graph, scores: str, transform: str) -> str | None:
    node = graph.producer(scores, "LinearClassifier")
    if node is None or scores == node.output[0]:
        return None
    own = attributes_of(node)
    if own.get("post_transform") != transform or len(own.get("intercepts", ())) < 2:
        return None
    return linear_scores(graph, node)


def _before_guard(graph: Graph, scores: str) -> str | None:
    """p, for p + tiny or clip(p, tiny, 1 - tiny). Neither changes which probability is highest."""

    def is_within(name: str, low: float, high: float) -> bool:
        value = graph.constant(name)
        return value is not None and value.size == 1 and low <= value.item() <= high

    if (node := graph.producer(scores, "Add", "Max")) and len(node.input) == 2:
        for shares, tiny in (node.input, node.input[::-1]):
            if is_within(tiny, 0, _TINY):
                return shares
    if (node := graph.producer(scores, "Clip")) and not node.attribute:
        shares, low, high = [*node.input, "", ""][:3]
        # Only one probability can be well above 1/2.
        if is_within(low, 0, _TINY) and (not high or is_within(high, 0.9, np.inf)):
            return shares
    return None


def _is_one_logit_twice(graph: Graph, logits: str) -> bool:
    """As in [1 - p, p]."""
    node = graph.producer(graph.same_as(logits), "Concat")
    if node is None or len(node.input) != 2:
        return False
    negated = graph.producer(node.input[0], "Neg")
    return negated is not None and negated.input[0] == node.input[1]


def _reduced(graph: Graph, name: str, *reductions: str) -> str | None:
    """What this value is such a reduction of."""
    node = graph.producer(graph.before(name, *RESHAPES, "Expand"), *reductions)
    return graph.same_as(node.input[0]) if node else None


def _unshifted(graph: Graph, logits: str) -> str:
    """z, for z - max(z)."""
    node = graph.producer(graph.same_as(logits), "Sub")
    if node and _reduced(graph, node.input[1], "ReduceMax") == graph.same_as(node.input[0]):
        return node.input[0]
    return logits


def _before_log_sum(graph: Graph, scores: str) -> str | None:
    """z, for z - log(sum(exp(z)))."""
    if (node := graph.producer(scores, "Sub")) is None:
        return None
    summed = _reduced(graph, node.input[1], "ReduceLogSumExp")
    if log := graph.producer(graph.before(node.input[1], *RESHAPES, "Expand"), "Log"):
        exp = graph.producer(_reduced(graph, log.input[0], "ReduceSum") or "", "Exp")
        summed = graph.same_as(exp.input[0]) if exp else None
    return node.input[0] if summed == graph.same_as(node.input[0]) else None


def _before_division_by_sum(graph: Graph, scores: str) -> str | None:
    """e, for e / sum(e)."""
    if node := graph.producer(scores, "Normalizer", "LpNormalization"):
        own = attributes_of(node)
        return graph.same_as(node.input[0]) if own.get("norm", own.get("p")) in ("L1", 1) else None
    pairs = []
    if node := graph.producer(scores, "Div"):
        pairs.append(tuple(node.input))
    elif node := graph.producer(scores, "Mul"):
        for shares, factor in (node.input, node.input[::-1]):
            if inverse := graph.producer(factor, "Reciprocal"):
                pairs.append((shares, inverse.input[0]))
    for shares, total in pairs:
        if _reduced(graph, total, "ReduceSum") == graph.same_as(shares):
            return graph.same_as(shares)
    return None
