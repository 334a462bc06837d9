"""Chooses the scores that guide attacks on an estimator, and whether they can certify it."""

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

import bench

from .black_box import Opaque, Queried, best_method
from .decision_boundaries import has_same_boundaries, move_boundaries, varied_inputs
from .estimator_scores import Estimator
from .inputs import Inputs
from .link_functions import Rescaling
from .meta_estimators import ONLY_LINEAR, Unwrapper
from .preprocessing import Preprocessing
from .torch_scores import Mixture, Response
from .translation import Kernel, linear
from .tree_checks import doubt_on_answers
from .trees import merged

_LEAST_AGREEMENT = 0.8
"""Scores that match a custom `predict` less often than this would mislead the attacks."""
_MISFITS = (bench.BenchError, AttributeError, IndexError, ValueError)
"""The errors from reading a subclass as its base, if only its `predict` takes these inputs."""
_DIFFERS = "its predict does not change its answer where its torch version does"
_OF_TREES = "its trees are certified only alone, or with a defence that rejects by their scores"
_OTHER_RULE = "its objective or a setting of its predict may pass over the highest sum of leaves"

Searchable = tuple[Estimator, bench.Trees | None, list[str]]
"""The judged model, its trees, and notes on how it is attacked."""


def with_search_scores(estimator: Any, inputs: Inputs, multilabel: bool) -> Searchable:
    unwrapper = Unwrapper(inputs)
    try:
        rule = unwrapper.rule(estimator, multilabel=multilabel)
        rule.raw(inputs.random(2))
    except _MISFITS:
        if not unwrapper.custom:
            raise
        rule = _asking(estimator, inputs, multilabel, "predict")
    judged = _scored_by(rule, estimator, inputs, multilabel)
    trees = merged(rule.trees) if rule.trees else None
    notes = list(dict.fromkeys(unwrapper.notes))
    if unwrapper.custom:
        judged, trees, own = _with_custom_code(judged, trees, unwrapper.custom[0])
        return judged, trees, notes + own
    is_direct = isinstance(rule.raw, Opaque) and not unwrapper.has_other_rule
    judged.follows_scores = trees is not None and is_direct
    judged.no_certificate = _why_no_certificate(unwrapper, rule)
    if trees is not None:
        doubt = _OTHER_RULE if unwrapper.has_other_rule else trees.doubt or rule.doubt
        trees = replace(trees, doubt=doubt or doubt_on_answers(trees, judged))
        judged.no_certificate = trees.doubt or _OF_TREES
    # Another version of scikit-learn may decide otherwise than is written here.
    if not judged.no_certificate and not has_same_boundaries(judged, varied_inputs(judged)):
        judged.no_certificate = _DIFFERS
    if unwrapper.is_estimated or unwrapper.has_other_rule or judged.no_certificate == _DIFFERS:
        move_boundaries(judged, varied_inputs(judged))
    return judged, trees, notes


def _with_custom_code(inside: Estimator, trees: bench.Trees | None, name: str) -> Searchable:
    """Chooses the scores that match `predict` best: those of its parts, or of its own methods."""
    seeds = varied_inputs(inside)
    inside.no_certificate = f"{name} answers with code of its own, which cannot be bounded"
    is_open = inside.translation is not None or trees is not None
    agreement = move_boundaries(inside, seeds) if is_open else 0.0
    if agreement < 1:
        outside, its_agreement = _as_black_box(inside, seeds)
        if agreement < max(its_agreement, _LEAST_AGREEMENT):
            outside.no_certificate = inside.no_certificate
            return outside, None, []
    note = f"{name} answers with code of its own, and the classifier inside it steers the attacks."
    return inside, trees and replace(trees, doubt=inside.no_certificate), [note]


def _scored_by(rule: Response, estimator: Any, inputs: Inputs, multilabel: bool) -> Estimator:
    scores = nn.Sequential(nn.Flatten(), rule.raw)
    judged = Estimator(estimator, inputs, multilabel, scores)
    if not multilabel and len(estimator.classes_) == 2:
        # A defence takes a Linear layer's inputs for features, so only a translation gets one.
        halves, is_translated = np.array([-0.5, 0.5]), judged.translation is not None
        scores.append(linear(halves[None], np.zeros(2)) if is_translated else Rescaling(halves, 0))
    return judged


def _asking(estimator: Any, inputs: Inputs, multilabel: bool, method: str) -> Response:
    return Response(Queried(estimator, Preprocessing(inputs, []), method, multilabel))


def _as_black_box(model: Estimator, seeds: Tensor) -> tuple[Estimator, float]:
    """Treats the estimator as a black box. Also returns how often its scores match `predict`."""
    estimator, inputs, multilabel = model.estimator, model.inputs, model.multilabel
    try:
        method = best_method(estimator, Preprocessing(inputs, []), multilabel)
        rule = _asking(estimator, inputs, multilabel, method)
        rule.raw(seeds)
    except _MISFITS:
        method = "predict"
    if method != "predict":
        judged = _scored_by(rule, estimator, inputs, multilabel)
        if (agreement := move_boundaries(judged, seeds)) >= _LEAST_AGREEMENT:
            return judged, agreement
    rule = _asking(estimator, inputs, multilabel, "predict")
    return _scored_by(rule, estimator, inputs, multilabel), 0.0


def _why_no_certificate(unwrapper: Unwrapper, rule: Response) -> str:
    """Empty only where `predict` is known to follow scores that have bounds."""
    kinds = set(map(type, rule.raw.modules()))
    if any(issubclass(kind, Opaque | Kernel) for kind in kinds):
        return ONLY_LINEAR
    if unwrapper.is_estimated:
        return "its probabilities come from libsvm's iteration, which cannot be bounded"
    if Mixture in kinds:
        return "it compares or averages calibrated probabilities, which cannot be bounded"
    return rule.doubt
