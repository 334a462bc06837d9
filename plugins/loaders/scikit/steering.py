"""Chooses the scores that steer the attacks on an estimator, and whether they can certify it."""

from typing import Any

import numpy as np
from torch import Tensor, nn

import bench

from .inputs import Inputs
from .judged import Estimator
from .links import Rescaling
from .offsets import move_boundaries, varied_inputs
from .opening import ONLY_LINEAR, Opener
from .preprocessing import Preprocessing
from .queried import Queried, best_method
from .responses import Mixture, Response
from .trees import merged
from .twins import Kernel, linear

_LEAST_AGREEMENT = 0.8
"""Scores that tell a custom `predict` less often than this would lead the attacks astray."""
_MISFITS = (bench.BenchError, AttributeError, IndexError, ValueError)
"""What comes of reading a subclass as its base, if its `predict` alone takes these inputs."""


def steered(
    estimator: Any, inputs: Inputs, multilabel: bool
) -> tuple[Estimator, bench.Trees | None, list[str]]:
    """The judged model, its trees, and notes on how it is attacked."""
    opener = Opener(inputs)
    try:
        rule = opener.rule(estimator, multilabel=multilabel)
        rule.raw(inputs.random(2))
    except _MISFITS:
        if not opener.custom:
            raise
        rule = _asking(estimator, inputs, multilabel, "predict")
    judged = _scored_by(rule, estimator, inputs, multilabel)
    if opener.custom:
        seeds = varied_inputs(judged)
        is_open = judged.twin is not None or bool(rule.trees)
        agreement = move_boundaries(judged, seeds) if is_open else 0.0
        if agreement < 1:
            outside, its_agreement = _from_outside(estimator, inputs, multilabel, seeds)
            if agreement < max(its_agreement, _LEAST_AGREEMENT):
                outside.no_certificate = _custom_code(opener)
                return outside, None, []
    elif opener.is_estimated:
        move_boundaries(judged, varied_inputs(judged))
    notes = []
    if opener.custom:
        notes.append(
            f"{opener.custom[0]} answers with code of its own. That decides, and the classifier "
            "inside it steers the attacks."
        )
    judged.follows_scores = bool(rule.trees) and isinstance(rule.raw, Queried) and not opener.custom
    judged.no_certificate = _why_no_certificate(opener, rule)
    return judged, merged(rule.trees) if rule.trees else None, notes


def _scored_by(rule: Response, estimator: Any, inputs: Inputs, multilabel: bool) -> Estimator:
    scores = nn.Sequential(nn.Flatten(), rule.raw)
    judged = Estimator(estimator, inputs, multilabel, scores)
    if not multilabel and len(estimator.classes_) == 2:
        # A defence takes a Linear layer's inputs for features, so only a twin gets one.
        halves, is_twin = np.array([-0.5, 0.5]), judged.twin is not None
        scores.append(linear(halves[None], np.zeros(2)) if is_twin else Rescaling(halves, 0))
    return judged


def _asking(estimator: Any, inputs: Inputs, multilabel: bool, method: str) -> Response:
    return Response(Queried(estimator, Preprocessing(inputs, []), method, multilabel))


def _from_outside(
    estimator: Any, inputs: Inputs, multilabel: bool, seeds: Tensor
) -> tuple[Estimator, float]:
    """Scored by its own methods, with how often they agree. With `predict` alone, that is 0."""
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


def _custom_code(opener: Opener) -> str:
    return f"{opener.custom[0]} answers with code of its own, which cannot be bounded"


def _why_no_certificate(opener: Opener, rule: Response) -> str:
    """Empty only where `predict` is known to follow scores that have bounds."""
    kinds = set(map(type, rule.raw.modules()))
    if kinds & {Queried, Kernel}:
        return ONLY_LINEAR
    if opener.custom:
        return _custom_code(opener)
    if opener.is_estimated:
        return "its probabilities come from libsvm's iteration, which cannot be bounded"
    if Mixture in kinds:
        return "it compares or averages calibrated probabilities, which cannot be bounded"
    return rule.doubt
