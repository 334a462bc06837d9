"""The order of a module's inputs: what the features file states, and what else it could be."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

from torch import Tensor

from ...errors import first_few
from ..assumptions import Reading
from .column import Read
from .domain import TableDomain
from .feature import Feature
from .features_file import FeaturesFile, OneHot

_NAMED = 12
_PLACES: tuple[OneHot, ...] = ("in-place", "last", "first")


def arranged(features: Sequence[Feature], one_hot: OneHot | None) -> tuple[Feature, ...]:
    """With the categories where they are, after the numbers, or before them."""
    if one_hot in (None, "in-place"):
        return tuple(features)
    return tuple(sorted(features, key=lambda f: bool(f.categories) == (one_hot == "last")))


def other_readings(
    domain: TableDomain,
    columns: Mapping[str, Read],
    orders: Mapping[str, Sequence[str]],
    file: FeaturesFile,
) -> tuple[Reading, ...]:
    """Each layout that `file` leaves open. The first of `orders` is the one in use."""
    choices: dict[str, Sequence[Any]] = {
        "order": list(orders),
        "one_hot": [file.one_hot] if file.one_hot else _PLACES,
        "category_order": [file.category_order] if file.category_order else ["sorted", "listed"],
    }
    taken = [options[0] for options in choices.values()]
    place = {one: at for at, one in enumerate(_inputs(domain.features))}
    readings: dict[tuple[int, ...], Reading] = {}
    # The fewest changes first, so that the advice for a layout is the shortest that gives it.
    for chosen in sorted(product(*choices.values()), key=lambda c: sum(map(str.__ne__, c, taken))):
        order, one_hot, category_order = chosen
        features = [columns[name].feature for name in orders[order]]
        if category_order == "listed":
            features = [replace(f, categories=columns[f.name].listed) for f in features]
        other = _with_features(domain, arranged(features, one_hot))
        places = tuple(place[one] for one in _inputs(other.features))
        changes = [c for c in zip(choices, chosen, taken, strict=True) if c[1] != c[2]]
        stated = " and ".join(f'{key} = "{value}"' for key, value, _ in changes)
        kept = " and ".join(f'{key} = "{value}"' for key, _, value in changes)
        reading = Reading(
            taken=_clause(domain, other),
            other=_clause(other, domain),
            advice=(
                f"If the model takes them that way, write {stated} at the top of the features "
                f"file. If it does not, write {kept}."
            ),
            inputs=partial(_rearranged, domain, other, list(places)),
            domain=other,
            # A file that lists every feature may mean their order, or may not.
            as_likely=[change[:2] for change in changes] == [("order", "table")],
        )
        readings.setdefault(places, reading)
    return tuple(readings.values())[1:]


def _with_features(domain: TableDomain, features: tuple[Feature, ...]) -> TableDomain:
    """The same table, with its features or their categories in another order."""
    before = {feature.name: feature.categories for feature in domain.features}
    categories = {
        f.name: domain.form.categories[f.name].take(list(map(before[f.name].index, f.categories)))
        for f in features
        if f.categories
    }
    form = replace(domain.form, originals=None, categories=categories)
    return TableDomain(features=features, drop_first=domain.drop_first, form=form)


def _inputs(features: Sequence[Feature]) -> list[tuple[str, object]]:
    return [(f.name, category) for f in features for category in f.categories or [None]]


def _rearranged(domain: TableDomain, other: TableDomain, places: list[int], x: Tensor) -> Tensor:
    return other.given(domain.completed(x)[:, places])


def _clause(domain: TableDomain, other: TableDomain) -> str:
    """From just before the first input in which the two differ, if they are too many to name."""
    names, others = domain.columns, other.columns
    same = next((at for at, name in enumerate(names) if name != others[at]), 0)
    start = max(0, min(same - 1, len(names) - _NAMED))
    skipped = "…, " if start else ""
    return f"its inputs are in the order {skipped}{first_few(names[start:], _NAMED)}"
