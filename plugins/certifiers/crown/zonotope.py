"""A network on one sample's region, as an affine function of its inputs and its residuals.

An unstable neuron's output is a line in its z plus a *residual*, which stays within a known
spread. Stable neurons and those lines are multiplied out. Each z that is left is then one row of
coefficients on the *generators*: the inputs, less their box's middle, and the earlier residuals.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from .activations.envelope import Activation, Band, Envelope
from .activations.joined import JoinedEnvelope
from .activations.relu import RELU
from .anchors import BoxAnchors, anchors_in
from .regions import Region


@dataclass(frozen=True, eq=False)
class Forms:
    """Values that are each centre + rows·generators ± error."""

    centre: Tensor
    rows: Tensor
    error: Tensor

    def __len__(self) -> int:
        return len(self.centre)

    def __getitem__(self, indices: Tensor) -> "Forms":
        return Forms(self.centre[indices], self.rows[indices], self.error[indices])

    def at(self, generators: Tensor) -> Tensor:
        """[N, values]. Generators that came later than these values are ignored."""
        return torch.addmm(self.centre, generators[:, : self.rows.shape[1]], self.rows.T)

    @cached_property
    def single(self) -> "Forms":
        return Forms(*(getattr(self, field.name).float() for field in fields(self)))


@dataclass(frozen=True, eq=False)
class Stage:
    """The unstable neurons of one layer. `low`, `high` and the band are [1, neurons]."""

    z: Forms
    activation: Activation
    low: Tensor
    high: Tensor
    band: Band

    @cached_property
    def single(self) -> "Stage":
        band = Band(*(one.float() for one in self.band))
        return Stage(self.z.single, self.activation, self.low.float(), self.high.float(), band)


class Place(NamedTuple):
    """Where a stage is."""

    neurons: slice
    own: slice
    """Its residuals among the generators."""
    earlier: slice
    """The generators that it depends on."""


@dataclass(frozen=True, eq=False)
class Zonotope:
    """A tensor [N, neurons] has the stages' neurons side by side."""

    region: Region
    stages: tuple[Stage, ...]
    outputs: Forms

    @cached_property
    def inputs(self) -> int:
        return len(self.region.low)

    @cached_property
    def widths(self) -> list[int]:
        return [len(stage.z) for stage in self.stages]

    @cached_property
    def places(self) -> list[Place]:
        inputs = self.inputs
        return [
            Place(slice(start, stop), slice(inputs + start, inputs + stop), slice(inputs + start))
            for start, stop in pairwise(accumulate(self.widths, initial=0))
        ]

    @cached_property
    def cost(self) -> int:
        """The work of one pass, in multiplications. A generator costs as much as 100 of them."""
        rows = (self.outputs, *(stage.z for stage in self.stages))
        return sum(forms.rows.numel() for forms in rows) + 100 * len(self.radius)

    @cached_property
    def middle(self) -> Tensor:
        return (self.region.low + self.region.high) / 2

    @cached_property
    def radius(self) -> Tensor:
        """[generators]: each lies within this of 0."""
        return torch.cat([(self.region.high - self.region.low) / 2, self.band.spread[0]])

    @cached_property
    def low(self) -> Tensor:
        return self._joined(lambda stage: stage.low)

    @cached_property
    def high(self) -> Tensor:
        return self._joined(lambda stage: stage.high)

    @cached_property
    def band(self) -> Band:
        return Band(
            self._joined(lambda stage: stage.band.slope),
            self._joined(lambda stage: stage.band.lift),
            self._joined(lambda stage: stage.band.spread),
        )

    @cached_property
    def centre(self) -> Tensor:
        return self._joined(lambda stage: stage.z.centre)

    @cached_property
    def error(self) -> Tensor:
        return self._joined(lambda stage: stage.z.error)

    @cached_property
    def spans(self) -> Tensor:
        """[neurons, generators]: how far each generator can move each z."""
        found = self.radius.new_zeros(sum(self.widths), len(self.radius))
        for stage, place in zip(self.stages, self.places, strict=True):
            found[place.neurons, place.earlier] = stage.z.rows
        return found.mul_(self.radius)

    @cached_property
    def anchors(self) -> BoxAnchors | None:
        return anchors_in(self.region, self.radius) if self.stages else None

    @cached_property
    def sizes(self) -> dict[Stage, Tensor]:
        """Of each stage's rows, as the anchors measure them."""
        assert self.anchors is not None
        return {stage: self.anchors.sizes(stage.z.rows) for stage in self.stages}

    @cached_property
    def single(self) -> "Zonotope":
        """A copy in float32, which only guides the search."""
        stages = tuple(stage.single for stage in self.stages)
        return Zonotope(self.region.single, stages, self.outputs.single)

    def _joined(self, of_stage: Callable[[Stage], Tensor]) -> Tensor:
        """[1, neurons], from a vector for each stage."""
        parts = [of_stage(stage).reshape(1, -1) for stage in self.stages]
        return torch.cat([self.region.low.new_zeros(1, 0), *parts], 1)

    def envelope(self, low: Tensor, high: Tensor) -> Envelope:
        """Of all the neurons, for ranges [N, neurons]."""
        parts, start = [], 0
        for activation, stages in groupby(self.stages, lambda stage: stage.activation):
            own = slice(start, start + sum(len(stage.z) for stage in stages))
            parts.append(activation.envelope(low[:, own], high[:, own]))
            start = own.stop
        if not parts:
            return RELU.envelope(low, high)
        return parts[0] if len(parts) == 1 else JoinedEnvelope(parts)

    def run(self, x: Tensor) -> Tensor:
        """The network's outputs, for inputs [N, inputs] of the region."""
        generators = x - self.middle
        for stage in self.stages:
            z = stage.z.at(generators)
            residual = stage.activation(z) - stage.band.slope * z - stage.band.lift
            generators = torch.cat([generators, residual], 1)
        return self.outputs.at(generators)
