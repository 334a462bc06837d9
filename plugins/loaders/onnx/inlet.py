"""Brings samples into the shape that a graph declares."""

import math
from dataclasses import dataclass

from torch import Tensor

import bench


@dataclass(frozen=True)
class Inlet:
    """The graph's input."""

    name: str
    dtype: str
    batch: int | None
    """The one batch size that it takes, if it is fixed."""
    shape: tuple[int | None, ...] | None
    """Of one sample, with None for whatever it leaves open."""

    def shaped(self, x: Tensor) -> Tensor:
        given = tuple(x.shape[1:])
        if self.shape is None or self._takes(given):
            return x
        if self._wants_channels_last(given):
            return x.permute(0, 2, 3, 1)
        sides = [side or 0 for side in self.shape]
        own, wanted = ([side for side in shape if side != 1] for shape in (given, sides))
        if math.prod(own) == math.prod(wanted) and (own == wanted or 1 in (len(own), len(wanted))):
            return x.reshape(len(x), *sides)
        declared = " × ".join(str(side or "any") for side in self.shape)
        raise bench.BenchError(
            f"The ONNX model takes inputs of {declared}, but the data's are "
            f"{' × '.join(map(str, given))}. Give it such data; for image files, set --image-size."
        )

    def notes(self, given: tuple[int, ...]) -> list[str]:
        if self.shape is None or self._takes(given):
            return []
        if self._wants_channels_last(given):
            return ["It takes images with the channels last, so they are moved there."]
        same_size = math.prod(given) == math.prod(side or 0 for side in self.shape)
        return [f"Each input is reshaped from {given} to {self.shape}, row by row."] * same_size

    def _takes(self, given: tuple[int, ...]) -> bool:
        shape = self.shape or ()
        pairs = zip(shape, given, strict=True)
        return len(shape) == len(given) and all(side in (None, own) for side, own in pairs)

    def _wants_channels_last(self, given: tuple[int, ...]) -> bool:
        return len(given) == 3 and given[0] in (1, 3, 4) and self._takes((*given[1:], given[0]))
