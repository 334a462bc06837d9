"""A linear classifier as a numpy function that counts what it is sent."""

import numpy as np
from linear_toys import informative_eps, linear_problem

MODEL, X, Y = linear_problem(classes=4, shape=(6,), samples=20)
EPS, EXACT = informative_eps(MODEL, X, Y, "l2")
WEIGHT, BIAS = (one.detach().double().numpy() for one in MODEL[1].parameters())
SETTINGS = {"eps": EPS, "attack": "worst-case", "quiet": True}


def logits(x):
    return x @ WEIGHT.T + BIAS


def probabilities(x):
    powers = np.exp(logits(x))
    return powers / powers.sum(1, keepdims=True)


def labels(x):
    return logits(x).argmax(1)


class Counted:
    """Keeps every batch."""

    def __init__(self, function=logits):
        self.function, self.batches = function, []

    @property
    def inputs(self):
        return np.concatenate(self.batches)

    def __call__(self, x):
        self.batches.append(x.copy())
        return self.function(x)

    def __deepcopy__(self, memo):
        raise AssertionError("a function is never copied")
