"""The quick answer to whether a model can be certified, against the certifier's own."""

import pytest
import torch
from torch import nn

import bench
from bench_plugins.certifiers.crown.screening import takes


class Around(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.first, self.step, self.last = nn.Conv2d(1, 2, 3), step, nn.Linear(8, 2)

    def forward(self, x):
        return self.last(self.step(self.first((x - 0.5) / 0.3)).view(x.shape[0], -1))


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (nn.Sequential(nn.BatchNorm2d(2), nn.ReLU(True), nn.MaxPool2d(1), nn.Dropout()), True),
        (lambda x: x + 2 * x.relu()[:, :1], True),
        (nn.GELU(), True),
        (nn.PReLU(), True),
        (nn.Mish(), False),
        (lambda x: x * x, False),
        (lambda x: x if x.sum() > 0 else -x, False),
    ],
)
def test_it_agrees_with_the_certifier(step, expected):
    torch.manual_seed(0)
    model, x = Around(step).eval(), torch.rand(2, 1, 4, 4)
    assert takes(model, x[:1]) == expected
    result = bench.evaluate(
        model, x, model(x).argmax(1), attack="mka", eps=1e-4, budget="quick", certify=True
    )
    assert result.summary.query("attack == 'certified'")["accuracy"].notna().all() == expected


def test_a_network_with_few_weights_but_many_neurons_is_too_large():
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.Flatten()]
    assert takes(nn.Sequential(*layers), torch.rand(1, 3, 12, 12))
    assert not takes(nn.Sequential(*layers), torch.rand(1, 3, 96, 96))
