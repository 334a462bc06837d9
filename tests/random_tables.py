"""Small random tables, with every row of a grid, and networks on them."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import torch
from claims import Lambda, claim_of, frozen, labels_of
from torch import nn

import bench
from bench.data.tabular.feature import Feature
from bench.data.tabular.relation_reader import read_relation

STEPS = 12
"""Of a real feature's grid."""
RELATIONS = [
    "job == b -> flag",
    "job != a or town == y",
    "count < 2 or small > 0.005",
    "count + 2 * flag <= 4",
    "large <= 400000 * count",
    "100000000 * small < large or town == x",
    "count == 3 * flag or count == 1",
    "large == 0 or small == 0",
    "large == 100000000 * small or job != c",
]


def random_table(seed, real=True):
    random = np.random.default_rng(seed)

    def may():
        return str(random.choice(["change", "rise", "fall", "stay"], p=[0.6, 0.15, 0.15, 0.1]))

    features = [
        Feature("job", "category", (0, 3), categories=("a", "b", "c", "d")),
        Feature("count", "integer", (-1, 5), may(), missing=bool(random.integers(2))),
        Feature("flag", "integer", (0, 1), may()),
        Feature("town", "category", (0, 2), categories=("x", "y", "z")),
        Feature("large", "real", (0, 1.2e6), may() if real else "stay"),
        Feature("small", "real", (0, 0.012), may() if real else "stay", missing=seed % 3 == 0),
    ]
    features = tuple(features[at] for at in random.permutation(len(features)))
    texts = random.choice(RELATIONS, random.integers(4), replace=False)
    stated = tuple(read_relation(str(text), features) for text in texts)
    return bench.TableDomain(features=features, stated=stated, drop_first=seed % 2 == 1)


def every_row(domain):
    """As a module's inputs."""
    axes = []
    for feature in domain.features:
        low, high = feature.bounds
        values = np.linspace(low, high, 1 + (STEPS if feature.kind == "real" else high - low))
        axes.append([*values, *([feature.gap] if feature.missing else [])])
    x = domain.inputs(torch.tensor(list(product(*axes))))
    return x[domain.admits(x, x)]


def network_on(x, seed, hidden=(10, 8), classes=3):
    """Each class wins on some of the rows `x`."""
    mean, spread = x.mean(0), x.std(0).clamp_min(1e-3)
    with bench.seeded(seed):
        sizes = [x.shape[1], *hidden, classes]
        layers = [m for n, k in pairwise(sizes) for m in (nn.Linear(n, k), nn.ReLU())]
        body = frozen(nn.Sequential(*layers[:-1]))
    model = Lambda(lambda x, body: body((x - mean) / spread), body)
    scores = model(x)
    body[-1].weight.mul_(2 / scores.std(0)[:, None])
    body[-1].bias.sub_(scores.mean(0)).mul_(2 / scores.std(0))
    body[-1].bias[0] += 2  # so that some samples are far from any evasion
    return model


def table_claim(model, x, y, domain, norm, eps, labels=None, **more):
    claim = claim_of(model, x, y, labels or labels_of(y.shape[1]), **more)
    return replace(claim, ball=bench.TableBall.around(bench.Ball.of(norm, 1), domain).within(eps))


def nearest_of(evasions, x, domain, norm):
    """[B]: each sample's distance to those inputs, by the judge's own rules."""
    ball, found = bench.TableBall.around(bench.Ball.of(norm, 1), domain), []
    for one in x.split(1):
        allowed = evasions[domain.admits(evasions, one.expand_as(evasions))]
        lengths = ball.length(ball.origin_of(allowed) - ball.origin_of(one))
        found.append(float(lengths.min()) if len(allowed) else np.inf)
    return torch.tensor(found)
