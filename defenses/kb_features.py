"""What auxiliary heads read: a layer of the frozen model, or the input. Large maps are pooled."""

import math
from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

import bench

_MOST_VALUES = 4096
"""Of one sample's features. A CIFAR image fits, and 10,000 samples take 160 MB."""
_SMALLEST_IMAGE = 8

Shape = tuple[int, ...]


class LayerFeatures(nn.Module):
    """From inputs to the scores, and the features [B, d] that `Classifier.with_layer` gives."""

    def __init__(self, classifier: bench.Classifier, layer: str | None, example: Tensor) -> None:
        super().__init__()
        self.classifier, self.layer = classifier, layer
        width = classifier.with_layer(example, layer)[1].shape[1]
        self.shape = dict(_layers_run(classifier, example)).get(layer or "", (width,))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores, features = self.classifier.with_layer(x, self.layer)
        return scores, _pooled(features.reshape(-1, *self.shape)).flatten(1)


class InputFeatures(nn.Module):
    """From inputs to the scores, and the inputs as images [B, C, H, W] or else as vectors."""

    def __init__(self, classifier: bench.Classifier, domain: bench.Domain) -> None:
        super().__init__()
        self.classifier, self.domain = classifier, domain

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = _pooled(self.domain.as_image(x) if x.ndim > 2 else x)
        is_image = features.ndim == 4 and min(features.shape[2:]) >= _SMALLEST_IMAGE
        return self.classifier(x), features if is_image else features.flatten(1)


def middle_layer(classifier: bench.Classifier, example: Tensor) -> str | None:
    """The last layer to run before the second half of the weight matrices, if there is one."""
    names = [name for name, _ in _layers_run(classifier, example)]
    layers, runs = _named_layers(classifier), Counter(names)
    weighted = [
        at
        for at, name in enumerate(names)
        if any(weight.ndim > 1 for weight in layers[name].parameters(recurse=False))
    ]
    if len(weighted) < 2:
        return None
    earlier = names[weighted[0] : weighted[len(weighted) // 2]]
    return next((name for name in reversed(earlier) if runs[name] == 1), None)


def _named_layers(classifier: bench.Classifier) -> dict[str, nn.Module]:
    """Those of the user's own network, which is somewhere inside the host's wrappers."""
    for module in classifier.modules():
        layers = {name: layer for name, layer in module.named_modules() if name}
        if tuple(layers) == classifier.layer_names():
            return layers
    return {}


def _layers_run(classifier: bench.Classifier, x: Tensor) -> list[tuple[str, Shape]]:
    """The layers that give a tensor for each input, with its shape, in the order they finish."""
    found: list[tuple[str, Shape]] = []

    def keep(name: str, _layer: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim > 1 and len(output) == size:
            found.append((name, tuple(output.shape[1:])))

    size = classifier.batches[0]
    with ExitStack() as hooks, torch.no_grad():
        for name, layer in _named_layers(classifier).items():
            if not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
        classifier(x[:1])
    return found


def _pooled(features: Tensor) -> Tensor:
    """Averages over neighbouring places of a map, or else along the first axis."""
    shape = features.shape[1:]
    excess = math.prod(shape) / _MOST_VALUES
    if excess <= 1:
        return features
    if len(shape) > 2:
        maps = features.reshape(-1, shape[0], math.prod(shape[1:-1]), shape[-1])
        down = min(math.ceil(math.sqrt(excess)), maps.shape[2])
        across = min(max(down, math.ceil(excess / down)), maps.shape[3])
        return avg_pool2d(maps, (down, across), ceil_mode=True)
    rows = features.reshape(-1, 1, shape[0], math.prod(shape[1:]))
    return avg_pool2d(rows, (min(math.ceil(excess), shape[0]), 1), ceil_mode=True).flatten(1)
