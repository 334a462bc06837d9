"""The small network that predicts auxiliary labels from features, and its training."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

_WIDTH = 128
_BATCH = 64
_LEARNING_RATE = 3e-3
_HELD_OUT = 10
"""One sample in so many tells when to stop. Overfitted heads would break rules on clean inputs."""
_CHECKS = 20


class HeadNetwork(nn.Module):
    """One hidden layer on standardised features, behind two convolutions if they are images.

    SiLU leaves no unit without a gradient, which an attack on the heads needs.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("deviation", torch.ones(shape))
        layers: list[nn.Module] = []
        if len(shape) == 3:
            channels, height, width = shape
            first = 2 if min(height, width) >= 16 else 1
            layers += [nn.Conv2d(channels, 16, 3, first, 1), nn.SiLU()]
            layers += [nn.Conv2d(16, 32, 3, 2, 1), nn.SiLU(), nn.AvgPool2d(2), nn.Flatten()]
            shape = (32, *(math.ceil(side / (2 * first)) // 2 for side in (height, width)))
        self.hidden = nn.Sequential(*layers, nn.Linear(math.prod(shape), _WIDTH), nn.SiLU())
        self.output = nn.Linear(_WIDTH, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.output(self.hidden((features - self.mean) / self.deviation))


def train_heads(network: HeadNetwork, features: Tensor, y: Tensor, steps: int) -> None:
    """On shuffled samples, with `y` [N, outputs] of 1, 0 and −1 for unknown."""
    _initialise(network, features, y)
    held = len(y) // _HELD_OUT
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=0.05)
    lowest, best = math.inf, None
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        rows = torch.randint(held, len(y), (_BATCH,)).to(y.device)
        optimizer.zero_grad()
        _loss(network(features[rows]), y[rows]).backward()
        optimizer.step()
        if held and (steps - 1 - step) % math.ceil(steps / _CHECKS) == 0:
            with torch.no_grad():
                loss = float(_loss(network(features[:held]), y[:held]))
            if loss < lowest:
                lowest, best = loss, copy.deepcopy(network.state_dict())
    if best is not None:
        network.load_state_dict(best)


@torch.no_grad()
def _initialise(network: HeadNetwork, features: Tensor, y: Tensor) -> None:
    over = (0, 2, 3) if features.ndim == 4 else (0,)  # a convolution treats all places alike
    deviation = features.std(over, keepdim=True)[0]
    varying = deviation[deviation > 0]
    network.mean.copy_(features.mean(over, keepdim=True)[0])
    # Or a feature that is nearly always 0, such as a corner pixel, would be magnified.
    network.deviation.copy_(deviation + (varying.median() / 2 if len(varying) else 1))
    network.output.bias.copy_((((y == 1).sum(0) + 1) / ((y == 0).sum(0) + 1)).log())


def _loss(logits: Tensor, y: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, (y == 1).float(), weight=(y >= 0).float())
