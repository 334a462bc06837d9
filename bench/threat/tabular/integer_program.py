"""A table's features, ε and relations as parts of a mixed-integer linear program."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ...data.tabular.domain import TableDomain
from ..mixed_integer import Program

_TANGENTS = 0.85 ** np.arange(30)
"""Where a square is touched from below, as shares of ε. In between it is off by under 0.7%."""
_GAP = 2e-3
_MOST_NODES = 500
_FINE = 5000
"""A whole number of more steps is solved as a real one, and then rounded."""


class Way(NamedTuple):
    """A variable that changes a feature: up, down, or to one category."""

    variable: int
    step: float
    """By how much 1 of it changes the feature's value."""
    size: float
    """The same as a share of its range."""


Ways = list[list[Way]]
"""For each feature."""


def shortest_gaining(
    domain: TableDomain,
    order: float | None,
    start: np.ndarray,
    slope: np.ndarray,
    gain: float,
    radius: float,
) -> np.ndarray | None:
    """The values nearest to `start` whose inputs gain `gain` along `slope` [width], if any.

    A norm of unknown `order` is taken for L1.
    """
    if not (gain > 0 and radius > 0 and np.isfinite(slope).all()):
        return None
    order, program = 1 if order is None else order, Program()
    related, ways, gains = domain.relations.involved.any(0).tolist(), Ways(), []
    for at, (feature, first) in enumerate(zip(domain.features, domain.first.tolist(), strict=True)):
        own, now = slope[first : first + feature.width], int(start[at])
        useful = float(own.argmax() - now if feature.categories else np.sign(own[0]))
        reach = farthest_share(order, radius)
        ways.append(add_ways(program, domain, at, start, reach, None if related[at] else useful))
        for way in ways[-1]:
            worth = own[now + int(way.step)] - own[now] if feature.categories else way.step * own[0]
            gains.append((way.variable, worth))
    if program.highest(gains) < gain:
        return None
    program.at_most(((at, -weight / gain) for at, weight in gains), -1)
    return _nearest(program, domain, order, start, ways, radius)


def nearest_between(
    domain: TableDomain,
    order: float,
    start: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    radius: float,
) -> np.ndarray | None:
    """The values nearest to `start` from `low` to `high` that keep to the relations, if any."""
    program, reach = Program(), farthest_share(order, radius)
    ways = [add_ways(program, domain, at, start, reach) for at in range(len(start))]
    for its, now, lowest, highest, span in zip(
        ways, start, low, high, domain.spans.tolist(), strict=True
    ):
        cells = [(0, [way.variable], way.step / span) for way in its]
        program.rows(1, *cells, low=(lowest - now) / span, high=(highest - now) / span)
    found = _nearest(program, domain, order, start, ways, radius)
    return None if found is None else found.clip(low, high)


def farthest_share(order: float, radius: float) -> float:
    """The most of its range by which one feature can change."""
    return min(1.0, radius * (1 + 2e-6)) if order else 1.0


def add_ways(
    program: Program,
    domain: TableDomain,
    at: int,
    start: np.ndarray,
    reach: float,
    only: float | None = None,
) -> list[Way]:
    """For the feature `at`, by up to the share `reach`. `only` picks one by its sign or step."""
    feature, now, ways = domain.features[at], start[at], []
    if feature.moves and feature.categories and reach >= 1:
        steps = np.arange(feature.width) - now if only is None else [only]
        ways = [Way(program.variable(0, 1, True), step, 1) for step in steps if step]
        program.at_most(((way.variable, 1) for way in ways), 1)
    elif feature.moves and not feature.categories and now > feature.floor:
        whole = feature.kind == "integer" and feature.span * reach <= _FINE
        unit = 1 if whole else feature.span * reach
        bounds = np.array(feature.bounds, np.float32).tolist()  # as the data meets them
        for side, bound, barred in zip((-1, 1), bounds, ("rise", "fall"), strict=True):
            room = min(max(0, side * (bound - now)), feature.span * reach) / unit
            if feature.may != barred and only in (None, side):
                variable = program.variable(0, math.floor(room) if whole else room, whole)
                ways.append(Way(variable, side * unit, unit / feature.span))
    return ways


def add_cost(
    program: Program,
    ways: Iterable[Way],
    order: float,
    reach: float,
    cost: int,
    tangents: np.ndarray = _TANGENTS,
) -> None:
    """Keeps the variable `cost` at or above a feature's change over `reach`, to that power.

    A power above 1 is exact only at the `tangents`, and too low between them.
    """
    power = order if 1 < order < math.inf else 1
    points = tangents if power > 1 else np.ones(1)
    rows, steep = np.arange(len(points)), power * points ** (power - 1)
    cells = [(rows, way.variable, steep * way.size / reach) for way in ways]
    program.rows(len(rows), (rows, cost, -1), *cells, high=(power - 1) * points**power)


def add_relations(
    program: Program, domain: TableDomain, start: np.ndarray, ways: Ways, limits: np.ndarray
) -> None:
    """`limits` [inequalities] are what the weighted values must stay at or below."""
    relations = domain.relations
    weights, spans = relations.weights.numpy(), domain.spans.numpy()
    slack = limits - weights @ start
    # An input that meets an inequality only within rounding may stay as it is.
    holds = ~relations.failing(domain.spans.new_tensor(start)).numpy()
    slack = np.where(holds, slack.clip(0), slack)
    slack[relations.undecided(domain.spans.new_tensor(start)).numpy()] = np.inf
    for clause in map(set, relations.clauses.tolist()):
        options = []
        for one in clause:
            scale = abs(weights[one] * spans).max()
            pairs = zip(weights[one] / scale, ways, strict=True)
            terms = [(way.variable, w * way.step) for w, its in pairs if w for way in its]
            if not (terms or holds[one]):  # nothing can change that, however near it is
                continue
            options.append((terms, slack[one] / scale, program.highest(terms) - slack[one] / scale))
        if any(worst <= 0 for *_, worst in options):
            continue
        chosen = program.variables(len(options), len(options) == 1, 1, len(options) > 1)
        program.at_most(((at, -1) for at in chosen), -1)
        for at, (terms, limit, worst) in zip(chosen, options, strict=True):
            program.at_most([*terms, (at, worst)], limit + worst)


def _nearest(
    program: Program,
    domain: TableDomain,
    order: float,
    start: np.ndarray,
    ways: Ways,
    radius: float,
) -> np.ndarray | None:
    reach = farthest_share(order, radius)
    costs = [program.variable(0, 1, cost=1)] if order == math.inf else []
    for its in filter(None, ways):
        if order != math.inf:
            costs.append(program.variable(0, 1, order == 0, cost=1))
        add_cost(program, its, order, reach, costs[-1])
    if order != math.inf:
        program.at_most(((at, 1) for at in costs), (radius * (1 + 2e-6) / reach) ** (order or 1))
    add_relations(program, domain, start, ways, domain.relations.limits.numpy())
    if (found := program.solve(_MOST_NODES, _GAP).values) is None:
        return None
    moved = np.array([sum(found[way.variable] * way.step for way in its) for its in ways], float)
    moved[abs(moved) < 1e-7 * reach * domain.spans.numpy()] = 0
    outwards = np.sign(moved) * np.ceil(abs(moved) - 1e-3)
    return start + np.where(domain.is_whole.numpy(), outwards, moved)
