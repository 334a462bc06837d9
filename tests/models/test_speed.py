import itertools

import pytest
import torch
from torch import nn

from bench.models.convolution import FrozenConvolution, suits
from bench.models.speed import tuned


def gradient(module, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(module(x).square().sum(), x)[0]


def test_the_folded_product_gives_autograds_gradient_for_any_geometry():
    torch.manual_seed(0)
    geometries = itertools.product([2, 3, 4, 7, (3, 5)], [1, 2, 3], [0, 1, 3, (0, 4)], [9, 10, 11])
    checked = 0
    for kernel, stride, padding, side in geometries:
        layer = nn.Conv2d(3, 4, kernel, stride, padding).double()
        if suits(layer):
            x = torch.rand(2, 3, side, 12, dtype=torch.double)
            assert torch.allclose(gradient(FrozenConvolution(layer), x), gradient(layer, x))
            checked += 1
    assert checked > 100


class Network(nn.Module):
    def __init__(self, skip):
        super().__init__()
        self.skip, self.convolution, self.norm = skip, nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.norm.running_mean.normal_()

    def forward(self, x):
        raw = self.convolution(x)
        # `view` fails on channels-last, and the skip needs the output before the batch norm.
        return (self.norm(raw) + self.skip * raw).view(len(x), -1)[:, :5]


@pytest.mark.parametrize(("skip", "folded"), [(0, True), (1, False)])
def test_a_shortcut_is_taken_only_where_it_changes_nothing(skip, folded):
    torch.manual_seed(0)
    network, x = Network(skip).eval().requires_grad_(False), torch.rand(4, 3, 8, 8)
    fast = tuned(network, x[:2], differentiable=True)
    assert isinstance(fast.norm, nn.Identity) == folded
    assert isinstance(network.norm, nn.BatchNorm2d)
    assert torch.allclose(fast(x), network(x), atol=1e-5)
    assert torch.allclose(gradient(fast, x), gradient(network, x), atol=1e-4)
