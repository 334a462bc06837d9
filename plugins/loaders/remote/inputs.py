"""Brings batches into the shape and the type that the server declares."""

from dataclasses import dataclass

import numpy as np
import torch

import bench

from ..model_files import TEXT
from ..onnx.input_shape import GraphInput
from .params import RemoteParams
from .protocol import DTYPES, TEXTS, ModelMetadata, TensorMetadata
from .secret import shown

_ASSUMED = TensorMetadata(name="input-0", datatype="FP32", shape=())
"""For a server that does not describe its input. Most of those take any name."""


@dataclass(frozen=True, kw_only=True)
class ServerInput:
    tensor: TensorMetadata
    layout: GraphInput
    """Of one sample. Its `batch` is the one batch size that the server takes, if that is fixed."""
    batched: bool
    """Whether the tensor has a batch axis. If not, a request holds one sample."""
    sample_shape: tuple[int, ...]
    """The data's, or that of its grey images in colour."""

    def for_request(self, x: np.ndarray) -> np.ndarray:
        if not _fits(self.layout, x.shape[1:]):
            raise _misfit(self.tensor, x.shape[1:])
        x, dtype = self.layout.shaped(torch.tensor(x)).numpy(), np.dtype(self.layout.dtype)
        if not np.isfinite(x).all():
            raise bench.Refused("An input has NaN or infinity, which the protocol cannot carry.")
        if dtype.kind in "iu":  # a probe beyond the bounds must not wrap around
            x = x.astype(float).round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        elif dtype.kind == "b":
            x = x > 0.5
        elif abs(x).max() > np.finfo(dtype).max:
            raise bench.Refused(f"An input has {abs(x).max():g}, which is too large for {dtype}.")
        return (x if self.batched else x[0]).astype(dtype)


def declared_input(metadata: ModelMetadata, params: RemoteParams) -> TensorMetadata:
    """By the user's settings, and then by the metadata. An empty shape is the data's own."""
    inputs = metadata.inputs or [_ASSUMED]
    if len(inputs) > 1:
        names = shown(", ".join(one.name for one in inputs))
        # The others may be optional, which the metadata does not say.
        inputs = [one for one in inputs if one.name == params.input]
        if not inputs:
            raise bench.BenchError(
                f"The model takes several inputs ({names}), which is not supported. If it needs "
                "only one, name that with --set remote.input=NAME. Otherwise give bench a function "
                "that takes the samples, adds the rest and calls the server."
            )
    tensor = TensorMetadata(
        name=params.input or inputs[0].name,
        datatype=(params.datatype or inputs[0].datatype).upper(),
        shape=params.shape or inputs[0].shape,
    )
    name = shown(tensor.name)
    if tensor.datatype in TEXTS:
        raise bench.BenchError(
            f"The model's input '{name}' is BYTES: text, or encoded files. {TEXT} For files such "
            "as PNG, give bench a function that encodes the samples and calls the server."
        )
    if tensor.datatype not in DTYPES:
        raise bench.BenchError(
            f"The model's input '{name}' has the type {shown(tensor.datatype)}, which is not "
            f"supported. The types are {', '.join(DTYPES)}."
        )
    return tensor


def server_input(tensor: TensorMetadata, setup: bench.LoaderSetup) -> ServerInput:
    """The protocol does not mark a batch axis. It is the first, unless the data needs that one."""
    sides = tuple(side if side > 0 else None for side in tensor.shape)
    for shape in _sample_shapes(setup):
        for batched in (True, False):
            layout = GraphInput(
                name=tensor.name,
                dtype=DTYPES[tensor.datatype],
                batch=(sides[0] if sides else None) if batched else 1,
                shape=(sides[1:] if batched else sides) if sides else None,
                given_channels=setup.dataset.domain.channels,
            )
            if _fits(layout, shape) and (batched or _may_lack_batch_axis(sides)):
                return ServerInput(
                    tensor=tensor, layout=layout, batched=batched, sample_shape=shape
                )
    raise _misfit(tensor, setup.input_shape)


def _may_lack_batch_axis(sides: tuple[int | None, ...]) -> bool:
    """[-1, 8] is eight features for each row, and not one image of 8 × 8."""
    return sides[0] is not None or len(sides) == 1 or (len(sides) == 3 and sides[1] is None)


def _sample_shapes(setup: bench.LoaderSetup) -> list[tuple[int, ...]]:
    """The host gives grey image files three channels if the model takes no other."""
    shape = setup.input_shape
    axis = -1 if setup.dataset.domain.channels == "last" else 0
    if len(shape) != 3 or shape[axis] != 1:
        return [shape]
    return [shape, (3, *shape[1:]) if axis == 0 else (*shape[:2], 3)]


def _fits(layout: GraphInput, shape: tuple[int, ...]) -> bool:
    try:
        layout.shaped(torch.empty(1, *shape))
    except bench.BenchError:
        return False
    return True


def _misfit(tensor: TensorMetadata, shape: tuple[int, ...]) -> bench.Refused:
    return bench.Refused(
        f"The server takes the shape {shown(str(list(tensor.shape)))}, but each of the data's "
        f"inputs is {' × '.join(map(str, shape))}. Give it such data; for image files, set "
        "--image-size. If its metadata is wrong, give the shape, as in --set remote.shape=-1,784."
    )
