"""The bundled digits as images, and a linear model of them."""

from functools import cache

import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn

_HELD_OUT = 200


@cache
def _fitted():
    digits = load_digits()
    x, y = digits.data[_HELD_OUT:] / 16, digits.target[_HELD_OUT:]
    return digits, LogisticRegression().fit(x, y)


def digits_problem(samples=100):
    """A model, images [samples, 1, 8, 8] that it has not seen, and their classes."""
    digits, fitted = _fitted()
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)).requires_grad_(False)
    model[1].weight.copy_(torch.tensor(fitted.coef_))
    model[1].bias.copy_(torch.tensor(fitted.intercept_))
    x = torch.tensor(digits.images[:samples, None] / 16).float()
    return model, x, torch.tensor(digits.target[:samples])
