import torch
from torch import nn


def build():
    """Its inputs are income, loans, and the region as one-hot."""
    model = nn.Linear(4, 2, bias=False)
    model.weight.data = torch.tensor([[0, 0.5, 0.75, 1.25], [1 / 512, 0, 0, 0]])
    return model
