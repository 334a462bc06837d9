"""What is known of each class, beyond its name."""

from dataclasses import dataclass

from torch import Tensor

from ..cache.data_hash import digest


@dataclass(frozen=True)
class Attributes:
    names: tuple[str, ...]
    values: Tensor
    """[main labels, attributes] of 1, 0 and −1 for unknown."""
    groups: tuple[tuple[int, ...], ...] = ()
    """Sets of attributes, by index, of which every class has exactly one."""

    @property
    def digest(self) -> str:
        return digest(self.names, self.values, self.groups)
