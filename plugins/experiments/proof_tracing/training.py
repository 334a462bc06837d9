"""Training on Eq. 5 of Govindarajulu and White.

`bench.train_network` would not test their claim: it cannot set c₁, raises the constraint's weight
slowly, and picks its weights by clean validation labels.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import bench

from ...models.cnn import convolutional_network

LEARNING_RATE = 2e-3


def train_on_both_terms(
    network: nn.Module,
    train: bench.Split,
    knowledge: bench.Knowledge,
    *,
    c1: float,
    c2: float,
    steps: int,
    batch_size: int,
) -> None:
    """Minimises c₁ · the mean cross-entropy of a label + c₂ · d with Adam."""
    device = next(network.parameters()).device
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=True)
    network.train()
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1.0, 2 * (steps - step) / steps)
        batch = train[torch.randint(len(train), (batch_size,))]
        logits = network(batch.inputs().to(device))
        loss = c1 * binary_cross_entropy_with_logits(logits, batch.y.to(logits))
        if c2:
            loss = loss + c2 * knowledge.loss_from_logits(logits).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    network.eval()


def training_seconds(setup: bench.ExperimentSetup, shape: tuple[int, ...], labels: int) -> float:
    """For each sample of a training step, which costs about three forward passes."""
    return 3 * setup.forward_seconds(convolutional_network(shape, labels), torch.rand(32, *shape))


@torch.no_grad()
def outputs(network: nn.Module, split: bench.Split) -> Tensor:
    device = next(network.parameters()).device
    return torch.cat([network(batch.inputs().to(device)).cpu() for batch in split.batches(64)])


def accuracies(probabilities: Tensor, y: Tensor) -> tuple[float, float]:
    """In percent: the labels that are right, and the samples all of whose labels are."""
    right = (probabilities > 0.5) == (y == 1)
    return 100 * float(right.double().mean()), 100 * float(right.all(1).double().mean())
