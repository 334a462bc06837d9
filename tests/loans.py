"""A small table with a feature of each kind, and exact answers for linear models on it."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import torch

REGIONS = ["east", "north", "south"]
FEATURES = {
    "label": "granted",
    "relations": ["open <= total", "loans > 1 -> income >= 1000", "region == south -> owner"],
    "features": {
        "age": {"bounds": [20, 70], "may": "stay"},
        "loans": {"kind": "integer", "bounds": [0, 4]},
        "income": {"bounds": [0, 3000], "may": "rise"},
        "open": {"bounds": [0, 50]},
        "total": {"bounds": [0, 80]},
        "owner": {"kind": "integer", "bounds": [0, 1]},
        "region": {"categories": REGIONS},
    },
}
NAMES = list(FEATURES["features"])
SPANS = np.array([50, 4, 3000, 50, 80, 1, 1, 1, 1.0])
# The model wants `open` up and `total` down, and more loans, so that every relation binds.
WEIGHTS = np.array([3.0, 1.6, -0.7, 1.0, -0.8, -0.9, 0.0, 0.5, 1.7]) / SPANS
BIAS = -3.9


def possible(rows, start=None):
    fine = (rows.open <= rows.total) & ((rows.loans <= 1) | (rows.income >= 1000))
    fine &= (rows.region != "south") | (rows.owner == 1)
    fine &= rows.loans.isin(range(5)) & rows.owner.isin([0, 1]) & rows.region.isin(REGIONS)
    fine &= rows.open.between(0, 50) & rows.total.between(0, 80) & rows.income.between(0, 3000)
    if start is not None:
        fine &= (rows.age == start.age.to_numpy()) & (rows.income >= start.income.to_numpy())
    return fine


def loans(count, seed=0):
    random, size = np.random.default_rng(seed), 6 * count
    rows = pd.DataFrame(
        {
            "age": random.integers(20, 71, size).astype(float),
            "loans": random.integers(0, 5, size),
            "income": random.uniform(0, 3000, size).round(1),
            "open": random.uniform(0, 50, size).round(1),
            "total": random.uniform(0, 60, size).round(1),
            "owner": random.integers(0, 2, size),
            "region": random.choice(REGIONS, size),
        }
    )
    rows = rows[possible(rows)][:count].reset_index(drop=True)
    return rows.assign(granted=(encoded(rows) @ WEIGHTS + BIAS > 0).astype(int))


def encoded(rows):
    one_hot = rows.region.to_numpy(str)[:, None] == np.array(REGIONS)
    return np.hstack([rows[NAMES[:-1]].to_numpy(float), one_hot])


def linear(weights=WEIGHTS, bias=BIAS):
    model = torch.nn.Linear(len(weights), 1)
    model.load_state_dict({"weight": torch.tensor(weights[None]), "bias": torch.tensor([bias])})
    return model


def exact_distance(row, norm):
    """Every case of the whole features; in each, a small convex program for the real ones."""
    order = {"l0": 0, "l1": 1, "l2": 2, "linf": np.inf}[norm]
    x = encoded(pd.DataFrame([row]))[0]
    side, best = (-1 if row.granted else 1), np.inf
    slope = side * WEIGHTS * SPANS
    cases = [
        (np.array([(count - x[1]) / 4, owner - x[5], region != row.region]), count, owner, region)
        for count, owner, region in product(range(5), (0, 1), REGIONS)
        if region != "south" or owner
    ]
    for whole, count, owner, region in sorted(cases, key=lambda c: np.linalg.norm(c[0], order)):
        if np.linalg.norm(whole, order) >= best:
            break
        moved = np.array([x[0], count, *x[2:5], owner, *(np.array(REGIONS) == region)])
        low = np.array([max(0, (count > 1) * 1000 - x[2]), -x[3], -x[4]]) / SPANS[2:5]
        high = 1 - x[2:5] / SPANS[2:5]
        planes = np.vstack([-slope[2:5], [0, 50 / 80, -1], np.eye(3), -np.eye(3)])
        limits = np.array([side * (moved @ WEIGHTS + BIAS), (x[4] - x[3]) / 80, *high, *-low])
        real = _least(planes, limits, order)
        if real is not None:
            best = min(best, np.linalg.norm([*whole, *real], order))
    return best


def _least(planes, limits, order):
    """The shortest d with planes · d ≤ limits, by trying every set of three or fewer equalities."""
    pairs = [np.eye(3)[a] + s * np.eye(3)[b] for a, b in combinations(range(3), 2) for s in (1, -1)]
    creases = np.reshape({2: [], np.inf: pairs}.get(order, np.eye(3)), (-1, 3))
    rows = np.vstack([planes, creases, np.zeros((3 * (order == 2), 3))])
    sides = np.append(limits, np.zeros(len(rows) - len(limits)))
    picks = np.array(list(combinations(range(len(rows)), 3)))
    if order == 2:
        points = (np.linalg.pinv(rows[picks]) @ sides[picks][..., None])[..., 0]
    else:
        picks = picks[abs(np.linalg.det(rows[picks])) > 1e-9]
        points = np.linalg.solve(rows[picks], sides[picks][..., None])[..., 0]
    points = points[(points @ planes.T <= limits + 1e-9).all(1)].round(10)
    return min(points, key=lambda point: np.linalg.norm(point, order), default=None)
