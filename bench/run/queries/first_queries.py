"""The first queries to a function: how to read it, and whether it answers alike twice."""

from typing import NamedTuple

import numpy as np
import torch

from ...cache.data_hash import digest
from ...data.dataset import Dataset
from ...data.domain import Domain
from ...data.images.colour import in_colour
from ...data.images.files import ImageFiles
from ...data.tabular.domain import TableDomain
from ...errors import BenchError
from ...model.queried.class_lookup import ClassLookup
from ...model.queried.forms import is_cut_distribution, reading_of
from ...model.queried.function import CallFailed, as_batch
from ...model.queried.reading import Reading, refuse_nan
from ...search.answer_log import AnswerLog, Reply, widths_of
from ...search.meter import Meter
from ..settings.settings import Settings

_SAMPLES = 64
_ASKED_TWICE = 4
"""Samples, and as many points between them, where even a noisy vote is uncertain."""
_BISECTIONS, _HALVINGS = 3, 6
_ROUNDING = 1e-2
"""Of the largest score. A server in half precision varies by less with its batch."""
_LEAST_PROBABILITY = 1e-6
_FIRST_CALL = (
    "A function that takes an argument is the model itself, and must answer for any number of "
    "inputs. One that returns the model must take none."
)


class Unreadable(BenchError):
    """The model has answered, but in no form that can be read."""


class Findings(NamedTuple):
    reading: Reading
    exclusive: bool | None
    """The decision rule, if the form of its answers shows that."""
    answers: str
    """A hash that stands for the weights of a function. Empty if it is random."""


def examine(meter: Meter, dataset: Dataset, settings: Settings) -> Findings:
    """Under a limit, the clean samples that it sends are not sent again."""
    x, reply = _first_reply(meter, dataset, min(_SAMPLES, settings.batch_size or _SAMPLES))
    # Under --target, a class that the data lacks would pass for the target.
    lookup = ClassLookup(dataset.labels.names, allows_others=settings.target is None)
    exclusive = dataset.labels.exclusive
    try:
        reading = reading_of(reply, lookup, exclusive, settings.scores, settings.margin)
        outputs = list(reading(reply).values())
    except BenchError as error:
        raise Unreadable(str(error)) from error
    first = np.hstack(outputs).astype(float)

    few = x[: min(_ASKED_TWICE, max(1, len(x) // 2))]
    mixed = as_batch(torch.cat([few, dataset.domain.nearest(few.lerp(few.roll(1, 0), 0.45))]))
    if not reading.has_scores:
        mixed = np.concatenate([mixed, _near_boundaries(meter, reading, x, first, dataset.domain)])
    once = meter.ask(mixed, reading)
    meter.randomised = _is_random(meter, reading, mixed, once)

    exclusive_by_form = None if reading.name is None else reading.exclusive
    if reading.name is None and exclusive and len(outputs) == 1:
        seen = np.concatenate([*outputs, *reading(once).values()])
        exclusive_by_form = True if is_cut_distribution(seen) else None
    rounded = np.hstack([first.argmax(1), first.max(1).round(2) + 0.0])
    return Findings(
        reading, exclusive_by_form, "" if meter.randomised else digest(rounded.tolist())
    )


def _near_boundaries(
    meter: Meter, reading: Reading, x: torch.Tensor, answers: np.ndarray, domain: Domain
) -> np.ndarray:
    """Inputs on either side of a change of label, where even slight noise shows."""
    others = np.flatnonzero((answers != answers[0]).any(1))[:_BISECTIONS]
    inside, outside = x[0 * others], x[others]
    for _ in range(_HALVINGS if len(others) else 0):
        middle = domain.nearest(inside.lerp(outside, 0.5))
        now = np.hstack(list(reading(meter.ask(as_batch(middle), reading)).values()))
        same = torch.from_numpy((now == answers[0]).all(1))
        inside[same], outside[~same] = middle[same], middle[~same]
    return as_batch(torch.cat([inside, outside]).repeat(2, *[1] * (x.ndim - 1)))


def _is_random(meter: Meter, reading: Reading, x: np.ndarray, once: Reply) -> bool:
    twice = meter.ask(x, reading, again=True)
    if _alike(reading, once, twice).all():
        return False
    if not reading.has_scores or not _alike(reading, twice, meter.ask(x, reading, True)).all():
        return True
    if meter.limit is not None:
        raise BenchError(
            "Its answer to an input changes with the rest of the batch, or with earlier calls. "
            "Under a limit on queries it must not: freeze its statistics, or give --batch-size 1."
        )
    return False


def has_changed(meter: Meter, reading: Reading, log: AnswerLog) -> bool:
    """Sends the log's last inputs again. Searches end near a boundary, so even labels tell."""
    recent = log.recent(meter.model)
    recent = [(x, reply) for x, reply in recent if x.shape == recent[-1][0].shape]
    inputs = np.stack([x for x, _ in recent])
    now = meter.send_all(inputs)
    if meter.randomised:
        return False
    then = {name: np.concatenate([old[name][:1] for _, old in recent]) for name in reading.widths}
    if widths_of(now) != reading.widths:
        return True
    # Rounding may tip one answer at a boundary.
    return bool((~_alike(reading, then, now)).sum() > len(recent) // 8)


def _first_reply(meter: Meter, dataset: Dataset, count: int) -> tuple[torch.Tensor, Reply]:
    """Grey image files may be meant for a model that takes colour."""
    tried = [dataset.test[:count].inputs()]
    if isinstance(dataset.test.source, ImageFiles):
        axis = dataset.domain.channel_axis(tried[0].shape[1:]) + 1
        if tried[0].shape[axis] == 1:
            tried.append(in_colour(dataset, axis).test[:count].inputs())
    faults = []
    for x in tried:
        try:
            # Before there is a reading, this is all that keeps a faulty reply out of the log.
            return x, meter.ask(as_batch(x), refuse_nan)
        except BenchError as error:
            faults.append(error)
    if not isinstance(faults[0], CallFailed):
        raise faults[0]
    advice = _FIRST_CALL
    if isinstance(dataset.test.source, ImageFiles) and dataset.domain.channels != "last":
        advice += " If it takes its channels last, give --channels last."
    if isinstance(dataset.domain, TableDomain):
        advice += (
            " It gets a table as a module does, with categories as one-hot columns. For a pipeline "
            "that takes data frames, give the pipeline itself and not its method."
        )
    raise BenchError(f"{faults[0]} {advice}") from faults[0].__cause__


def _alike(reading: Reading, one: Reply, other: Reply) -> np.ndarray:
    """[B]. Probabilities are compared as logarithms, which still differ near saturation."""
    same = []
    for first, second in zip(reading(one).values(), reading(other).values(), strict=True):
        both = np.stack([first, second]).astype(float)
        if both.min() >= 0 and both.max() <= 1:
            both = np.log(np.concatenate([both, 1 - both], 2).clip(min=_LEAST_PROBABILITY))
        same.append((abs(both[0] - both[1]) <= _ROUNDING * abs(both).max()).all(1))
    return np.all(same, axis=0)
