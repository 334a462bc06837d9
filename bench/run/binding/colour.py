"""Whether grey images are attacked in colour."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from ...data.dataset import Dataset
from ...data.images.colour import in_colour
from ...data.images.files import ImageFiles
from ...errors import BenchError
from ...model.logits import in_unit_interval
from ...model.trial_calls import Caller, Calls

_SAMPLES = 16
_ROUNDING = 1e-4
"""As a share of an output's largest value."""
_NOISE = 5
"""Two answers may be this many times as far apart as any two draws for one input were."""


def with_colour(dataset: Dataset, callers: Mapping[str, Caller]) -> Dataset:
    """Grey images get three channels if a model takes colour: an attacker could send that."""
    grey, files = dataset.test[:2].inputs(), isinstance(dataset.test.source, ImageFiles)
    axis = dataset.domain.channel_axis(grey.shape[1:]) + 1
    if grey.ndim != 4 or grey.shape[axis] != 1 or not (files or "grey" in dataset.assumed):
        return dataset
    colour = in_colour(dataset, axis)
    x = colour.test[:2].inputs()
    takers = [
        name
        for name, caller in callers.items()
        if (files and not caller.takes(grey))
        or ("grey" in dataset.assumed and _uses_colour(caller, dataset, axis, files))
    ]
    if not takers:
        return dataset
    for name, caller in callers.items():
        if caller.takes(x):
            continue
        if caller.takes(grey):
            raise BenchError(
                f"{takers[0]} takes colour and {name} only grey, but the rows of a table share "
                "their inputs. Run each on its own."
            )
        _refuse_both(caller, grey, x)
    note = f"{takers[0]} takes colour, so the grey images are attacked as RGB."
    return replace(colour, notes=(*colour.notes, note))


def _uses_colour(caller: Caller, dataset: Dataset, axis: int, files: bool) -> bool:
    """Whether it is a colour model that also runs on one channel. In doubt, True."""
    grey = dataset.test.shuffled()[:_SAMPLES].inputs()
    colour = grey.repeat_interleave(3, axis)
    if not (caller.takes(grey[:2]) and caller.takes(colour[:2])):
        return False
    with Calls() as calls:
        on_colour, colour_noise = _answers_and_noise(caller, colour)
    unchanged = [call.made for call in calls.to("expand") if call.made == call.given]
    if not files and any(shape and shape[1:] == colour.shape[1:] for shape in unchanged):
        return False  # written for these very arrays: `expand` only happens to pass colour
    on_grey, grey_noise = _answers_and_noise(caller, grey)
    if not _alike(on_grey, on_colour, _NOISE * (grey_noise + colour_noise)):
        return False  # another function, such as a sum over all values
    return not _makes_grey(caller, _tinted(grey, dataset, axis), axis)


def _tinted(grey: Tensor, dataset: Dataset, axis: int) -> Tensor:
    """Each channel from another sample, and then each drawn towards its own black or white."""
    mixed = torch.cat([grey, grey.roll(1, 0), grey.roll(2, 0).flip(2)], axis)
    shape = [size if at in (0, axis) else 1 for at, size in enumerate(mixed.shape)]
    shares = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    low, high = dataset.domain.limits(grey)
    return torch.cat([mixed, mixed.lerp(low + shares * (high - low), 0.75)])


def _makes_grey(caller: Caller, tinted: Tensor, axis: int) -> bool:
    """Whether it is seen to read only the mean of the channels, or the first."""
    answers = _answers(caller, tinted)
    if (answers == answers[0]).all():
        return False
    # In the same shape, so that a random model makes the same draws.
    made_grey = tinted.mean(axis, keepdim=True), tinted.narrow(axis, 0, 1)
    return any(
        _alike(answers, _answers(caller, one.repeat_interleave(3, axis))) for one in made_grey
    )


def _answers_and_noise(caller: Caller, x: Tensor) -> tuple[Tensor, float]:
    first, again = _answers(caller, torch.cat([x, x])).chunk(2)
    return first, float((first - again).abs().max())


def _answers(caller: Caller, x: Tensor) -> Tensor:
    """[B, all outputs]. Probabilities become logarithms, which still differ near saturation."""
    outputs = [values.float() for values in caller.outputs(x).values()]
    parts = [one.clamp_min(1e-30).log() if in_unit_interval(one) else one for one in outputs]
    return torch.cat(parts, 1).nan_to_num(0, 0, 0)


def _alike(answers: Tensor, others: Tensor, noise: float = 0) -> bool:
    """Each output has its own scale, since a masked class may have a huge one."""
    if answers.shape != others.shape:
        return False
    allowed = _ROUNDING * others.abs().amax(0) + noise
    return bool(((answers - others).abs() <= allowed).all())


def _refuse_both(caller: Caller, grey: Tensor, colour: Tensor) -> None:
    faults = []
    for x in (grey, colour):
        try:
            caller.outputs(x)
        except BenchError as error:
            faults.append(error)
    raise BenchError(f"{faults[0]} Read as RGB, the images fail too: {faults[-1]}")
