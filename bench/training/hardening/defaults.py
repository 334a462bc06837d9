"""Fills in what a recipe leaves open, from the model and the data. Nothing is timed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from ...data.dataset import Dataset
from ...data.split import Split
from ...data.tabular.domain import TableDomain
from ...errors import BenchError
from ...model.classifier import Classifier
from ...runtime.memory import activation_bytes
from ...threat.ball import Ball
from .accuracy import lead_over_chance, outputs_on
from .augmentation import are_images, augmented, flipped
from .recipe import Recipe

_WORK = 7e11
"""Floating-point operations of the forward passes in a minute or so of training on one core."""
_LONGER_WITH_AUGMENTATION = 2
"""Samples that keep changing take longer to learn."""
_WORK_FOR_A_BYTE = 25
"""What writing an activation costs, in those operations."""
_FEWEST_STEPS, _MOST_STEPS, _MOST_EPOCHS = 400, 3000, 100
_RATE, _AT_PARAMETERS = 0.02, 300_000
"""The learning rate falls with the cube root of the model's size, from this point on."""
_CONSTRAINT_WEIGHT = 0.1
_EPOCHS_WITHOUT_OVERFITTING = 4
_SMALLEST_SHIFTED_SIDE = 16
_TRIAL_SAMPLES = 500
_KEPT_BY_A_HARMLESS_CHANGE = 0.8
"""Of the model's lead over chance."""
_LEAST_LEAD = 10
"""In points. A model with less cannot show what keeps the labels."""
_FEWEST_FOR_STATISTICS = 8


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A `Recipe` with nothing left open."""

    method: str
    steps: int
    max_clean_drop: float | None
    learning_rate: float
    train_batch: int
    attack_steps: int
    train_search: str
    beta: float
    sigma: float
    constraint_weight: float
    augment: str
    batch_norm: str


def schedule_for(
    recipe: Recipe,
    classifier: Classifier,
    dataset: Dataset,
    train: Split,
    val: Split,
    ball: Ball,
    piece: int,
) -> Schedule:
    """`train` has no unknown label. `piece` is the number of samples that fit in memory."""
    x = train[:2].inputs().to(next(classifier.parameters()).device)
    affordable = _WORK / (_work_for_a_sample(classifier, x) * recipe.train_batch)
    epochs = _steps(recipe, affordable, len(train)) * recipe.train_batch / len(train)
    augment = _augmentation(recipe, classifier, dataset, val, epochs, piece)
    if augment != "none":
        affordable *= _LONGER_WITH_AUGMENTATION
    settled: dict[str, Any] = {
        "steps": _steps(recipe, affordable, len(train)),
        "learning_rate": recipe.learning_rate or _learning_rate(classifier),
        "sigma": _sigma(recipe, ball),
        "constraint_weight": _constraint_weight(recipe, dataset),
        "augment": augment,
        "batch_norm": _batch_norm(recipe, classifier, min(piece, len(train))),
    }
    return Schedule(**recipe.model_dump() | settled)


def _work_for_a_sample(classifier: Classifier, x: Tensor) -> float:
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        classifier(x)
    return counter.get_total_flops() / len(x) + _WORK_FOR_A_BYTE * activation_bytes(classifier, x)


def _steps(recipe: Recipe, affordable: float, samples: int) -> int:
    """The same for every method and search, so that a stronger one does not train for less."""
    most = min(_MOST_STEPS, _MOST_EPOCHS * max(1, samples // recipe.train_batch))
    return recipe.steps or round(min(max(affordable, _FEWEST_STEPS), most))


def _learning_rate(classifier: Classifier) -> float:
    size = sum(parameter.numel() for parameter in classifier.parameters())
    return round(_RATE * min(1.0, _AT_PARAMETERS / size) ** (1 / 3), 4)


def _sigma(recipe: Recipe, ball: Ball) -> float:
    if recipe.method != "noise":
        return 0.0
    if isinstance(ball.domain, TableDomain):
        raise BenchError("Gaussian noise gives no valid rows of a table. Use --method pgd.")
    if recipe.sigma is None and ball.norm not in ("l2", "linf"):
        raise BenchError(f"In {ball.norm}, ε says nothing of the size of the noise. Give --sigma.")
    # Smoothing certifies most samples to about twice σ in L2.
    return recipe.sigma or (ball.eps / 2 if ball.norm == "l2" else ball.eps)


def _constraint_weight(recipe: Recipe, dataset: Dataset) -> float:
    if dataset.knowledge is not None:
        return _CONSTRAINT_WEIGHT if recipe.constraint_weight is None else recipe.constraint_weight
    if recipe.constraint_weight:
        raise BenchError("Training with constraints needs rules. Give --rules.")
    return 0.0


def _augmentation(
    recipe: Recipe, classifier: Classifier, dataset: Dataset, val: Split, epochs: float, piece: int
) -> str:
    """For a convolutional network that would overfit: the changes that it already copes with."""
    domain, x = dataset.domain, val[:1].inputs()
    if recipe.augment not in (None, "none") and not are_images(x, domain):
        raise BenchError(f"--augment {recipe.augment} needs images. Leave it out.")
    if recipe.augment:
        return recipe.augment
    convolves = any(parameter.ndim == 4 for parameter in classifier.parameters())
    if not (are_images(x, domain) and convolves and epochs > _EPOCHS_WITHOUT_OVERFITTING):
        return "none"
    if min(domain.as_image(x).shape[2:]) < _SMALLEST_SHIFTED_SIDE:
        return "none"
    # Not on training samples: a model that knows them by heart loses by any change.
    trial = val[:_TRIAL_SAMPLES]

    def lead(change: Callable[[Tensor], Tensor]) -> float:
        output = outputs_on(classifier, trial, piece, change)
        return lead_over_chance(output, trial.y, dataset.labels)

    plain = lead(lambda x: x)
    if plain < _LEAST_LEAD:
        return "none"
    shifts = lead(lambda x: augmented(x, domain, "shift")) >= _KEPT_BY_A_HARMLESS_CHANGE * plain
    flips = lead(lambda x: flipped(x, domain)) >= _KEPT_BY_A_HARMLESS_CHANGE * plain
    if shifts:
        return "both" if flips else "shift"
    return "flip" if flips else "none"


def _batch_norm(recipe: Recipe, classifier: Classifier, piece: int) -> str:
    has_some = any(isinstance(layer, _BatchNorm) for layer in classifier.modules())
    if recipe.batch_norm == "update" and not has_some:
        raise BenchError("--batch-norm update: the model shows no batch norm layer. Leave it out.")
    enough = min(piece, recipe.train_batch) >= _FEWEST_FOR_STATISTICS
    if recipe.batch_norm == "update" and not enough:
        raise BenchError(
            f"--batch-norm update needs {_FEWEST_FOR_STATISTICS} samples at once. Leave it out, or "
            "raise --train-batch and --batch-size."
        )
    return recipe.batch_norm or ("update" if has_some and enough else "freeze")
