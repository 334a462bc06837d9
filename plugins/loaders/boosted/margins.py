"""A boosted model's margins as the scores that attacks follow, with its trees or its gradient."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor, nn

from ..scikit.black_box import Opaque
from ..scikit.link_functions import Rescaling
from ..scikit.missing_values import Marking, marked_affine, with_random_gaps
from ..scikit.monotone_steps import doubt_on_steps
from ..scikit.preprocessing import Preprocessing
from ..scikit.torch_scores import Response
from ..scikit.translation import linear
from ..scikit.tree_checks import checked
from ..scikit.tree_nodes import join_trees
from ..scikit.trees import on_inputs
from .model import Boosted

_TOLERANCE = 1e-4
"""Of the largest margin. XGBoost adds up its trees in float32."""
_NO_BOUNDS = "a boosted linear model computes in float32, which its torch version only comes near"


class Margins(Opaque):
    """[B, k], with one column for two classes. The library computes them."""

    def __init__(self, model: Boosted, before: Preprocessing, mixing: np.ndarray) -> None:
        super().__init__()
        self.model, self.before, self.mixing = model, before, mixing

    def forward(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.before.into(self.model.margins, x) @ self.mixing).to(x)


def margins_of(model: Boosted, before: Preprocessing, multilabel: bool) -> tuple[Response, str]:
    """Its response, and why that has neither trees nor a gradient, if so."""
    margins = Margins(model, before, _mixing(model, multilabel))
    response = Response(margins, _link(model, margins.mixing.shape[1], multilabel))
    if not before.can_be_probed:
        return response, "it has too many inputs"
    own = SimpleNamespace(transform=model.columns)
    columns = Preprocessing(before.inputs, [*before.steps, own])
    if (weights := model.weights()) is not None:
        if (translation := _translation(margins, weights, columns)) is None:
            return response, "a step before it is not linear"
        return replace(response, raw=translation, doubt=_NO_BOUNDS), ""
    if (members := model.trees(sparse=before.into(issparse, before.base))) is None:
        return response, "its leaves hold linear models"
    if not members:
        return response, "it has no trees"
    nodes, roots = join_trees(members)
    nodes = replace(nodes, value=nodes.value @ margins.mixing)
    trees = on_inputs(nodes, roots, columns, model.precision)
    if trees is None:
        return response, "a step before it mixes features, or does not keep their order"
    x = _probes(before)
    if _constant_gap(margins(x), trees.scores(x)) is None:
        return response, "its trees, as read, do not add up to what it predicts"
    # In an array, a category is its code, which rises with the input.
    coded = [at for at, one in model.categorical().items() if one.in_pandas and before.inputs.table]
    trees = checked(trees, before, margins, doubt_on_steps(before, coded))
    if trees.value.shape[1] == 1:
        trees = replace(trees, value=trees.value * torch.tensor([-0.5, 0.5]))
    if any(isinstance(step, nn.Softmax) for step in response.link):
        trees = replace(trees, ties="all leaves")
    tree_link = None if model.link is None else response.link
    return replace(response, trees=(trees,), tree_link=tree_link), ""


def _mixing(model: Boosted, multilabel: bool) -> np.ndarray:
    """[outputs, k]. A softmax over two classes has two margins, and their difference decides."""
    if model.outputs != 2 or not model.objective.startswith("multi"):
        return np.eye(model.outputs)
    # With such an objective, XGBClassifier answers with a 1 or 0 for each of the two.
    return np.array([[1.0, -1], [-1, 1]]) if multilabel else np.array([[-1.0], [1]])


def _link(model: Boosted, columns: int, multilabel: bool) -> tuple[nn.Module, ...]:
    if model.link is None:
        return ()
    is_softmax = model.link.function == "softmax" and columns > 1 and not multilabel
    return Rescaling(model.link.scale, 0), nn.Softmax(1) if is_softmax else nn.Sigmoid()


def _translation(margins: Margins, weights: np.ndarray, columns: Preprocessing) -> nn.Module | None:
    filling = SimpleNamespace(transform=np.nan_to_num)
    inputs = columns.inputs
    if (affine := marked_affine(Preprocessing(inputs, [*columns.steps, filling]))) is None:
        return None
    matrix = affine[0] @ weights @ margins.mixing
    marking = [Marking(inputs)] if len(inputs.lacking) else []
    x = _probes(columns)
    unbiased = nn.Sequential(*marking, linear(matrix, np.zeros(matrix.shape[1])))
    base = _constant_gap(margins(x), unbiased(x))
    return None if base is None else nn.Sequential(*marking, linear(matrix, base.numpy()))


def _probes(before: Preprocessing) -> Tensor:
    """Random inputs, with and without missing values, and the lowest one."""
    inputs = before.inputs
    x = inputs.random(256)
    return torch.cat([x, with_random_gaps(inputs, x), before.base])


def _constant_gap(margins: Tensor, ours: Tensor) -> Tensor | None:
    """[k]: the base score, which versions store in different units. None if it is no constant."""
    gaps = margins - ours
    base = gaps.median(0).values
    return base if (gaps - base).abs().max() <= _TOLERANCE * margins.abs().max() else None
