"""What the loaders need to know of a fitted XGBoost or LightGBM model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from ..scikit.tree_nodes import Nodes


@dataclass(frozen=True)
class Link:
    """From margins to probabilities, the highest of which is the model's answer."""

    function: Literal["sigmoid", "softmax"]
    scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Categorical:
    """A column that the model takes as categories."""

    values: pd.Index | None
    """Those that it knows. None if it has not stored them."""
    in_pandas: bool
    """Whether a frame must hold it as a `Categorical`, whose code is a place in `values`."""
    is_doubtful: bool = False
    """Whether `values` might be those of another column, while this one was given as codes."""


class Boosted(Protocol):
    """A *margin* is a raw score, before the objective's sigmoid or softmax."""

    name: str
    """Of its library."""
    version: str
    objective: str
    link: Link | None
    """None for an objective that turns margins into answers in another way."""
    missing: float
    """The number that it takes as missing, or NaN."""
    names: list[str]
    """Of its columns. Empty if it was fitted on an array."""
    width: int
    precision: type
    """In which its splits compare."""
    outputs: int

    def categorical(self) -> Mapping[int, Categorical]:
        """By the column's position."""

    def margins(self, given: Any) -> np.ndarray:
        """[B, outputs], from the library's own `predict`."""

    def columns(self, given: Any) -> np.ndarray:
        """[B, width]: the numbers that its splits test, with a code for each category."""

    def trees(self, sparse: bool) -> list[Nodes] | None:
        """Those that `predict` uses, without the base score. None unless its leaves are constants.

        `sparse` says that it gets a sparse matrix.
        """

    def weights(self) -> np.ndarray | None:
        """[width, outputs], if its margins are linear. A missing value counts as 0."""

    def use_one_thread(self) -> None: ...


def category_codes(cells: pd.Series, known: pd.Index | None) -> np.ndarray:
    """Each cell's place among the `known` values, or else its own code. NaN if it has none."""
    codes = cells.cat.codes.to_numpy() if known is None else known.get_indexer(cells.astype(object))
    return np.where(codes < 0, np.nan, codes)
