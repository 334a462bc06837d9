"""TL and FT of Melacci et al., Section 4.1: a pretrained ResNet with a new last layer.

TL trains that layer alone. FT then also trains the last group of blocks, `layer4`.
"""

import math
from collections import OrderedDict
from functools import partial
from typing import Any, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

import bench

from .pretrained import Preparation, timm_model
from .small import model_entry


class Transfer(bench.Params):
    backbone: str = "resnet50.a1_in1k"
    """A ResNet, by its name in timm."""
    steps: int = Field(3000, ge=1)
    """Training batches."""
    learning_rate: float = Field(3e-3, gt=0)
    batch_size: int = Field(64, ge=1)


class ConstrainedTransfer(Transfer):
    constraint_weight: float = Field(0.01, ge=0)
    """λ of Eq. 2."""
    rule_weights: tuple[float, ...] | None = None
    """One weight for each rule, or one for all, in place of the rules' own."""


class StronglyConstrainedTransfer(ConstrainedTransfer):
    constraint_weight: float = Field(1.0, ge=0)
    """λ of Eq. 2."""


class FineTuning(Transfer):
    tuned: Literal["layer4", "convolution"] = "layer4"
    """What is fine-tuned: the last group of blocks, or only its last convolution."""
    tuning_steps: int = Field(500, ge=1)
    """Batches that also train that part, after `steps` for the last layer alone."""
    tuning_rate: float = Field(1e-4, gt=0)
    """The learning rate of those."""


class ConstrainedFineTuning(FineTuning, ConstrainedTransfer):
    pass


class Trunk(nn.Module):
    """Everything before the last convolution. Returns its input and the shortcut, stacked."""

    def __init__(self, body: nn.Module, branch: nn.Module) -> None:
        super().__init__()
        self.body = body
        self.branch = branch

    def forward(self, x: Tensor) -> Tensor:
        shortcut = self.body(x)
        return torch.cat([self.branch(shortcut), shortcut], 1)


class LastConvolution(nn.Module):
    """From the trunk's output to pooled features [B, d]."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, stacked: Tensor) -> Tensor:
        inner = self.convolution.in_channels
        return (self.convolution(stacked[:, :inner]) + stacked[:, inner:]).relu().mean((2, 3))


class _WithFixedStatistics(nn.Sequential):
    """Its batch norms keep ImageNet's statistics: a batch has too few labelled samples for them."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


def build(setup: bench.ModelSetup) -> nn.Module:
    """Three stages, `trunk`, `last` and `head`, cut where the frozen features are cached."""
    resnet = timm_model(setup.params.backbone, setup, pretrained=True)
    branch, convolution = _cut_last_block(resnet, setup.params.backbone)
    body = nn.Sequential(
        Preparation(resnet.pretrained_cfg, setup.dataset.upsample_to, setup.dataset.domain),
        *(resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool),
        *(resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4[:-1]),
    )
    trunk: Any = Trunk(body, branch)
    labels = setup.dataset.labels
    head = nn.Linear(resnet.num_features, len(labels.names))
    # Most labels are off. Starting there spares the features from serving as a bias.
    nn.init.constant_(head.bias, -math.log(len(labels.main)))
    trunk = trunk.to(memory_format=torch.channels_last)
    return nn.Sequential(OrderedDict(trunk=trunk, last=LastConvolution(convolution), head=head))


def _cut_last_block(resnet: Any, name: str) -> tuple[nn.Module, nn.Conv2d]:
    """The last block up to its last convolution, and that one with its batch norm folded in."""
    from timm.models.resnet import BasicBlock, Bottleneck, ResNet

    block = resnet.get_submodule("layer4") if isinstance(resnet, ResNet) else None
    block = block[-1] if isinstance(block, nn.Sequential) else None
    if isinstance(block, BasicBlock | Bottleneck) and not (block.se or block.downsample):
        branch = nn.Sequential(block.conv1, block.bn1, block.act1)
        if isinstance(block, Bottleneck):
            branch.extend([block.conv2, block.bn2, block.act2])
            convolution, norm = block.conv3, block.bn3
        else:
            convolution, norm = block.conv2, block.bn2
        if isinstance(norm, nn.BatchNorm2d):
            return branch, fuse_conv_bn_eval(convolution, norm)
    raise bench.BenchError(
        f"The backbone '{name}' is not a plain ResNet. Use one such as resnet18.a1_in1k."
    )


def train(network: Any, setup: bench.ModelSetup) -> None:
    params = setup.params
    schedule = params.model_dump(exclude={"backbone", "tuned", "tuning_steps", "tuning_rate"})
    body, head = network.trunk.body, network.head
    stages = [body[:-1], Trunk(body[-1], network.trunk.branch), network.last]
    bench.train_network(head, setup, frozen=stages, centred=head, **schedule)
    # Only now: under an untrained head, the constraints would bend the features to any classes.
    if isinstance(params, FineTuning):
        schedule |= {"steps": params.tuning_steps, "learning_rate": params.tuning_rate}
        cut = 1 if params.tuned == "layer4" else 2
        tuned = _WithFixedStatistics(*stages[cut:], head)
        bench.train_network(tuned, setup, frozen=stages[:cut], centred=head, **schedule)


_entry = partial(model_entry, build, train)
MODELS = (
    _entry("tl", "TL", "A pretrained ResNet-50 with a new last layer", Transfer),
    _entry("tl+c", "TL+C", "TL, trained with the rules", ConstrainedTransfer),
    _entry("tl+cc", "TL+CC", "TL, with more weight on the rules", StronglyConstrainedTransfer),
    _entry("ft", "FT", "TL with the last blocks fine-tuned too", FineTuning),
    _entry("ft+c", "FT+C", "FT, trained with the rules", ConstrainedFineTuning),
)
