"""Claims for certifiers, small random networks of all kinds of layer, and a grid as truth."""

import functools

import torch
from torch import nn
from torch.nn import functional

import bench
from bench.search.problem import Budget
from bench_plugins.certifiers import CROWN, CrownParams


def labels_of(count, main=None, exclusive=True):
    return bench.Criterion(tuple("abcdefghij"[:count]), main or tuple(range(count)), exclusive)


def claim_of(
    model,
    x,
    y,
    labels,
    norm="linf",
    eps=0.05,
    margin=None,
    branches=3000,
    bounds=((0, 1),),
    levels=None,
    **params,
):
    return bench.Claim(
        x=x,
        y=y,
        labels=labels,
        ball=bench.Ball.of(norm, eps, bench.Domain(bounds, levels)),
        model=model,
        margin=margin,
        budget=Budget(steps=1, restarts=1, targets=1, queries=1, branches=branches),
        params=CrownParams(**params),
    )


class Lambda(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def residual(*layers):
    return Lambda(lambda x, inner: (inner(x) + x).relu_(), nn.Sequential(*layers))


def image():
    """From two inputs, so that a grid can cover them."""
    return [nn.Linear(2, 50), nn.Unflatten(1, (2, 5, 5))]


BODIES = {
    "dense": lambda: [nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 12), nn.ReLU(), nn.Dropout()],
    "leaky": lambda: [
        Lambda(lambda x: (x - torch.tensor([0.4, 0.6])) / torch.tensor([0.5, -0.3])),
        nn.Linear(2, 10), nn.BatchNorm1d(10), nn.LeakyReLU(0.2), nn.Linear(10, 8),
        nn.LeakyReLU(-0.5, inplace=True), nn.Linear(8, 8), nn.LeakyReLU(1.7),
    ],
    "convolutional": lambda: [
        *image(), nn.Conv2d(2, 4, 3, padding="same", groups=2), nn.BatchNorm2d(4), nn.ReLU(),
        nn.AvgPool2d(2, 1), nn.Conv2d(4, 3, 3, 2, 1), nn.ReLU(),
    ],
    "max-pooled": lambda: [*image(), nn.Conv2d(2, 2, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)],
    "residual": lambda: [
        *image(), nn.Conv2d(2, 2, 3), residual(nn.Conv2d(2, 2, 3, padding=1), nn.ReLU()),
        residual(nn.BatchNorm2d(2)), nn.AdaptiveAvgPool2d(2),
    ],
    "branched": lambda: [
        Lambda(
            lambda x, a, b: torch.cat([a(x).abs(), functional.relu6(9 * b(x)) / 5, 1 - x], 1),
            nn.Linear(2, 5), nn.Linear(2, 5),
        )
    ],
}  # fmt: skip


def frozen(model):
    for layer in model.modules():
        if hasattr(layer, "running_var"):
            layer.running_var.uniform_(0.5, 2)
            layer.running_mean.normal_(0, 0.3)
            layer.weight.data.normal_()
    return model.eval().requires_grad_(False)


def random_network(body, outputs, seed, inputs=2, spread=3.0):
    """Its scores have the mean 0 and that spread over [0, 1], so that every label occurs."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        features = frozen(nn.Sequential(*body(), nn.Flatten()))
        x = torch.rand(500, inputs)
        last = frozen(nn.Linear(features(x).shape[1], outputs))
    scores = last(features(x))
    factor = spread / scores.std(0)
    last.weight.mul_(factor[:, None])
    last.bias.sub_(scores.mean(0)).mul_(factor)
    return bench.Classifier(nn.Sequential(features, last)).eval()


GRID = torch.cartesian_prod(*[torch.linspace(0, 1, 161)] * 2)
EPS = 0.12


def evades(model, margin, labels, x, y):
    scores = model(x)
    wrong = labels.wrongness(scores, y.expand(len(x), -1)) >= 0
    return wrong if margin is None else wrong & (margin(scores) <= 0)


def answers(scores, labels):
    if not labels.exclusive:
        return (scores > 0).long()
    best = torch.tensor(labels.main)[labels.of_main(scores).argmax(1)]
    return nn.functional.one_hot(best, scores.shape[1])


def hold_against_the_grid(model, labels, norm, margin=None, unknown=()):
    """Each ball either just reaches the grid's nearest evasion, or stops well short of it."""
    x = GRID[torch.randperm(len(GRID), generator=torch.Generator().manual_seed(0))[:40]]
    y = answers(model(x), labels)
    y[:, list(unknown)] = -1
    bad = functools.cache(lambda row: GRID[evades(model, margin, labels, GRID, torch.tensor(row))])
    ball, held = bench.Ball.of(norm, 1.0), 0
    for one, truth in zip(x.split(1), y.split(1), strict=True):
        distances = ball.length(bad(tuple(truth[0].tolist())) - one)
        nearest = float(distances.min()) if len(distances) else 0
        if nearest < EPS or held == 2:
            continue
        held += 1
        reaching = claim_of(model, one, truth, labels, norm, nearest, margin, branches=300)
        found = CROWN.run(reaching)
        assert not found.certified
        assert reaching.ball.contains(found.proposals, one)
        short = claim_of(model, one, truth, labels, norm, nearest - 0.03, margin)
        assert CROWN.run(short).certified
    assert held
