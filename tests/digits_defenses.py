"""Defences fitted to a small network on scikit-learn's digits."""

from functools import cache
from uuid import uuid4

import torch
from sklearn.datasets import load_digits
from torch import nn

import bench
from bench.model.call_convention import as_classifier

_DIGITS = load_digits()
_ORDER = torch.randperm(len(_DIGITS.data), generator=torch.Generator().manual_seed(0))
X = torch.tensor(_DIGITS.images / 16, dtype=torch.float32)[_ORDER, None]
CLASSES = torch.tensor(_DIGITS.target)[_ORDER]
SAMPLES = bench.Split(X, nn.functional.one_hot(CLASSES))
TRAIN, VAL, TEST = SAMPLES[:400], SAMPLES[400:600], SAMPLES[600:800]


@cache
def trained_network():
    with bench.seeded(0):
        hidden = [nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 32), nn.ReLU()]
        network = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, 10))
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(TRAIN.inputs()), CLASSES[TRAIN.index]).backward()
        optimiser.step()
    return network.eval().requires_grad_(False)


def setup_of(defense, network=None, exclusive=True, params=None, **changes):
    fields = {"train": TRAIN, "val": VAL, "reject_rate": 0.1, "ball": bench.Ball.of("l2", 8.0)}
    fields |= {"domain": bench.Domain(channels="first"), "cache_key": uuid4().hex} | changes
    count = fields["val"].y.shape[1]
    labels = bench.Labels(tuple(map(str, range(count))), tuple(range(count)), exclusive)
    network = trained_network() if network is None else network
    return bench.DefenseSetup(
        classifier=as_classifier(network, labels, fields["val"][:4].inputs(), "cpu"),
        labels=labels,
        knowledge=None,
        params=defense.params(**params or {}),
        seed=0,
        device=torch.device("cpu"),
        batch_size=256,
        **fields,
    )


def fitted(defense, *args, **kwargs):
    return defense.fit(setup_of(defense, *args, **kwargs)).eval().requires_grad_(False)


def evaluate(defense, network=None, samples=20, **settings):
    """A run whose defences are fitted on the same data as by `fitted`."""
    data = {"x_train": TRAIN.inputs(), "y_train": CLASSES[TRAIN.index]}
    data |= {"x_val": VAL.inputs(), "y_val": CLASSES[VAL.index]}
    usual = {"attack": "worst-case", "threat": "white-box", "device": "cpu"}
    x, y = TEST[:samples].inputs(), CLASSES[TEST.index[:samples]]
    network = trained_network() if network is None else network
    return bench.evaluate(network, x, y, defense=defense, **data, **usual | settings)
