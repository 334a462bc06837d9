"""Scores for a classifier that has no torch translation, from its own methods."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import bench

from .link_functions import log_odds, to_logits
from .preprocessing import Preprocessing

FLOOR = 1e-3
"""Added to each probability. A forest gives many classes no vote at all."""


class Opaque(nn.Module):
    """Scores that another library computes. They have no gradient."""


class Queried(Opaque):
    """[B, k], with one column for two classes. Probabilities are given as logits."""

    def __init__(
        self, classifier: Any, before: Preprocessing, method: str, multilabel: bool
    ) -> None:
        super().__init__()
        self.classifier, self.before = classifier, before
        self.method, self.multilabel = method, multilabel

    def forward(self, x: Tensor) -> Tensor:
        values = self.before.into(getattr(self.classifier, self.method), x)
        if self.method == "predict":
            scores = 2.0 * chosen(values, self.classifier, self.multilabel) - 1
            is_binary = not self.multilabel and scores.shape[1] == 2
            return (2 * scores[:, 1:] if is_binary else scores).to(x)
        if isinstance(values, list):
            labels = zip(values, self.classifier.classes_, strict=True)
            values = np.stack([shares @ classes for shares, classes in labels], 1)
        scores = torch.tensor(np.asarray(values, np.float64)).reshape(len(x), -1)
        if not self.multilabel and scores.shape[1] == 2:
            scores = scores[:, 1:] if self.method == "predict_proba" else scores.diff()
        if self.method == "predict_proba":
            scores = log_odds(scores, FLOOR) if self.multilabel else to_logits(scores, FLOOR)
        return scores.to(x)


def best_method(classifier: Any, before: Preprocessing, multilabel: bool) -> str:
    """The method whose output best shows the distance to another class."""
    if hasattr(classifier, "decision_function"):
        scores = before.into(classifier.decision_function, before.base)
        if multilabel or scores.ndim == 1:
            return "decision_function"
        # An SVM may give a value for each pair of classes instead. Three have three pairs.
        of_pairs = getattr(classifier, "decision_function_shape", None) == "ovo"
        if scores.shape[1] == len(classifier.classes_) and not of_pairs:
            return "decision_function"
    return "predict_proba" if hasattr(classifier, "predict_proba") else "predict"


def chosen(answers: Any, classifier: Any, multilabel: bool) -> Tensor:
    """What `predict` returned, as [B, labels] of bool."""
    answers = np.asarray(answers)
    known = np.array([0, 1]) if multilabel else np.asarray(classifier.classes_)
    matches = answers[..., None] == known
    if not (is_known := matches.any(-1)).all():
        raise bench.BenchError(
            f"The model's predict answers {answers[~is_known].tolist()[0]!r}, which is not among "
            "its classes_. Let it return one of those. If that answer rejects the input, give "
            "a torch module that returns a bench.Output with a margin."
        )
    return torch.from_numpy(matches[..., 1] if multilabel else matches)
