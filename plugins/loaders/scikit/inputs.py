"""From a module's inputs to what the estimator was fitted on: an array or a data frame."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

import bench


class Inputs:
    """Its tensors are flat, [B, width]."""

    def __init__(self, domain: bench.Domain, shape: tuple[int, ...], estimator: Any) -> None:
        self.table = domain if isinstance(domain, bench.TableDomain) else None
        self.width = math.prod(shape)
        like = torch.zeros(1, *shape)
        self.low, self.high = ((like + end).flatten() for end in domain.limits(like))
        self.names = list(map(str, getattr(estimator, "feature_names_in_", ())))
        self.unchecked_names = bool(self.names) and self.table is None
        self._count = getattr(estimator, "n_features_in_", None)
        if self.table is None and self._count not in (None, self.width):
            raise bench.BenchError(
                f"The model was fitted on {self._count} features, but each input has "
                f"{self.width} values. Give it the columns that it was fitted on."
            )

    def call(self, method: Callable[[Any], Any], x: Tensor) -> Any:
        """Its result, with a sparse matrix made dense."""
        try:
            result = method(self._given(x.detach().cpu()))
        except (ValueError, KeyError, TypeError) as error:
            advice = "Narrow --bounds to what it accepts."
            if self.table is not None:
                advice = (
                    "In the features file, give it the columns that it was fitted on, with their "
                    'bounds, and kind = "category" for numbers that stand for categories.'
                )
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise bench.BenchError(
                f"The model fails on an allowed input ({cause}). {advice}"
            ) from error
        return result.toarray() if sparse.issparse(result) else result

    def random(self, count: int) -> Tensor:
        """Inputs that exist, from all over the domain."""
        draws = torch.rand(count, self.width, generator=torch.Generator().manual_seed(0))
        return self.existing(self.low.lerp(self.high, draws))

    def existing(self, x: Tensor) -> Tensor:
        return x if self.table is None else self.table.nearest(x)

    def _given(self, x: Tensor) -> np.ndarray | pd.DataFrame:
        if self.table is None:
            array = x.double().numpy()
            return pd.DataFrame(array, columns=self.names) if self.names else array
        frame = self.table.frame(x)
        if self.names:
            return frame[[name for name in self.names if name in frame]]
        # Fitted on an array: of the table's columns, or of what a module gets.
        return frame.to_numpy() if self._count != self.width else self.existing(x).double().numpy()
