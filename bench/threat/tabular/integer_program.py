"""The nearest tabular input on the other side of a plane, as a mixed-integer linear program."""

import math
from collections.abc import Iterable

import numpy as np

from ...data.tabular.domain import TableDomain

_TANGENTS = 0.85 ** np.arange(30)
"""Where a square is touched from below, as shares of ε. In between it is off by under 0.7%."""
_GAP = 2e-3
_MOST_NODES = 500
_FINE = 5000
"""A whole number of more steps is solved as a real one, and then rounded."""

Terms = Iterable[tuple[int, float]]


class _Program:
    def __init__(self) -> None:
        self._variables: list[tuple[float, float, bool, float]] = []
        self._rows: list[tuple[list[tuple[int, float]], float]] = []

    def variable(self, low: float, high: float, whole: bool = False, cost: float = 0) -> int:
        self._variables.append((low, high, whole, cost))
        return len(self._variables) - 1

    def at_most(self, terms: Terms, limit: float) -> None:
        self._rows.append((list(terms), limit))

    def highest(self, terms: Terms) -> float:
        return sum(weight * self._variables[at][int(weight > 0)] for at, weight in terms)

    def solved(self) -> np.ndarray | None:
        from scipy.optimize import milp
        from scipy.sparse import csc_matrix

        low, high, whole, cost = np.array(self._variables).T
        cells = [(w, row, at) for row, (terms, _) in enumerate(self._rows) for at, w in terms]
        weights, *places = zip(*cells, strict=True)
        matrix = csc_matrix((weights, places), (len(self._rows), len(cost)))
        constraints = matrix, -np.inf, [limit for _, limit in self._rows]
        options = {"mip_rel_gap": _GAP, "node_limit": _MOST_NODES}
        return milp(
            cost, integrality=whole, bounds=(low, high), constraints=constraints, options=options
        ).x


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
    order, program = 1 if order is None else order, _Program()
    reach = min(1.0, radius * (1 + 2e-6)) if order else 1.0
    changes, sizes, gains = _variables(program, domain, start, slope, reach)
    if program.highest(gains) < gain:
        return None
    program.at_most(((at, -weight / gain) for at, weight in gains), -1)
    _add_length(program, sizes, order, reach, radius)
    _add_relations(program, domain, start, changes)
    if (found := program.solved()) is None:
        return None
    moved = np.array([sum(found[at] * weight for at, weight in terms) for terms in changes])
    spans = domain.spans.numpy()
    moved[abs(moved) < 1e-7 * reach * spans] = 0
    outwards = np.sign(moved) * np.ceil(abs(moved) - 1e-3)
    return start + np.where(domain.is_whole.numpy(), outwards, moved)


def _variables(
    program: _Program, domain: TableDomain, start: np.ndarray, slope: np.ndarray, reach: float
) -> tuple[list[list], list[list], list]:
    """As terms: each feature's change in its own units, its size in shares, and the gain."""
    changes, sizes, gains = [], [], []
    related = domain.relations.involved.any(0).tolist()
    for at, (feature, first) in enumerate(zip(domain.features, domain.first.tolist(), strict=True)):
        now = start[at]
        # Each a variable, and what 1 of it changes, measures and gains.
        ways: list[tuple[int, float, float, float]] = []
        if feature.moves and feature.categories and reach >= 1:
            worth = slope[first : first + feature.width] - slope[first + int(now)]
            for code in {*(range(feature.width) if related[at] else [worth.argmax()])} - {now}:
                ways.append((program.variable(0, 1, True), code - now, 1, worth[code]))
            program.at_most(((way[0], 1) for way in ways), 1)
        elif feature.moves and not feature.categories and now > feature.floor:
            whole = feature.kind == "integer" and feature.span * reach <= _FINE
            unit = 1 if whole else feature.span * reach
            for side, bound, barred in zip((-1, 1), feature.bounds, ("rise", "fall"), strict=True):
                room = min(max(0, side * (bound - now)), feature.span * reach) / unit
                if feature.may != barred and (related[at] or side * slope[first] > 0):
                    variable = program.variable(0, math.floor(room) if whole else room, whole)
                    step = side * unit
                    ways.append((variable, step, unit / feature.span, step * slope[first]))
        changes.append([(way[0], way[1]) for way in ways])
        sizes.append([(way[0], way[2]) for way in ways])
        gains += [(way[0], way[3]) for way in ways]
    return changes, sizes, gains


def _add_length(
    program: _Program, sizes: list[list], order: float, reach: float, radius: float
) -> None:
    costs = [program.variable(0, 1, cost=1)] if order == math.inf else []
    for size in filter(None, sizes):
        size = [(at, weight / reach) for at, weight in size]
        if order != math.inf:
            costs.append(program.variable(0, 1, order == 0, cost=1))
        power = order if 1 < order < math.inf else 1
        for point in _TANGENTS if power > 1 else [1.0]:
            steep = power * point ** (power - 1)
            terms = [(costs[-1], -1.0), *((at, steep * weight) for at, weight in size)]
            program.at_most(terms, (power - 1) * point**power)
    if order != math.inf:
        program.at_most(((at, 1) for at in costs), (radius * (1 + 2e-6) / reach) ** (order or 1))


def _add_relations(
    program: _Program, domain: TableDomain, start: np.ndarray, changes: list[list]
) -> None:
    relations = domain.relations
    weights, spans = relations.weights.numpy(), domain.spans.numpy()
    slack = relations.limits.numpy() - weights @ start
    # An input that meets an inequality only within rounding may stay as it is.
    holds = ~relations.failing(domain.spans.new_tensor(start)).numpy()
    slack = np.where(holds, slack.clip(0), slack)
    slack[relations.undecided(domain.spans.new_tensor(start)).numpy()] = np.inf
    for clause in map(set, relations.clauses.tolist()):
        ways = []
        for one in clause:
            scale = abs(weights[one] * spans).max()
            pairs = zip(weights[one] / scale, changes, strict=True)
            terms = [(at, w * step) for w, change in pairs if w for at, step in change]
            ways.append((terms, slack[one] / scale, program.highest(terms) - slack[one] / scale))
        if any(worst <= 0 for *_, worst in ways):
            continue
        chosen = [program.variable(len(ways) == 1, 1, len(ways) > 1) for _ in ways]
        program.at_most(((at, -1) for at in chosen), -1)
        for at, (terms, limit, worst) in zip(chosen, ways, strict=True):
            program.at_most([*terms, (at, worst)], limit + worst)
