"""Linear classifiers, whose exact robustness is known in closed form."""

import torch
from torch import nn

DUAL = {"l1": torch.inf, "l2": 2, "linf": 1}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def linear_problem(classes=5, shape=(1, 6, 6), samples=60, seed=0):
    """A model, inputs that keep 0.3 from the bounds of [0, 1], and the model's own classes."""
    random = torch.Generator().manual_seed(seed)
    x = 0.3 + 0.4 * torch.rand(samples, *shape, generator=random)
    layer = nn.Linear(x[0].numel(), classes)
    with torch.no_grad():
        layer.weight.copy_(2 * torch.randn(layer.weight.shape, generator=random))
        layer.bias.copy_(-0.5 * layer.weight.sum(1))
        model = nn.Sequential(nn.Flatten(), layer)
        return model, x, model(x).argmax(1)


def steep_class_problem(classes, samples, low, width):
    """Class 1 wins. Class 0 scores lowest, and has six times the others' slope."""
    random = torch.Generator().manual_seed(0)
    x, model = low + width * torch.rand(samples, 50, generator=random), nn.Linear(50, classes)
    weight = torch.randn(classes, 50, generator=random) / 7
    weight[0] *= 6
    at_centre = torch.tensor([-9.0, 3.0, *[-3.0] * (classes - 2)])
    model.weight.data, model.bias.data = weight, at_centre - weight.sum(1) / 2
    return model, x, weight


@torch.no_grad()
def distance_to_boundary(model, x, y, norm):
    """The least perturbation that changes each class, if the bounds are not met on the way."""
    scores, weight = model(x), model[-1].weight
    gaps = scores.gather(1, y[:, None]) - scores
    slopes = (weight[y][:, None] - weight).norm(p=DUAL[norm], dim=2)
    return (gaps / slopes).scatter(1, y[:, None], torch.inf).amin(1)


def informative_eps(model, x, y, norm):
    """A radius in the widest gap between the middle samples' distances, and the accuracy there."""
    ranked = distance_to_boundary(model, x, y, norm).sort().values
    first, last = len(x) * 2 // 5, len(x) * 3 // 5
    at = first + int(ranked[first : last + 1].diff().argmax())
    return float(ranked[at : at + 2].mean()), 100 * (len(x) - at - 1) / len(x)


def figure(result, attack="worst-case", column="accuracy", **where):
    """One value of a result's summary."""
    lines = result.summary[result.summary.attack == attack]
    for name, value in where.items():
        lines = lines[lines[name] == value]
    assert len(lines) == 1
    return lines[column].iloc[0]


def codes(result):
    return {diagnostic.code for diagnostic in result.diagnostics}
