"""Data on which the accurate and the robust classifier differ (Tsipras et al. 2019).

The first feature is right for 90% of the samples, and lies 0.3 from its threshold. The others lie
0.05 from theirs: together they are always right, and an attacker with ε = 0.1 turns them all. So
no classifier has a worst case above the first feature's accuracy, and a linear one reaches it.
"""

import numpy as np
import torch
from torch import nn

FEATURES, EPS = 21, 0.1
THREAT = {"norm": "linf", "eps": EPS, "budget": "quick", "quiet": True}
MODEL_FILE = f"""
from torch import nn

def build():
    return nn.Linear({FEATURES}, 2)
"""


def samples(count, seed):
    random = torch.Generator().manual_seed(seed)
    y = torch.arange(count) % 2
    side = 2.0 * y[:, None] - 1
    x = 0.5 + 0.05 * side + 0.04 * torch.randn(count, FEATURES, generator=random)
    wrong = torch.arange(count) % 20 < 2
    x[:, 0] = 0.5 + 0.3 * torch.where(wrong, -side[:, 0], side[:, 0])
    return x, y


TRAIN, VAL, TEST = samples(400, 0), samples(60, 1), samples(100, 2)


def fragile():
    """It reads the weak features alone."""
    model = nn.Linear(FEATURES, 2)
    weight = torch.tensor([0.0, *[0.5] * (FEATURES - 1)])
    model.weight.data = torch.stack([-weight, weight])
    model.bias.data = -0.5 * model.weight.data.sum(1)
    return model


@torch.no_grad()
def exact_accuracy(model, eps=EPS, data=TEST):
    """In percent. No input comes within ε of the bounds."""
    (x, y), slope = data, (model.weight[1] - model.weight[0]).float()
    gap = (x @ slope + (model.bias[1] - model.bias[0]).float()) * (2 * y - 1)
    return 100 * float((gap > eps * slope.abs().sum()).double().mean())


def write_files(folder):
    """`net.py`, `net.pt` and `data.npz`, as a user has them."""
    (folder / "net.py").write_text(MODEL_FILE)
    torch.save(fragile().state_dict(), folder / "net.pt")
    names = "x_train", "y_train", "x_val", "y_val", "x", "y"
    np.savez(folder / "data.npz", **dict(zip(names, (*TRAIN, *VAL, *TEST), strict=True)))
