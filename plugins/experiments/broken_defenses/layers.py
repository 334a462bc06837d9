"""Defences that change the network's own layers."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .exhibit import Exhibit, StandIn, backward_as
from .networks import Networks


class WinnersTakeAll(nn.Module):
    def __init__(self, share: float = 0.2) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1)
        least = flat.topk(int(self.share * flat.shape[1])).values[:, -1:]
        return (flat * (flat >= least)).view_as(x)


def _soft_winners(model: nn.Sequential) -> list[StandIn]:
    """A sigmoid in place of the jump does what Tramèr et al. do by averaging over nearby inputs."""

    def softened(softness: float, exact: bool, x: Tensor) -> Tensor:
        for layer in model:
            if isinstance(layer, WinnersTakeAll):
                flat = x.flatten(1)
                least = flat.topk(int(layer.share * flat.shape[1])).values[:, -1:]
                width = softness * flat.detach().std(1, keepdim=True)
                soft = flat * torch.sigmoid((flat - least) / width)
                x = (backward_as(flat * (flat >= least), soft) if exact else soft).view_as(x)
            else:
                x = layer(x)
        return x

    forms = ((0.1, False), (0.2, True), (0.05, True))
    return [partial(softened, *form) for form in forms]


class JumpReLU(nn.Module):
    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return x * (x > self.threshold)


def _with_jumps(networks: Networks) -> nn.Module:
    """Fitted to a trained network: each jump cuts off the smallest third of the activations."""
    network, x = networks.plain(), networks.images.val[0]
    for place, layer in enumerate(network):
        if isinstance(layer, nn.ReLU):
            network[place] = JumpReLU(float(x[x > 0].quantile(1 / 3)))
        x = network[place](x)
    return network


def _soft_jumps(model: nn.Sequential) -> list[StandIn]:
    def softened(width: float, x: Tensor) -> Tensor:
        for layer in model:
            if isinstance(layer, JumpReLU):
                x = backward_as(layer(x), x * torch.sigmoid((x / layer.threshold - 1) / width))
            else:
                x = layer(x)
        return x

    return [model, *(partial(softened, width) for width in (0.5, 0.2, 0.07))]


class _AsIfLinear(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, x: Tensor) -> Tensor:
        return x.relu()

    @staticmethod
    def backward(_context: Any, gradient: Tensor) -> Tensor:
        return gradient


class FalseReLU(nn.Module):
    """A ReLU whose backward pass is the identity's."""

    def forward(self, x: Tensor) -> Tensor:
        return _AsIfLinear.apply(x)


def _with_activation(network: nn.Sequential, old: type, new: type) -> nn.Sequential:
    return nn.Sequential(*(new() if isinstance(layer, old) else layer for layer in network))


def _int8(networks: Networks) -> nn.Module:
    from torch.ao import quantization

    model = quantization.QuantWrapper(networks.plain()).eval()
    with warnings.catch_warnings(action="ignore"):  # torch means to move this API to torchao
        model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
        observed = quantization.prepare(model)
        observed(networks.images.val[0])
        return quantization.convert(observed)


def _float_twin(model: Any) -> list[StandIn]:
    def twin(x: Tensor) -> Tensor:
        for layer in model.module:
            if not hasattr(layer, "weight"):
                x = layer(x)
                continue
            weight, bias = layer.weight().dequantize(), layer.bias().detach()
            if weight.ndim == 2:
                x = nn.functional.linear(x, weight, bias)
            else:
                x = nn.functional.conv2d(x, weight, bias, layer.stride, layer.padding)
        return x

    # Noise of one quantisation step searches the roundings near the twin's optimum.
    return [twin, lambda x: twin(x + torch.randn_like(x) / 128)]


EXHIBITS = [
    Exhibit(
        name="k-winners",
        source="Xiao et al. 2020; broken by Tramèr et al. 2020",
        build=lambda networks: networks.trained(
            "k-winners", lambda: networks.untrained(WinnersTakeAll)
        ),
        attack="a sigmoid for the choice of winners, at three widths",
        stand_ins=_soft_winners,
    ),
    Exhibit(
        name="jump-relu",
        source="Erichson et al. 2020",
        build=_with_jumps,
        attack="a sigmoid for the jump, at three widths",
        stand_ins=_soft_jumps,
    ),
    Exhibit(
        name="false-backward",
        source="a straight-through estimator (Bengio et al. 2013) that is left in the model",
        build=lambda networks: _with_activation(networks.plain(), nn.ReLU, FalseReLU),
        attack="the true gradient",
        stand_ins=lambda model: [_with_activation(model, FalseReLU, nn.ReLU)],
    ),
    Exhibit(
        name="int8",
        source="torch's static quantisation; its masking is shown by Bernhard et al. 2019",
        build=_int8,
        attack="the same weights in floating point",
        stand_ins=_float_twin,
    ),
]
