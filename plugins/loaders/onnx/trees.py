"""Reads a graph's tree ensembles as `bench.Trees`, with each split carried back to an input.

The steps before and after the trees are only probed, so they may hold any operator.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

import bench

from ..model_files import some_inputs
from ..scikit.trees import merged
from .graphs import attributes_of
from .reading import ModelFile
from .runtime import Runtime

_ENSEMBLES = {"TreeEnsembleClassifier": "class", "TreeEnsembleRegressor": "target"}
"""With the first word of the attributes that describe their leaves."""
_TESTS = {
    "BRANCH_LEQ": torch.le,
    "BRANCH_LT": torch.lt,
    "BRANCH_GTE": torch.ge,
    "BRANCH_GT": torch.gt,
    "BRANCH_EQ": torch.eq,
    "BRANCH_NEQ": torch.ne,
}
_HALVINGS = 36
"""Enough to end at two neighbours in float32, so that a value on a threshold keeps its side."""
_CHECKS = 32
_SAMPLES_TO_FIT = 512
_RIDGE = 1e-4
_ONLY_PROBED = "the steps round the trees of an ONNX file are only probed. Give the model itself"

Columns = Callable[[Tensor], Tensor]
"""From flat inputs to what an ensemble reads, [B, columns] in float64."""


def trees_of(
    file: ModelFile, scores: str, shape: tuple[int, ...], domain: bench.Domain
) -> bench.Trees | None:
    """Those behind the value `scores`. None if a step before them mixes inputs or their order."""
    nodes = [node for node in file.graph.needed([scores]) if node.op_type in _ENSEMBLES]
    if not nodes:
        return None
    x = some_inputs(_SAMPLES_TO_FIT, shape, domain)
    low, high = ((torch.zeros_like(x[:1]) + end).flatten() for end in domain.limits(x))

    def probe(value: str) -> Columns:
        runtime = Runtime(file.graph, file.inlet, {"": value})
        return lambda flat: runtime(flat.view(-1, *shape))[""].reshape(len(flat), -1).double()

    x, probes = x.flatten(1), {name: probe(name) for name in {node.input[0] for node in nodes}}
    parts = []
    for node in nodes:
        part = _on_inputs(_Ensemble(node), probes[node.input[0]], low, high, x[:_CHECKS])
        if part is None:
            return None
        parts.append(part)
    seen = probe(scores)(x)
    # A classifier with a column for each score votes for that class. Other leaves must be fitted.
    are_votes = all(node.op_type == "TreeEnsembleClassifier" for node in nodes)
    if not (are_votes and all(part.value.shape[1] == seen.shape[1] for part in parts)):
        parts = _fitted_to(seen, parts, x)
    return replace(merged(parts), doubt=_ONLY_PROBED)


class _Ensemble:
    """A node's trees, on its own columns. The first child is the one where the test holds."""

    def __init__(self, node: Any) -> None:
        own = {key.removesuffix("_as_tensor"): value for key, value in attributes_of(node).items()}
        trees, word = own["nodes_treeids"], _ENSEMBLES[node.op_type]
        place = {key: at for at, key in enumerate(zip(trees, own["nodes_nodeids"], strict=True))}

        def places(tree_ids: list[int], node_ids: list[int]) -> Tensor:
            return torch.tensor([place.get(key, 0) for key in zip(tree_ids, node_ids, strict=True)])

        modes, itself = np.array(own["nodes_modes"]), torch.arange(len(trees))
        self.mode = torch.tensor(modes[:, None] == list(_TESTS)).byte().argmax(1)
        self.is_split = torch.tensor(modes != "LEAF")
        self.column = torch.tensor(own["nodes_featureids"]) * self.is_split
        self.threshold = torch.tensor(own["nodes_values"], dtype=torch.float64)
        sides = [places(trees, own[f"nodes_{side}nodeids"]) for side in ("true", "false")]
        self.children = torch.stack(sides, 1).where(self.is_split[:, None], itself[:, None])
        self.roots = itself[~torch.isin(itself, self.children[self.is_split])]

        leaves = places(own[f"{word}_treeids"], own[f"{word}_nodeids"])
        outputs = torch.tensor(own[f"{word}_ids"])
        classes = len(own.get("classlabels_int64s") or own.get("classlabels_strings", ()))
        self.value = torch.zeros(len(trees), classes or int(outputs.max()) + 1)
        weights = torch.tensor(own[f"{word}_weights"]).float()
        self.value.index_put_((leaves, outputs), weights, accumulate=True)
        if classes == 2 and len(outputs.unique()) == 1:  # one weight, which speaks for the second
            self.value = self.value.sum(1, keepdim=True) * torch.tensor([-0.5, 0.5])

    def holds(self, at: Tensor, values: Tensor) -> Tensor:
        """For the nodes `at` [n], and values [..., n] of their columns."""
        held = torch.zeros_like(values, dtype=torch.bool)
        for mode, test in enumerate(_TESTS.values()):
            held |= (self.mode[at] == mode) & test(values, self.threshold[at])
        return held


def _on_inputs(
    own: _Ensemble, columns: Columns, low: Tensor, high: Tensor, checks: Tensor
) -> bench.Trees | None:
    """`low` and `high` [inputs] are the bounds. The result must be right on `checks`."""
    start, at = columns(low[None])[0], own.is_split.nonzero()[:, 0]
    feature = _sources(columns, low, high).clamp_max(len(low) - 1)[own.column]
    threshold, children = torch.full((len(feature),), torch.inf), own.children.clone()
    if len(at):
        holds_when_low = own.holds(at, start[own.column[at]])
        threshold[at] = _bisect(own, columns, at, feature[at], low, high)
        children[at] = children[at].where(holds_when_low[:, None], children[at].flip(1))
        as_low = checks[:, feature[at]] <= threshold[at]
        if (own.holds(at, columns(checks)[:, own.column[at]]) != (as_low == holds_when_low)).any():
            return None
    return bench.Trees(
        roots=own.roots, feature=feature, threshold=threshold, children=children, value=own.value
    )


def _sources(columns: Columns, low: Tensor, high: Tensor) -> Tensor:
    """[columns]: the input that each follows, if it is one. Each probe gives a bit of its index."""
    bits = 2 ** torch.arange(len(low).bit_length())[:, None]
    raised = high.where(torch.arange(len(low)) & bits > 0, low)
    return (bits * (columns(raised) != columns(low[None]))).sum(0)


def _bisect(
    own: _Ensemble, columns: Columns, at: Tensor, feature: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """The highest input at which each node answers as at the lowest. One pass tries all nodes."""
    keys = np.stack([feature, own.column[at], own.mode[at], own.threshold[at]], 1)
    _, first, same = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    at, feature = at[first], feature[first]
    row = torch.arange(len(at)) - torch.searchsorted(feature, feature)
    x = low.repeat(int(row.max()) + 1, 1)

    def side(values: Tensor) -> Tensor:
        x[row, feature] = values
        return own.holds(at, columns(x)[row, own.column[at]])

    low, high = low[feature], high[feature]
    lowest = side(low)
    never = side(high) == lowest
    for _ in range(_HALVINGS):
        middle = low / 2 + high / 2
        stays = side(middle) == lowest
        low, high = middle.where(stays, low), high.where(stays, middle)
    return low.masked_fill(never, torch.inf)[same.ravel()]


def _fitted_to(scores: Tensor, parts: list[bench.Trees], x: Tensor) -> list[bench.Trees]:
    """With the leaves' values under the linear map that best gives `scores` from their sums."""
    sums = torch.cat([part.value[[*part.paths(x)][-1]].sum(1) for part in parts], 1).double()
    sums, scores = sums - sums.mean(0), scores.float().nan_to_num().double()
    spread = sums.T @ sums
    spread += torch.diag(_RIDGE * spread.diag() + 1e-12)
    maps = torch.linalg.solve(spread, sums.T @ scores).float()
    each = zip(parts, maps.split([part.value.shape[1] for part in parts]), strict=True)
    return [replace(part, value=part.value @ matrix) for part, matrix in each]
