"""Brute force for models made of trees: every cell of the grid of thresholds is tried."""

from itertools import product

import numpy as np


def exact_distances(predict, thresholds, x, y, order):
    """Within [0, 1], for a model that is constant between the `thresholds` of each feature."""
    edges = [np.unique([0, *own[(own > 0) & (own < 1)], 1]) for own in thresholds]
    cells = np.array(list(product(*(range(len(own) - 1) for own in edges))))
    low, high = (np.stack([e[cells[:, at] + up] for at, e in enumerate(edges)], 1) for up in (0, 1))
    answers = predict((low + high) / 2)
    distances = []
    for point, label in zip(x, y, strict=True):
        wrong = answers != label
        gaps = point.clip(low[wrong], high[wrong]) - point
        distances.append(np.linalg.norm(gaps, order, axis=1).min(initial=np.inf))
    return np.array(distances)


def thresholds_of(members, features):
    trees = [member.tree_ for member in np.ravel(np.array(list(members), object))]
    return [np.concatenate([t.threshold[t.feature == at] for t in trees]) for at in range(features)]
