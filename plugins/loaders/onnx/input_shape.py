"""Brings samples into the shape that a graph declares."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

import bench

Channels = Literal["first", "last"]
_COLOURS = (1, 3, 4)


@dataclass(frozen=True)
class GraphInput:
    """The graph's declared input, and the reshaping of samples to fit it."""

    name: str
    dtype: str
    batch: int | None
    """The one batch size that it takes, if it is fixed."""
    shape: tuple[int | None, ...] | None
    """Of one sample, with None for whatever it leaves open."""
    channels: Channels | None = None
    """Where its first convolution takes them from."""
    given_channels: Channels | None = None
    """Where the data has them, once that is settled."""

    def shaped(self, x: Tensor) -> Tensor:
        given = tuple(x.shape[1:])
        if moved_to := self._moves_channels_to(given):
            return x.permute(0, 2, 3, 1) if moved_to == "last" else x.permute(0, 3, 1, 2)
        if self._takes(given):
            return x
        sides = [side or 0 for side in self.shape or ()]
        own, wanted = ([side for side in shape if side != 1] for shape in (given, sides))
        if math.prod(own) == math.prod(wanted) and (own == wanted or 1 in (len(own), len(wanted))):
            return x.reshape(len(x), *sides)
        declared = " × ".join(str(side or "any") for side in sides)
        raise bench.BenchError(
            f"The ONNX model takes inputs of {declared}, but the data's are "
            f"{' × '.join(map(str, given))}. Give it such data; for image files, set --image-size."
        )

    def zeros(self, given: tuple[int, ...]) -> Tensor:
        """Two inputs that the graph takes, with the data's sides where it leaves them open."""
        declared = self.shape or given
        own = given if len(given) == len(declared) else (1,) * len(declared)
        return torch.zeros(2, *(side or other for side, other in zip(declared, own, strict=True)))

    def notes(self, given: tuple[int, ...]) -> list[str]:
        if moved_to := self._moves_channels_to(given):
            return [f"It takes images with the channels {moved_to}, so they are moved there."]
        if self._takes(given):
            return []
        return [f"Each input is reshaped from {given} to {self.shape}, row by row."]

    def channels_of(self, given: tuple[int, ...]) -> Channels | None:
        """Where data of this shape must have its channels, for the graph to take it."""
        if moved_to := self._moves_channels_to(given):
            return "first" if moved_to == "last" else "last"
        return self.channels if len(given) == 3 and self._takes(given) else None

    def _takes(self, given: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, given, strict=True)
        return len(self.shape) == len(given) and all(side in (None, own) for side, own in pairs)

    def _moves_channels_to(self, given: tuple[int, ...]) -> Channels | None:
        if len(given) != 3:
            return None
        layouts: dict[Channels, tuple[int, ...]] = {}
        if given[0] in _COLOURS and self.given_channels != "last" and self.channels != "first":
            layouts["last"] = (*given[1:], given[0])
        if given[2] in _COLOURS and self.given_channels != "first" and self.channels != "last":
            layouts["first"] = (given[2], *given[:2])
        fitting = [channels for channels, shape in layouts.items() if self._takes(shape)]
        # A shape that fits as it is stays, unless both sides are known to differ.
        known = self.channels and self.given_channels
        return fitting[0] if fitting and (known or not self._takes(given)) else None
