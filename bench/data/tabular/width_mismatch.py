"""Explains a mismatch between a model's input width and the columns of tabular data."""

import re
from collections.abc import Sequence

from .feature import Feature

_WIDTHS = (
    re.compile(r"multiplied \(\d+x(?P<given>\d+) and (?P<taken>\d+)x"),
    re.compile(r"tensor a \((?P<given>\d+)\) must match the size of tensor b \((?P<taken>\d+)\)"),
    re.compile(r"tensor a \((?P<taken>\d+)\) must match the size of tensor b \((?P<given>\d+)\)"),
    re.compile(r"should contain (?P<given>\d+) elements not (?P<taken>\d+)"),
    re.compile(r"normalized_shape=\[(?P<taken>\d+)\].*size ?\[\d+, (?P<given>\d+)\]"),
)
"""How torch says that a linear layer, a scaling or a normalisation takes another width."""


def width_in(error: str, given: int) -> int | None:
    """How many inputs a module takes, if torch's `error` is about getting `given` instead."""
    for pattern in _WIDTHS:
        if (found := pattern.search(error)) and int(found["given"]) == given:
            return int(found["taken"])
    return None


def misfit(features: Sequence[Feature], drop_first: bool, taken: int) -> str:
    """Why a model with `taken` inputs does not fit the table, with the columns that may be why."""
    widths = {f.name: f.width - (drop_first and bool(f.categories)) for f in features}
    categories = [f.name for f in features if f.categories]
    given = sum(widths.values())
    names = [f"{n} ({w}, one-hot)" if n in categories else n for n, w in widths.items()]
    if given < taken:
        advice = "Add the columns that it lacks"
        if categories:
            advice += (
                f", or list all the categories of {', '.join(categories)} in the features file"
            )
        advice += '. A number that stands for a category needs kind = "category".'
    else:
        suspects = [name for name, width in widths.items() if width == given - taken]
        advice = "Name the columns that it does not take under ignore in the features file."
        if suspects:
            advice = (
                f"It would fit without one of {', '.join(suspects)}. Name the column that it does "
                f'not take in the features file, as in ignore = ["{suspects[0]}"].'
            )
        if not drop_first and given - taken == len(categories):
            advice += " If its one-hot lacks each first category, write drop_first = true."
        if len(widths) == taken:
            advice += " If it takes a category as one number, put that number in the table."
    return (
        f"The model takes {taken} inputs, but the table gives {given}: {', '.join(names)}. {advice}"
    )
