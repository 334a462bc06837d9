"""Tells from its first reply what a model returns: scores, the top few, or labels."""

from dataclasses import replace

import numpy as np

from ...errors import BenchError, first_few, suggest
from ...search.answer_log import Reply, widths_of
from ..named_outputs import output_named
from .class_lookup import ClassLookup
from .reading import PADDING, Reading, listed_classes
from .replies import LISTED

_ROUNDED = 0.05
"""What the sum of probabilities with two decimals may be off by."""
_NO_LOGIT = 40
"""Scores that are never negative and pass this are taken for percentages. They only steer."""


def reading_of(
    reply: Reply, lookup: ClassLookup, exclusive: bool, scores: str | None, margin: str | None
) -> Reading:
    """`scores` and `margin` are the outputs that the user has named, if any."""
    widths = widths_of(reply)
    plain = Reading(lookup=lookup, widths=widths, exclusive=exclusive)
    if LISTED in reply:
        classes, shown = listed_classes(reply[LISTED])
        _require_known(classes, lookup)
        listed = replace(plain, classes=LISTED, top_few=shown is not None)
        return replace(listed, certainty=_certainty(shown))
    rejecting = output_named("margin" if margin is None else margin, list(reply))
    outputs = {name: values for name, values in reply.items() if name != rejecting} or reply
    chosen = None if scores is None else output_named(scores, list(reply))
    if scores is not None and chosen is None and len(reply) > 1:
        advice = suggest(scores, reply)
        raise BenchError(f"--scores {scores}: the model has no such output. {advice}")
    count = len(lookup.names)
    discrete = [name for name, values in outputs.items() if _is_discrete(values, count)]
    real = [name for name in outputs if name not in discrete]
    if chosen in discrete:
        discrete, real = [chosen], []
    elif chosen in real:
        real = [chosen]
    answers = [name for name in discrete if _are_known(outputs[name], lookup)]

    for name in answers:
        classes = outputs[name]
        for other in real:
            values = outputs[other]
            found = replace(plain, scores=other, certainty=_certainty(values))
            if exclusive and chosen is None and _decides(classes, values, lookup):
                return replace(found, decision=name)
            if _lists_the_top(classes, values, count):
                return replace(found, classes=name, top_few=True)
    # A 0 or 1 beside scores may be a rejection, which the run asks about. A class always decides.
    decisions = [name for name in answers if chosen is None and not _may_be_a_flag(outputs[name])]
    if not decisions and (not discrete or any(widths[name] > 1 or count == 2 for name in real)):
        percent = [name for name in real if exclusive and _are_percentages(outputs[name])]
        return replace(plain, percentages=frozenset(percent))
    answers = decisions or answers
    if len(answers) > 1:
        raise BenchError(
            f"The model's answer could be its output {' or '.join(map(repr, answers))}. Say which "
            f"with --scores {answers[0]}, or the other's name."
        )
    name = (answers or discrete)[0]
    return _of_whole_numbers(plain, name, outputs[name])


def _is_discrete(values: np.ndarray, count: int) -> bool:
    """Classes may come as floats. A 0 or a 1 for the second of two is the same read either way."""
    if values.dtype.kind != "f":
        return True
    if values.shape[1] > 1 or not np.isfinite(values).all():
        return False
    return not (values % 1).any() and (count > 2 or values.max() > 1 or values.min() < 0)


def _certainty(values: np.ndarray | None) -> float | None:
    """1 for probabilities, 100 for percentages, and None for any other scores."""
    if values is None or (shown := np.where(np.isfinite(values), values, 0)).min() < 0:
        return None
    if shown.max() <= 1 + 1e-6:
        return 1
    return 100 if shown.max() > _NO_LOGIT and shown.sum(1).max() <= 100 * (1 + _ROUNDED) else None


def _are_percentages(values: np.ndarray) -> bool:
    return _certainty(values) == 100 and bool(values.sum(1).min() >= 100 * (1 - _ROUNDED))


def is_cut_distribution(values: np.ndarray) -> bool:
    """Whether probabilities [B, labels] miss a sum of 1 only as they are rounded or cut off."""
    if values.shape[1] < 2 or _certainty(values) != 1:
        return False
    slack = 5 * _ROUNDED if np.allclose(values, values.round(1)) else _ROUNDED
    is_cut = (values == 0).any(1).all() or np.allclose(values, values.round(3), rtol=0, atol=1e-6)
    return bool(is_cut and values.sum(1).max() <= 1 + slack)


def _may_be_a_flag(values: np.ndarray) -> bool:
    return values.dtype.kind != "U" and (values.shape[1] > 1 or bool(np.isin(values, (0, 1)).all()))


def _are_known(classes: np.ndarray, lookup: ClassLookup) -> bool:
    """Whether it names one of the data's classes for most samples."""
    listing = (classes.astype(str) != PADDING).any(1)
    return not listing.any() or bool(lookup.known(classes[listing]).any(1).mean() >= 0.5)


def _lists_the_top(classes: np.ndarray, values: np.ndarray, count: int) -> bool:
    """Whether `values` are the scores of those classes, and not of every label in its order."""
    if classes.shape != values.shape or classes.dtype.kind == "b":
        return False
    if classes.shape[1] > 1:
        ordered = (np.diff(values) <= 0).all() or (np.diff(values) >= 0).all()
        is_mask = classes.dtype.kind != "U" and classes.shape[1] == count and classes.max() <= 1
        distinct = all(len(set(row)) == len(row) for row in classes.tolist())
        return distinct and bool(ordered or not is_mask)
    # Of two classes, one number is the answer's confidence, or else the second class's score.
    certainty = _certainty(values)
    return certainty is not None and (count > 2 or bool(values.min() >= certainty / 2))


def _decides(classes: np.ndarray, values: np.ndarray, lookup: ClassLookup) -> bool:
    """Whether `classes` mostly follow from those scores, or at least rise with the one."""
    if classes.shape[1] != 1:
        return False
    chosen = np.array([lookup.position(one) for one in classes[:, 0].tolist()])
    if values.shape[1] > 1:
        return bool((values.argmax(1) == chosen).mean() > 0.5)
    first, second = values[chosen == 0], values[chosen == 1]
    if len(lookup.names) != 2:
        return False
    if len(first) and len(second):
        return bool(first.max() <= second.min())
    return bool(((values[:, 0] > (_certainty(values) or 0) / 2) == chosen).all())


def _of_whole_numbers(plain: Reading, name: str, values: np.ndarray) -> Reading:
    """For an output without scores beside it."""
    count, is_text = len(plain.lookup.names), values.dtype.kind == "U"
    if values.shape[1] < count or is_text:
        _require_known(values, plain.lookup)
        return replace(plain, classes=name)
    is_ranking = values.dtype.kind != "b" and (np.sort(values) == np.arange(values.shape[1])).all()
    if is_ranking and plain.exclusive:
        raise BenchError(
            f"The model returns the numbers 0 to {values.shape[1] - 1} in some order for each "
            "input, which could list the classes from the best or give each its score. Return "
            "the first class alone, or scores as floats."
        )
    if values.min() >= 0 and values.max() <= 1:
        return replace(plain, on_or_off=name)
    return plain  # votes, or quantised logits


def _require_known(classes: np.ndarray, lookup: ClassLookup) -> None:
    if not _are_known(classes, lookup):
        seen = [str(value) for value in np.unique(classes).tolist() if str(value).strip()]
        raise BenchError(
            f"The model answers with the classes {first_few(seen, 5)}, but the data has "
            f"{first_few(lookup.names, 5)}. Write the labels as the model has them. If those are "
            "scores, return them as logits or as probabilities from 0 to 1."
        )
