"""Reads a model's reply as a score for each label, whatever of its scores it shows."""

import json
from dataclasses import dataclass

import numpy as np

from ...errors import BenchError
from ...search.answer_log import Reply, widths_of
from .class_lookup import OTHER, ClassLookup
from .replies import LISTED

PADDING = "\n"
"""Fills a short list of classes."""
_LEAD = 4.0
"""Of a decision over the other classes, in logits. Within it, the scores beside it still steer."""
_TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Which outputs make up the scores. Any others that hold numbers are passed on."""

    lookup: ClassLookup
    widths: dict[str, int]
    """Of every output, as first seen."""
    scores: str | None = None
    """The output with a score for each label or, beside `classes`, for each of those."""
    classes: str | None = None
    """The output that lists the top few classes, or the top one."""
    decision: str | None = None
    """The output with the model's own answer, beside a score for each label."""
    on_or_off: str | None = None
    """The output with a 1 or a 0 for each label."""
    top_few: bool = False
    """Whether `classes` come with scores."""
    certainty: float | None = None
    """The value of `scores` that stands for a probability of 1. None for logits."""
    percentages: frozenset[str] = frozenset()
    """The outputs that are passed on as probabilities."""
    exclusive: bool = True

    @property
    def name(self) -> str | None:
        """Of the output that the scores stand for. None if all are passed on as they are."""
        outputs = self.scores, self.classes, self.on_or_off
        return next((name for name in outputs if name is not None), None)

    @property
    def has_scores(self) -> bool:
        """Whether the model shows more than its decision."""
        return self.name is None or self.top_few or self.decision is not None

    @property
    def notes(self) -> tuple[str, ...]:
        """For under the table."""
        if self.decision is not None:
            return (
                f"Its output '{self.decision}' decides, and '{self.scores}' steers the search.",
            )
        if self.classes is None and self.on_or_off is None:
            return ()
        return (f"It answers with {'the top few scores' if self.top_few else 'labels alone'}.",)

    def __call__(self, reply: Reply) -> dict[str, np.ndarray]:
        self._require_form(reply)
        used = self.scores, self.classes, self.decision, self.on_or_off
        others = {
            name: values / 100 if name in self.percentages else values
            for name, values in reply.items()
            if name not in used and values.dtype.kind != "U"
        }
        if self.name is None:
            return {name: _with_floor(values) for name, values in others.items()}
        return {self.name: self._scores(reply)} | others

    def _require_form(self, reply: Reply) -> None:
        widths = widths_of(reply)
        if widths != self.widths:
            raise BenchError(
                f"The model's outputs change from call to call: their widths were {self.widths}, "
                f"and are now {widths}. Return the same outputs for every batch. For several "
                "labels, that is a 0 or a 1 for each, or a list of their names."
            )
        refuse_nan(reply)

    def _scores(self, reply: Reply) -> np.ndarray:
        if self.on_or_off is not None:
            return np.where(reply[self.on_or_off] > 0, _LEAD / 2, -_LEAD / 2)
        if self.classes == LISTED:
            return self._spread(*listed_classes(reply[LISTED]))
        if self.classes is not None:
            shown = None if self.scores is None else reply[self.scores]
            return self._spread(reply[self.classes], shown)
        assert self.scores is not None and self.decision is not None
        return self._decided(reply[self.scores], self.lookup.positions(reply[self.decision])[:, 0])

    def _spread(self, classes: np.ndarray, shown: np.ndarray | None) -> np.ndarray:
        """From the top few [B, k], the best first. Those that it does not list come last."""
        if shown is None:
            places = np.arange(classes.shape[1])
            shown = _LEAD / 2 + (places[::-1] if self.exclusive else 0 * places)
            shown = np.where(classes.astype(str) == PADDING, -np.inf, shown)
            floor = np.full((len(classes), 1), -_LEAD / 2)
        elif self.certainty:
            shown = shown / self.certainty
            floor = self._share_of_the_rest(shown) if self.exclusive else np.zeros((len(shown), 1))
        else:
            floor = _below_all(shown)
        listed = np.isfinite(shown)
        positions = np.full(classes.shape, OTHER)
        positions[listed] = self.lookup.positions(classes[listed])
        # The spare last column takes the classes that the data lacks.
        scores = floor.repeat(len(self.lookup.names) + 1, 1)
        rows = np.indices(classes.shape)[0]
        np.maximum.at(scores, (rows[listed], positions[listed]), shown[listed])
        scores, other = scores[:, :-1], scores[:, -1:]
        if not self.exclusive:
            return scores
        if not listed.any(1).all():
            raise BenchError(
                "The model lists no class for an input. If that rejects it, return "
                "bench.Output(answers, margin). If each label is on or off, give --multi-label."
            )
        # A tie of all is wrong for every sample, as such a class is.
        return np.where(other >= scores.max(1, keepdims=True), floor, scores)

    def _share_of_the_rest(self, shown: np.ndarray) -> np.ndarray:
        """[B, 1]: for each class that is not listed. Beside the top one, this shows the margin."""
        listed = np.isfinite(shown)
        rest = (1 - shown.sum(1, where=listed)).clip(min=0)
        unlisted = (len(self.lookup.names) - listed.sum(1)).clip(min=1)
        return np.minimum(rest / unlisted, 0.99 * shown.min(1, where=listed, initial=1))[:, None]

    def _decided(self, scores: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Logits in which the model's own answer leads, even under a threshold of its own."""
        scores = scores / (self.certainty or 1)
        if scores.shape[1] == 1:
            scores = np.hstack([1 - scores if self.certainty else 0 * scores, scores])
        logits = np.log(scores.clip(min=_TINY)) if self.certainty else _with_floor(scores)
        is_chosen = chosen[:, None] == np.arange(logits.shape[1])
        rival = np.where(is_chosen, -np.inf, logits).max(1, keepdims=True)
        logits = np.where(is_chosen, np.maximum(logits + _LEAD, rival + _LEAD / 400), logits)
        return np.where(is_chosen.any(1, keepdims=True), logits, 0)


def refuse_nan(reply: Reply) -> None:
    """And +∞. A score of −∞ stands for one that the model does not show."""
    for values in reply.values():
        if values.dtype.kind == "f" and (np.isnan(values) | np.isposinf(values)).any():
            raise BenchError(
                "The model returned NaN or infinity for an allowed input. For a class whose "
                "score it does not show, return a probability of 0 or a logit of -inf."
            )


def listed_classes(lines: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The classes [B, k] and their scores, if it gives any. Short lists end in scores of −∞."""
    answers = [json.loads(line) for line in lines[:, 0].tolist()]
    shape = len(answers), max(1, *map(len, answers))
    classes, scores = np.full(shape, PADDING, object), np.full(shape, -np.inf)
    for row, answer in enumerate(answers):
        for place, (label, score) in enumerate(answer):
            classes[row, place] = label if isinstance(label, str) else f"{label:.15g}"
            scores[row, place] = np.nan if score is None else score
    lacking, listed = np.isnan(scores), classes != PADDING
    if lacking.any() and not lacking[listed].all():
        raise BenchError("The model gives some of its classes a score, and others none or NaN.")
    return classes.astype(str), None if lacking.any() else scores


def _with_floor(scores: np.ndarray) -> np.ndarray:
    """A score of −∞, for a class that is not among the top few, becomes the last by a little."""
    if scores.dtype.kind != "f" or scores.shape[1] == 1 or np.isfinite(scores).all():
        return scores
    return np.where(np.isfinite(scores), scores, _below_all(scores))


def _below_all(logits: np.ndarray) -> np.ndarray:
    """[B, 1]: below 0, and below each that is finite."""
    return np.where(np.isfinite(logits), logits, 0).min(1, keepdims=True, initial=0) - 1
