"""Which rows of a table exist, and how a module is given them."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..domain import Domain
from .feature import Feature
from .relations import Relation, Relations

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class TableDomain(Domain):
    """*Inputs* [B, width] have each category as one-hot; *values* [B, features] as a position."""

    features: tuple[Feature, ...]
    stated: tuple[Relation, ...] = ()

    def __post_init__(self) -> None:
        pairs = [(0.0, 1.0) if f.categories else f.bounds for f in self.features]
        object.__setattr__(self, "bounds", tuple(pairs[at] for at in self.owner.tolist()))

    def __str__(self) -> str:
        count = len(self.features)
        return f"a table of {count} feature{'s' * (count > 1)}"

    @property
    def is_unit(self) -> bool:
        return False

    @property
    def record(self) -> dict[str, Any]:
        described = {
            f.name: asdict(f) | {"bounds": list(f.bounds), "categories": list(f.categories)}
            for f in self.features
        }
        relations = [relation.text for relation in self.stated]
        features = {"order": list(described), "features": described, "relations": relations}
        return {"bounds": None, "levels": None, "features": features}

    @cached_property
    def relations(self) -> Relations:
        return Relations(self.features, self.stated)

    @cached_property
    def owner(self) -> Tensor:
        """[width]: the feature that each input belongs to."""
        return torch.tensor([at for at, f in enumerate(self.features) for _ in range(f.width)])

    @cached_property
    def position(self) -> Tensor:
        """[width]: which of its feature's inputs each one is."""
        return torch.tensor([at for f in self.features for at in range(f.width)])

    @cached_property
    def is_category(self) -> Tensor:
        return torch.tensor([f.kind == "category" for f in self.features])

    @cached_property
    def is_whole(self) -> Tensor:
        return torch.tensor([f.kind != "real" for f in self.features])

    @cached_property
    def spans(self) -> Tensor:
        return torch.tensor([f.span for f in self.features], dtype=torch.float64)

    @cached_property
    def first(self) -> Tensor:
        """[features]: where each one's inputs begin."""
        return (self.position == 0).nonzero().flatten()

    @cached_property
    def is_switch(self) -> Tensor:
        """Categories, and whole numbers of two values: they change by 1 or not at all."""
        return self.is_whole & (self.spans == 1)

    @cached_property
    def moves(self) -> Tensor:
        return torch.tensor([f.moves for f in self.features])

    @cached_property
    def scales(self) -> Tensor:
        """[width]: the power of two nearest to each input's range. Dividing by it is exact."""
        return self.spans.log2().round().exp2()[self.owner]

    def shares(self, values: Tensor, start: Tensor) -> Tensor:
        """Each change as a signed share of its feature's range; 1 for another category."""
        return torch.where(self.is_category, values != start, (values - start) / self.spans)

    def largest(self, x: Tensor) -> Tensor:
        """[B, features]: the largest of each feature's inputs."""
        owner = self.owner.to(x.device).expand_as(x)
        return x[:, self.first].scatter_reduce(1, owner, x, "amax")

    def highest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`largest`, and which of the feature's inputs that is."""
        top = x[:, self.first]
        position = torch.zeros_like(top, dtype=torch.long)
        at, inputs = self._categories
        if len(at):
            top[:, at], position[:, at] = x[:, inputs].max(2)
        return top, position

    def values(self, x: Tensor) -> Tensor:
        """In float64, on the CPU."""
        top, position = self.highest(x.detach().cpu())
        return torch.where(self.is_category, position, top.double())

    def inputs(self, values: Tensor) -> Tensor:
        spread = values[:, self.owner]
        return torch.where(self.is_category[self.owner], spread == self.position, spread).float()

    def allowed(self, start: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest and the highest values for an attacker who has the values `start`."""
        low, high, falls, rises = self._rules
        return torch.where(falls, low, start), torch.where(rises, high, start)

    def nearest(self, x: Tensor) -> Tensor:
        """Within the bounds, with whole numbers and one of each category."""
        values = self.values(x)
        values = torch.where(self.is_whole, values.round(), values)
        return self.inputs(values.clamp(*self._rules[:2])).to(x)

    def admits(self, x: Tensor, origin: Tensor) -> Tensor:
        values = self.values(x)
        fine = (self.inputs(values) == x.cpu()).all(1) & ~(self.is_whole & (values % 1 != 0)).any(1)
        fine &= (values == values.clamp(*self.allowed(self.values(origin)))).all(1)
        return (fine & ~self.relations.broken(values).any(1)).to(x.device)

    def frame(self, x: Tensor) -> "DataFrame":
        """A module's inputs as rows: a column for each feature, with categories by name."""
        return rows_of(self.values(self.nearest(x)).numpy(), self.features)

    @cached_property
    def _categories(self) -> tuple[Tensor, Tensor]:
        """The features that are categories, and their inputs, each filled up with its last."""
        at, widths = self.is_category.nonzero().flatten(), self.owner.bincount()
        return at, self.first[at, None] + torch.arange(int(widths.max())).minimum(
            widths[at, None] - 1
        )

    @cached_property
    def _rules(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        # By way of float32, in which the data meets these bounds.
        low, high = torch.tensor([f.bounds for f in self.features], dtype=torch.float32).double().T
        falls, rises = (
            torch.tensor([f.may in ("change", way) for f in self.features])
            for way in ("fall", "rise")
        )
        return low, high, falls, rises


def rows_of(values: np.ndarray, features: tuple[Feature, ...]) -> "DataFrame":
    import pandas as pd

    def column(feature: Feature, numbers: np.ndarray) -> Any:
        if feature.categories:
            return [feature.categories[at] for at in numbers.astype(int)]
        if feature.kind == "integer":
            return numbers.astype(np.int64)
        # The shortest decimal of the float32, so that a value typed as 0.1 is 0.1 again.
        return numbers.astype(np.float32).astype(str).astype(np.float64)

    return pd.DataFrame({f.name: column(f, values[:, at]) for at, f in enumerate(features)})
