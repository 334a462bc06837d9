"""Stops a run if another reading of the inputs or the classes fits the labels clearly better."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ...data.assumptions import Reading
from ...data.dataset import Dataset
from ...data.domain import Domain
from ...data.labels import Labels
from ...data.split import Split
from ...data.tabular.domain import TableDomain
from ...errors import BenchError
from ...evidence.label_signs import MOST_SAMPLES, better_order, fits_clearly_better
from ...model.logits import on_wild_inputs
from ...plugin.loaded import Loaded
from ...runtime.seeding import seeded
from ...system.model_factory import LoadedModel
from ...system.system import System

_FEW_SAMPLES = 256
_MIXED_ROWS = 512
_ROUNDING = 1e-5
"""Of the largest score: sums in another order differ by that."""
_ON_OWN_DATA = (
    "List the outputs in the model's order: in `labels` for arrays, in outputs.txt beside images, "
    "or as `classes` in a features file. Numbered classes must count in that order."
)
_ON_A_TASK = "Put the model's outputs in the order of the task's labels."


def refuse_better_readings(
    model: LoadedModel, system: System, dataset: Dataset, of_a_task: bool, device: torch.device
) -> None:
    """`model` is as its loader gave it, and `system` is that without a defence."""
    if model.entry is not None and model.entry.train is not None:
        return
    if dataset.other_readings and not model.loaded.signature.columns:
        _refuse_better_inputs(model.loaded, system, dataset, device)
    if model.loaded.signature.dtype is None:
        _refuse_better_type(system, dataset, device)
    if len(dataset.labels.names) == 2 and dataset.labels.exclusive:
        _refuse_better_threshold(system, dataset, device)
    if not dataset.labels.exclusive:
        _refuse_labels_always_on(system, dataset, device)
    if of_a_task and not model.loaded.classes:
        _refuse_better_classes(system, dataset, device, _ON_A_TASK)
    elif "classes" in dataset.assumed:
        _refuse_better_classes(system, dataset, device, _ON_OWN_DATA)


def _refuse_better_inputs(
    loaded: Loaded, system: System, dataset: Dataset, device: torch.device
) -> None:
    samples, labels = _drawn(dataset), dataset.labels
    clean = samples.inputs()

    def scores(x: Tensor, reading: Reading | None) -> Tensor | None:
        """None if the model cannot take that layout."""
        x = x if reading is None else reading.inputs(x)
        if loaded.scores_in is None:
            return _scores_of(system, x.split(system.batch_size), device)
        try:
            return loaded.scores_in(dataset.domain if reading is None else reading.domain, x)
        except BenchError:
            if reading is None:
                raise
            return None

    def right(reading: Reading | None) -> np.ndarray:
        if (found := scores(clean, reading)) is None:
            return np.zeros(len(samples), bool)
        return (labels.wrongness(found, samples.y) < 0).numpy()

    def matters(reading: Reading) -> bool:
        x = torch.cat([clean, _mixed(clean, dataset.domain)])
        one, other = scores(x, None), scores(x, reading)
        if one is None or other is None:
            return False
        return not one.allclose(other, atol=_ROUNDING * float(one.abs().max()))

    now = right(None)
    tried = [(reading, right(reading)) for reading in dataset.other_readings]
    for reading, then in sorted(tried, key=lambda pair: -pair[1].sum()):
        if fits_clearly_better(then, now):
            raise BenchError(
                f"{system.info.model} is right on {now.mean():.0%} of the clean samples if "
                f"{reading.taken}, but on {then.mean():.0%} if {reading.other}. {reading.advice}"
            )
        if reading.as_likely and not fits_clearly_better(now, then) and matters(reading):
            raise BenchError(
                f"The labels do not show whether, for {system.info.model}, {reading.taken}, or "
                f"{reading.other}. {reading.advice}"
            )


def _mixed(x: Tensor, domain: Domain) -> Tensor:
    """Samples whose features are drawn from different ones, as clean ones may hide a swap."""
    assert isinstance(domain, TableDomain)
    values = domain.values(x)
    size = _MIXED_ROWS, values.shape[1]
    rows = torch.randint(len(x), size, generator=torch.Generator().manual_seed(0))
    return domain.inputs(values.gather(0, rows))


def _refuse_better_type(system: System, dataset: Dataset, device: torch.device) -> None:
    """torchvision's transforms scale uint8 to [0, 1], but not the same numbers as floats."""
    if dataset.domain.bounds != ((0, 255),):
        return
    samples = _drawn(dataset)[:_FEW_SAMPLES]
    try:
        as_bytes = _scores(system, samples, device, torch.uint8)
    except Exception:  # so that is not its type
        return
    as_floats = _scores(system, samples, device)
    now, then = (dataset.labels.wrongness(one, samples.y) < 0 for one in (as_floats, as_bytes))
    if fits_clearly_better(then.numpy(), now.numpy()):
        raise BenchError(
            f"{system.info.model} is right on {now.float().mean():.0%} of the clean samples as "
            f"float32, which attacks need, but on {then.float().mean():.0%} as uint8. Let its "
            "forward take floats from 0 to 255, as with x / 255, or export or trace it on uint8."
        )


def _refuse_better_threshold(system: System, dataset: Dataset, device: torch.device) -> None:
    """One score that never changes sign, such as a percentage, is no logit."""
    samples = _drawn(dataset)[:_FEW_SAMPLES]
    scores, second = _scores(system, samples, device), samples.y[:, 1] == 1
    own = scores[:, 1]
    if not scores[:, 0].equal(-own) or own.min() < 0 < own.max():
        return
    threshold = own.quantile(1 - second.float().mean())
    now, then = (own > 0) == second, (own > threshold) == second
    if not fits_clearly_better(then.numpy(), now.numpy()):
        return
    # A logit may miss a rare class on every sample, but gives it for some input.
    wild = _on_wild_inputs(system, samples, device)
    if not any((far[:, 1] * float(own.mean()) < 0).any() for far in wild):
        raise BenchError(
            f"The one score of {system.info.model} never changes sign, so it would always give one "
            f"class, but {then.float().mean():.0%} of the clean samples are right with a threshold "
            f"of {threshold:.3g}. Return its logit, or a probability from 0 to 1."
        )


def _refuse_labels_always_on(system: System, dataset: Dataset, device: torch.device) -> None:
    """The same for several labels, whose scores are never below their threshold of 0."""
    samples, labels = _drawn(dataset)[:_FEW_SAMPLES], dataset.labels
    scores = _scores(system, samples, device)
    if scores.min() < 0:
        return
    threshold = float(np.quantile(scores, 1 - float((samples.y == 1).float().mean())))
    now, then = (labels.wrongness(scores - at, samples.y) < 0 for at in (0, threshold))
    if not fits_clearly_better(then.numpy(), now.numpy()):
        return
    if not any(far.min() < 0 for far in _on_wild_inputs(system, samples, device)):
        raise BenchError(
            f"No score of {system.info.model} is below 0, so every label would be on, but "
            f"{then.float().mean():.0%} of the clean samples are right with a threshold of "
            f"{threshold:.3g}. Return logits, or probabilities from 0 to 1."
        )


def _refuse_better_classes(
    system: System, dataset: Dataset, device: torch.device, advice: str
) -> None:
    samples, labels = _drawn(dataset), dataset.labels
    scores = _scores(system, samples, device)
    right = labels.wrongness(scores, samples.y) < 0
    names = [labels.names[at] for at in labels.main]
    truth, predicted = labels.of_main(samples.y).numpy(), _predicted(scores, labels).numpy()
    if seen := better_order(truth, predicted, right.numpy(), names):
        raise BenchError(f"Of the answers of {system.info.model}, {seen}. {advice}")


def _on_wild_inputs(system: System, samples: Split, device: torch.device) -> list[Tensor]:
    with seeded(0, device), torch.no_grad():
        return on_wild_inputs(system.judged, samples[: system.batch_size].inputs().to(device))


def _drawn(dataset: Dataset) -> Split:
    return dataset.test.shuffled()[:MOST_SAMPLES]


def _scores(
    system: System, samples: Split, device: torch.device, dtype: torch.dtype = torch.float32
) -> Tensor:
    batches = (batch.inputs().to(dtype) for batch in samples.batches(system.batch_size))
    return _scores_of(system, batches, device)


def _scores_of(system: System, batches: Iterable[Tensor], device: torch.device) -> Tensor:
    with seeded(0, device):
        answers = [system.answer(x.to(device), system.batch_size).scores.cpu() for x in batches]
    return torch.cat(answers)


def _predicted(scores: Tensor, labels: Labels) -> Tensor:
    """[B, main labels] of 1 and 0. A tie is between them, since it is wrong in every order."""
    main = labels.of_main(scores)
    if labels.exclusive:
        top = main == main.amax(1, keepdim=True)
        return top / top.sum(1, keepdim=True)
    return (main.sign() + 1) / 2
