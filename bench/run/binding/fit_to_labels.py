"""Stops a run if another reading of the inputs or the classes fits the labels clearly better."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...data.dataset import Dataset
from ...data.labels import Labels
from ...data.readings import Reading
from ...data.split import Split
from ...errors import BenchError
from ...evidence.labelling import MOST_SAMPLES, better_order, fits_clearly_better
from ...plugin.loaded import Loaded
from ...runtime.seeding import seeded
from ...system.loading import Subject
from ...system.system import System

_FOR_THE_TYPE = 256
_ON_OWN_DATA = (
    "List the outputs in the model's order: in `labels` for arrays, in outputs.txt beside images, "
    "or as `classes` in a features file. Numbered classes must count in that order."
)
_ON_A_TASK = "Put the model's outputs in the order of the task's labels."


def refuse_better_readings(
    model: Subject, system: System, dataset: Dataset, of_a_task: bool, device: torch.device
) -> None:
    """`model` is as its loader gave it, and `system` is that without a defence."""
    if model.entry is not None and model.entry.train is not None:
        return
    if dataset.other_readings and not model.loaded.signature.columns:
        _refuse_better_inputs(model.loaded, system, dataset, device)
    if model.loaded.signature.dtype is None:
        _refuse_better_type(system, dataset, device)
    if of_a_task and not model.loaded.classes:
        _refuse_better_classes(system, dataset, device, _ON_A_TASK)
    elif "classes" in dataset.assumed:
        _refuse_better_classes(system, dataset, device, _ON_OWN_DATA)


def _refuse_better_inputs(
    loaded: Loaded, system: System, dataset: Dataset, device: torch.device
) -> None:
    samples, labels = _drawn(dataset), dataset.labels

    def right(layout: Callable[[Tensor], Tensor]) -> Tensor:
        return labels.wrongness(_scores(system, samples, device, layout), samples.y) < 0

    def right_under(reading: Reading) -> Tensor:
        if loaded.scores_in is None:
            return right(reading.inputs)
        try:
            scores = loaded.scores_in(reading.domain, reading.inputs(samples.inputs()))
        except BenchError:  # so this is not its layout
            return torch.zeros(len(samples), dtype=torch.bool)
        return labels.wrongness(scores, samples.y) < 0

    now = right(lambda x: x)
    tried = [(reading, right_under(reading)) for reading in dataset.other_readings]
    reading, then = max(tried, key=lambda pair: int(pair[1].sum()))
    if fits_clearly_better(then.numpy(), now.numpy()):
        raise BenchError(
            f"{system.info.model} is right on {now.float().mean():.0%} of the clean samples if "
            f"{reading.taken}, but on {then.float().mean():.0%} if {reading.other}. "
            f"{reading.advice}"
        )


def _refuse_better_type(system: System, dataset: Dataset, device: torch.device) -> None:
    """torchvision's transforms scale uint8 to [0, 1], but not the same numbers as floats."""
    if dataset.domain.bounds != ((0, 255),):
        return
    samples = _drawn(dataset)[:_FOR_THE_TYPE]
    try:
        as_bytes = _scores(system, samples, device, lambda x: x.to(torch.uint8))
    except Exception:  # so that is not its type
        return
    as_floats = _scores(system, samples, device, lambda x: x)
    now, then = (dataset.labels.wrongness(one, samples.y) < 0 for one in (as_floats, as_bytes))
    if fits_clearly_better(then.numpy(), now.numpy()):
        raise BenchError(
            f"{system.info.model} is right on {now.float().mean():.0%} of the clean samples as "
            f"float32, which attacks need, but on {then.float().mean():.0%} as uint8. Let its "
            "forward take floats from 0 to 255, as with x / 255, or export or trace it on uint8."
        )


def _refuse_better_classes(
    system: System, dataset: Dataset, device: torch.device, advice: str
) -> None:
    samples, labels = _drawn(dataset), dataset.labels
    scores = _scores(system, samples, device, lambda x: x)
    right = labels.wrongness(scores, samples.y) < 0
    names = [labels.names[at] for at in labels.main]
    truth, predicted = labels.of_main(samples.y).numpy(), _predicted(scores, labels).numpy()
    if seen := better_order(truth, predicted, right.numpy(), names):
        raise BenchError(f"Of the answers of {system.info.model}, {seen}. {advice}")


def _drawn(dataset: Dataset) -> Split:
    return dataset.test.shuffled()[:MOST_SAMPLES]


def _scores(
    system: System, samples: Split, device: torch.device, layout: Callable[[Tensor], Tensor]
) -> Tensor:
    size = system.batch_size
    with seeded(0, device):
        answers = [
            system.answer(layout(batch.inputs()).to(device), size).scores.cpu()
            for batch in samples.batches(size)
        ]
    return torch.cat(answers)


def _predicted(scores: Tensor, labels: Labels) -> Tensor:
    """[B, main labels] of 1 and 0."""
    main = labels.of_main(scores)
    if labels.exclusive:
        return torch.nn.functional.one_hot(main.argmax(1), main.shape[1]).to(torch.uint8)
    return (main > 0).to(torch.uint8)
