"""What the defences on hidden layers share: reading the layers, and the samples to fit on."""

from typing import Literal

import torch
from torch import Tensor

import bench

ON_SCORES = "The model shows no layers, so the defence reads its scores."


class FittingParams(bench.Params):
    labels: Literal["all", "seen"] = "all"
    """Whether it learns from all true labels, or only from those that the classifier was shown."""


def weighted_layers(setup: bench.DefenseSetup) -> tuple[str, ...]:
    """The names of the model's Linear and convolutional layers, in the order that they run."""
    return setup.classifier.weighted_layers(setup.val[:2].inputs().to(setup.device))


def pooled(activations: Tensor, side: int) -> Tensor:
    """[B, d]. A map [B, C, ...] is first averaged down to at most `side` places along each side."""
    if activations.ndim == 3:
        activations = activations[..., None]
    if activations.ndim == 4:
        size = [min(side, length) for length in activations.shape[2:]]
        activations = torch.nn.functional.adaptive_avg_pool2d(activations, (size[0], size[1]))
    return activations.reshape(activations.shape[0], -1)


def finite(features: Tensor) -> Tensor:
    if not features.isfinite().all():
        raise bench.BenchError("The model's features are not finite. Check its weights.")
    return features


def fitting_and_validation(setup: bench.DefenseSetup) -> tuple[bench.Split, bench.Split]:
    """Disjoint, shuffled splits. A threshold set on the fitted samples would reject too much."""
    train, val = setup.train, setup.val
    if setup.params.labels == "seen":
        train, val = setup.seen_train or train, setup.seen_val or val
    val = val.shuffled(setup.seed)
    if train is None:
        train, val = val[: len(val) // 2], val[len(val) // 2 :]
    else:
        train = train.shuffled(setup.seed)
    train = train[(setup.labels.of_main(train.y) >= 0).any(1)]
    if len(train) < 2:
        raise bench.BenchError(
            "It has fewer than two labelled samples to fit on. Add training or validation data."
        )
    return train, val


def missing_classes(setup: bench.DefenseSetup) -> tuple[str, ...]:
    """A sentence for the caption, if a main label has no positive sample to fit on."""
    train = fitting_and_validation(setup)[0]
    missing = int((setup.labels.of_main(train.y) != 1).all(0).sum())
    sentence = (
        f"Its {len(train)} samples to fit on lack {missing} of the {len(setup.labels.main)} "
        "classes. Add training data."
    )
    return (sentence,) if missing else ()


def main_labels(y: Tensor, labels: bench.Labels) -> Tensor:
    """[N, main]. Where the labels exclude each other, a known class tells all the others."""
    main = labels.of_main(y)
    if labels.exclusive:
        return torch.where((main == 1).any(1, keepdim=True), main.clamp_min(0), main)
    return main
