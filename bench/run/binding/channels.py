"""Where the inputs have their channel axis."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ...data.dataset import Dataset
from ...data.domain import Channels
from ...data.images.colour import with_channels_last
from ...data.images.files import ImageFiles
from ...data.tabular.domain import TableDomain
from ...errors import BenchError
from ...model.trial_calls import Caller, Calls
from ...system.model_factory import LoadedModel
from ...threat.ball import Ball

_MOST_COLOURS = 4
_CONVOLUTIONS = ("conv2d", "conv3d", "convolution")


def with_stated_channels(dataset: Dataset, channels: Channels | None) -> Dataset:
    """Image files are read in the stated layout. Arrays are in it already."""
    files = isinstance(dataset.test.source, ImageFiles)
    if channels is None:
        return _with_axis(dataset, "first") if files else dataset
    if isinstance(dataset.domain, TableDomain) or dataset.test[:1].inputs().ndim < 3:
        raise BenchError("--channels does not apply to inputs of one axis. Leave it out.")
    if files and channels == "last":
        dataset = with_channels_last(dataset)
    return _with_axis(dataset, channels)


def with_channel_axis(
    dataset: Dataset, models: Sequence[LoadedModel], callers: Sequence[Caller]
) -> Dataset:
    """Left open where nothing tells. Only some threat models need to know."""
    x = dataset.test[:2].inputs()
    if dataset.domain.channels or x.ndim < 4:
        return dataset
    shape = tuple(x.shape[1:])
    axis = dataset.domain.channels_by_bounds(shape)
    if axis is None:
        said = {
            model.loaded.signature.channels or _by_convolution(caller, x)
            for model, caller in zip(models, callers, strict=False)
        } - {None}
        axis = said.pop() if len(said) == 1 else _by_shape(shape)
    return _with_axis(dataset, axis) if axis else dataset


def require_channel_axis(dataset: Dataset, ball: Ball) -> None:
    shape, domain = tuple(dataset.test[:1].inputs().shape[1:]), dataset.domain
    if domain.channels or len(shape) < 2:
        return
    # An Lp norm treats all values alike. Any other may group them into pixels.
    by_pixel = not ball.order and len(shape) > 2
    by_channel = len(domain.bounds) > 1 and domain.channels_by_bounds(shape) is None
    if by_pixel or by_channel:
        depends = f"--norm {ball.norm}" if by_pixel else "--bounds"
        raise BenchError(
            f"Inputs of shape {shape} could have their channels first ({shape[0]}) or last "
            f"({shape[-1]}), and {depends} depends on that. Give --channels first or "
            "--channels last."
        )


def _with_axis(dataset: Dataset, channels: Channels) -> Dataset:
    return replace(dataset, domain=replace(dataset.domain, channels=channels))


def _by_convolution(caller: Caller, x: Tensor) -> Channels | None:
    """A convolution takes its channels first, so the shape that reaches it may tell."""
    with Calls() as calls:
        caller.returned(x)
    shapes = (call.given[1:] for call in calls.to(*_CONVOLUTIONS) if call.given)
    convolved, first, last = next(shapes, None), x.shape[1:], x.movedim(-1, 1).shape[1:]
    if first == last or convolved not in (first, last):
        return None
    return "first" if convolved == first else "last"


def _by_shape(shape: tuple[int, ...]) -> Channels | None:
    first, *middle, last = shape
    if first == 1 and last != 1 and (last > _MOST_COLOURS or middle == [last]):
        return "first"
    if last == 1 and first != 1:
        return "last" if first > _MOST_COLOURS or middle == [first] else None
    square_if_first, square_if_last = middle[-1] == last, middle[0] == first
    if first <= _MOST_COLOURS < last:
        return None if square_if_last else "first"
    if last <= _MOST_COLOURS < first:
        return None if square_if_first else "last"
    return "first" if square_if_first and not square_if_last else None
