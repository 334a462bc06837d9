import itertools

import pytest
import timm
import torch
from torch import nn

from bench.views.convolution import faster
from bench.views.fast_copy import tuned


def gradient(module, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(module(x).square().sum(), x)[0]


def test_the_blockwise_convolution_gives_autograds_gradient_for_any_geometry():
    torch.manual_seed(0)
    geometries = itertools.product([1, 2, 3, 4, 7], [1, 2, 3], [0, 1, 3, (0, 4)], [9, 10, 11])
    checked = 0
    for (kernel, stride, padding, side), channels in itertools.product(geometries, [1, 3]):
        layer = nn.Conv2d(channels, 4, kernel, stride, padding).double()
        if (stand_in := faster(layer)) is not None:
            x = torch.rand(2, channels, side, 12, dtype=torch.double)
            assert torch.allclose(gradient(stand_in, x), gradient(layer, x))
            checked += 1
    assert checked > 100


@pytest.mark.parametrize(
    ("channels", "kernels", "sides"),
    [(3, [2, 3, 4, 7, (3, 5)], [9, 10, 11]), (6, [1], [1, 2, 5]), (6, [1, 2, 3], [1, 2, 3])],
    ids=["thin", "pointwise", "small"],
)
def test_a_stand_in_gives_torchs_outputs_and_gradients_for_any_geometry(channels, kernels, sides):
    torch.manual_seed(0)
    paddings, checked = [0, 1, 3, (0, 4)], 0
    for kernel, stride, padding, side, bias in itertools.product(
        kernels, [1, 2, 3], paddings, sides, [True, False]
    ):
        layer = nn.Conv2d(channels, 4, kernel, stride, padding, bias=bias).requires_grad_(False)
        x = torch.rand(2, channels, side, 12 if side > 8 else 2)
        if min(x.shape[2:]) + 2 * min(layer.padding) >= max(layer.kernel_size):
            # In place, as ResNets have it, which autograd allows on few kinds of output.
            ours, theirs = (nn.Sequential(one, nn.ReLU(True)) for one in (faster(layer), layer))
            torch.testing.assert_close(ours(x), theirs(x))
            torch.testing.assert_close(gradient(ours, x), gradient(theirs, x))
            checked += 1
    assert checked > 50


@pytest.mark.parametrize(("channels", "kernel"), [(3, 3), (6, 1), (6, 3)])
def test_a_stand_in_takes_an_empty_batch(channels, kernel):
    stand_in = faster(nn.Conv2d(channels, 4, kernel, padding=kernel // 2).requires_grad_(False))
    assert gradient(stand_in, torch.rand(0, channels, 2, 2)).shape == (0, channels, 2, 2)


def test_a_resnet_keeps_every_shortcut():
    torch.manual_seed(0)
    network = timm.create_model("resnet26", zero_init_last=False).eval().requires_grad_(False)
    fast = tuned(network, torch.rand(2, 3, 64, 64), differentiable=True)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules())
    assert not isinstance(fast.layer4[1].conv2, nn.Conv2d)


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


def test_layers_are_reordered_only_where_that_changes_nothing():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 8, 4, 2, 1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(48, 3)
    network, x = nn.Sequential(*layers).requires_grad_(False), torch.rand(9, 2, 8, 12)
    fast = tuned(network, x[:2], differentiable=True)
    assert isinstance(fast[1], nn.MaxPool2d) and not isinstance(fast[3], nn.Flatten)
    torch.testing.assert_close(fast(x), network(x))
    torch.testing.assert_close(gradient(fast, x), gradient(network, x))
