import pytest
import timm
import torch
from torch import nn

from bench.views.fast_copy import optimise_for_search


def gradient(module, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(module(x).square().sum(), x)[0]


def test_a_resnet_keeps_every_shortcut():
    torch.manual_seed(0)
    network = timm.create_model("resnet26", zero_init_last=False).eval().requires_grad_(False)
    fast = optimise_for_search(network, torch.rand(2, 3, 64, 64), differentiable=True)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules())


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
    fast = optimise_for_search(network, x[:2], differentiable=True)
    assert isinstance(fast.norm, nn.Identity) == folded
    assert isinstance(network.norm, nn.BatchNorm2d)
    assert torch.allclose(fast(x), network(x), atol=1e-5)
    assert torch.allclose(gradient(fast, x), gradient(network, x), atol=1e-4)
