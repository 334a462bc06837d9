"""The exact distance to a wrong answer of a linear model within bounds, by scipy's solvers."""

import itertools

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, linprog, milp, minimize


def exact_distances(model, x, y, norm, bounds=((0, 1),), target=None):
    """For inputs [N, channels, side, side] and a model that ends in its one linear layer."""
    weight, bias = (part.detach().double().numpy() for part in model[-1].parameters())
    low, high = (
        np.broadcast_to(np.reshape(side, (-1, 1, 1)), x.shape[1:]).ravel()
        for side in zip(*bounds, strict=True)
    )
    distances = []
    for at, true in zip(x.flatten(1).double().numpy(), y.tolist(), strict=True):
        scores, found = weight @ at + bias, []
        for goal in set(range(len(bias))) - {true} if target is None else [target]:
            rivals = [true] if target is None else [k for k in range(len(bias)) if k != goal]
            rows, gaps = weight[goal] - weight[rivals], scores[rivals] - scores[goal]
            found.append(_SOLVERS[norm](rows, gaps, low - at, high - at, x.shape[1:]))
        distances.append(min(found))
    return np.array(distances)


def _value(solution):
    return solution.fun if solution.success else np.inf


def _linf(rows, gaps, low, high, _shape):
    size = len(low)
    sides = np.c_[np.r_[np.eye(size), -np.eye(size)], -np.ones(2 * size)]
    table, limits = np.r_[np.c_[-rows, 0 * gaps], sides], np.r_[-gaps, np.zeros(2 * size)]
    return _value(
        linprog([0] * size + [1], table, limits, bounds=[*zip(low, high, strict=True), (0, None)])
    )


def _l1(rows, gaps, low, high, _shape):
    bounds = [(0, most) for most in np.r_[high, -low]]
    return _value(linprog(np.ones(len(bounds)), np.c_[-rows, rows], -gaps, bounds=bounds))


def _l2(rows, gaps, low, high, _shape):
    """By its dual, in which each row has a multiplier."""
    rows, gaps = (part / np.abs(rows).max() for part in (rows, gaps))

    def dual(multipliers):
        delta = (multipliers @ rows).clip(low, high)
        missing = gaps - rows @ delta
        return -delta @ delta / 2 - multipliers @ missing, -missing

    best = minimize(dual, 0 * gaps, jac=True, bounds=[(0, None)] * len(gaps), tol=1e-14)
    return np.sqrt(-2 * best.fun)


def _l0(rows, gaps, low, high, shape):
    pixels = shape[1] * shape[2]
    if len(rows) == 1:
        gains = np.maximum(rows * low, rows * high).reshape(-1, pixels).sum(0)
        enough = np.sort(gains)[::-1].cumsum() >= gaps[0]
        return 1 + enough.argmax() if enough.any() else np.inf
    owner, eye = np.tile(np.eye(pixels), (shape[0], 1)), np.eye(len(low))
    constraints = [
        LinearConstraint(np.c_[rows, np.zeros((len(rows), pixels))], gaps),
        LinearConstraint(np.c_[eye, -high[:, None] * owner], ub=0),
        LinearConstraint(np.c_[eye, -low[:, None] * owner], lb=0),
    ]
    counted = np.r_[0 * low, np.ones(pixels)]
    bounds = Bounds(np.r_[low, np.zeros(pixels)], np.r_[high, np.ones(pixels)])
    return np.round(
        _value(milp(counted, constraints=constraints, integrality=counted, bounds=bounds))
    )


def _patch(rows, gaps, low, high, shape):
    for side in range(1, shape[1] + 1):
        for top, left in itertools.product(range(shape[1] - side + 1), repeat=2):
            inside = np.zeros(shape, bool)
            inside[:, top : top + side, left : left + side] = True
            box = low * inside.ravel(), high * inside.ravel()
            each = np.maximum(rows * box[0], rows * box[1]).sum(1) >= gaps
            if each.all() and (len(rows) == 1 or _l1(rows, gaps, *box, shape) < np.inf):
                return side
    return np.inf


_SOLVERS = {"linf": _linf, "l1": _l1, "l2": _l2, "l0": _l0, "patch": _patch}
