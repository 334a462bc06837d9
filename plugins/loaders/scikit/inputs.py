"""From a module's inputs to what the estimator was fitted on: an array or a data frame."""

import math
import textwrap
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

import bench

from ..boosted.boosters import boosted_model
from ..boosted.categories import as_categoricals
from .encoder_inputs import finest_scores
from .encoders import fitted_names, trace

_FAILURES = (ValueError, LookupError, TypeError, AttributeError)
_TRIED = 64
_FAR = 16
"""In ranges. From there on, sums of products in float32 lose over a digit to cancellation."""


class Inputs:
    """Its tensors are flat, [B, width]."""

    def __init__(self, domain: bench.Domain, shape: tuple[int, ...], estimator: Any) -> None:
        self.table = domain if isinstance(domain, bench.TableDomain) else None
        self._array = domain if isinstance(domain, bench.ArrayDomain) else None
        self.width = math.prod(shape)
        like = torch.zeros(1, *shape)
        self.low, self.high = ((like + end).flatten() for end in domain.limits(like))
        self.names = list(fitted_names(estimator))
        self._titles = list(self._array.names) if self._array else []
        if self.table is not None:
            self._titles = [feature.name for feature in self.table.features]
        self.unchecked_names = bool(self.names) and not self._titles
        self.gap, self.floor = self._gaps()
        """[width]: the input that stands for a missing value, and below what one is missing."""
        self.lacking = self.floor.isfinite().nonzero()[:, 0]
        """The inputs that some rows lack."""
        self._count = getattr(estimator, "n_features_in_", None)
        categories = self.table.form.categories if self.table else {}
        values = {title: list(categories.get(title, ())) for title in self._titles or self.names}
        self._fitted = bench.Schema(columns=tuple(self.names)).among(values)
        self._require_columns()
        self._is_boosted = boosted_model(estimator) is not None
        self.categorical = trace(estimator).categorical
        """The columns that a boosted model takes as categories."""
        # In an array, they are codes. The libraries take those in no frame.
        has_codes = self.table is None and any(c.in_pandas for c in self.categorical.values())
        self._as_frame = bool(self.names) and not has_codes
        if self._titles and self._count is None:
            self._as_frame = not self._takes_arrays(estimator)

    def call(self, method: Callable[[Any], Any], x: Tensor) -> Any:
        """Its result, with a sparse matrix made dense."""
        x = x.detach().cpu()
        return self._called(method, self._given(self._own(x)), x)

    def numbers(self, x: Tensor) -> np.ndarray:
        """The inputs in float64, with the digits that the estimator gets for a table's reals."""
        numbers = x.double().numpy()
        if self.table is not None:
            own = self._own(x)
            for feature, at in zip(self.table.features, self.table.first.tolist(), strict=True):
                if feature.kind == "real":
                    exact = own[feature.name].to_numpy(float, na_value=np.nan) - feature.offset
                    numbers[:, at] = np.where(np.isnan(exact), numbers[:, at], exact)
        return numbers

    def random(self, count: int) -> Tensor:
        """Random valid inputs from all over the domain, without missing values."""
        draws = torch.rand(count, self.width, generator=torch.Generator().manual_seed(0))
        return self.existing(self.low.lerp(self.high, draws))

    def existing(self, x: Tensor) -> Tensor:
        """The nearest valid tabular inputs."""
        return x if self.table is None else self.table.nearest(x)

    @property
    def columns(self) -> list[str | int]:
        """Those that the estimator gets, by name or by position."""
        return [*(self.names or range(self._count or 0))]

    @property
    def far_origin(self) -> np.ndarray:
        """[width]: the lowest value of each of a table's inputs that is far from 0, or else 0."""
        is_far = (self.low.abs() > _FAR * (self.high - self.low)) & (self.table is not None)
        return (self.low * is_far).double().numpy()

    def feature_of(self, column: str | int | None) -> int | None:
        """The position of the table's feature that one of `columns` is made from."""
        if self.table is None or column is None:
            return None
        if isinstance(column, str):
            title = self._fitted.titles.get(column) or self._fitted.dummies.get(column, [None])[0]
            return None if title is None else self._titles.index(title)
        if not self.takes_one_hot(self.table):
            return column
        owners = self.table.owner
        return int((owners[self.table.not_first] if self.table.form.drop_first else owners)[column])

    def require_unread(self, estimator: Any) -> None:
        """Raises if the model reads a fitted column that is no feature, such as an id."""
        if not (lacking := self._fitted.lacking):
            return
        own, refusal = self._own(self.random(_TRIED)), self._fitted.refusal(lacking)
        frames = [self._frame(own, blank) for blank in (False, True)]
        try:
            answers = [estimator.predict(frame.copy()) for frame in frames]
        except _FAILURES as error:
            raise bench.BenchError(refusal) from error
        one, other = (finest_scores(estimator, frame) for frame in frames)
        if not (np.array_equal(*answers) and np.allclose(one, other, equal_nan=True)):
            raise bench.BenchError(refusal)

    def require_same_answers(self, predict: Callable[[Any], Any], test: bench.Source) -> None:
        """Raises if the model tells apart test values that are equal in float32."""
        originals = self._array.originals if self._array else None
        originals = self.table.form.originals if self.table else originals
        for column, rows, exact in originals.shared if originals else ():
            x = test.read(torch.from_numpy(rows)).flatten(1)
            own = self._own(x)
            before = self._called(predict, self._given(own), x)
            own.isetitem(column, exact)
            if (self._called(predict, self._given(own), x) != before).any():
                raise bench.BenchError(
                    f"The model's answers depend on digits of the column {own.columns[column]} "
                    "that are beyond float32, in which attacks work. Subtract an offset from it, "
                    "in the data and in the model. In a table, it is enough to run the pipeline "
                    "on its own, and to leave that column out of the relations."
                )

    def _gaps(self) -> tuple[Tensor, Tensor]:
        pairs = [(0.0, -math.inf)] * self.width
        if self._array is not None:
            for at in self._array.lacking:
                pairs[at] = self._array.gap, self._array.floor
        if self.table is not None:
            pairs = [(f.gap, f.floor) for f in self.table.features for _ in range(f.width)]
        gap, floor = torch.tensor(pairs).T
        return gap, floor

    def _require_columns(self) -> None:
        if self.names and self._titles:
            extra = [title for title in self._titles if title not in self._fitted.titles.values()]
            if extra and self.table is None:
                if self._fitted.lacking:
                    raise bench.BenchError(self._fitted.refusal(self._fitted.lacking))
                raise bench.BenchError(
                    f"The model was not fitted on the column '{extra[0]}'. Remove it from the data."
                )
        elif self.table is not None:
            one_hot = self.width - self.table.form.drop_first * int(self.table.is_category.sum())
            if self._count not in (None, len(self._titles), one_hot):
                raise bench.BenchError(self.table.misfit(self._count))
        elif self._count not in (None, self.width):
            raise bench.BenchError(
                f"The model was fitted on {self._count} features, but each input has "
                f"{self.width} values. Give it the columns that it was fitted on."
            )

    def _takes_arrays(self, estimator: Any) -> bool:
        """Whether the first step takes arrays. A custom step need not say what it was fitted on."""
        try:
            self.call(estimator.predict, self.random(2))
        except bench.BenchError:
            return False  # if a frame fails too, that error is shown
        return True

    def _own(self, x: Tensor) -> pd.DataFrame:
        """The inputs as a frame with the user's own columns."""
        if self.table is not None:
            return self.table.frame(x)
        array = x.double().numpy() if self._array is None else self._array.array(x)
        return pd.DataFrame(array, columns=self._titles or self.names or None, copy=False)

    def _given(self, own: pd.DataFrame) -> np.ndarray | pd.DataFrame:
        if self._as_frame:
            return self._frame(own) if self.names else own
        if self.table is None and self.names:
            return self._fitted.frame(own).to_numpy(copy=True)
        if self.table is None or not self.takes_one_hot(self.table):
            return own.to_numpy(copy=True)
        columns = []
        for feature in self.table.features:
            cells = own[feature.name]
            if not feature.categories:
                columns.append(cells.to_numpy(float, na_value=np.nan))
                continue
            for one in list(self.table.form.categories[feature.name])[self.table.form.drop_first :]:
                holds = cells.isna() if pd.isna(one) else cells.isin([one])
                columns.append(holds.to_numpy(float))
        return np.stack(columns, 1)

    def _frame(self, own: pd.DataFrame, blank: bool = False) -> pd.DataFrame:
        return as_categoricals(self._fitted.frame(own, blank), self.categorical)

    def takes_one_hot(self, table: bench.TableDomain) -> bool:
        """Whether the array that it was fitted on was one-hot, or had the table's columns."""
        return self._count is not None and (table.form.drop_first or self._count == self.width)

    def _called(self, method: Callable[[Any], Any], given: Any, x: Tensor) -> Any:
        try:
            with warnings.catch_warnings():
                if self.names and not self._as_frame:
                    warnings.filterwarnings("ignore", "X does not have valid feature names")
                result = method(given)
        except _FAILURES as error:
            message = str(error).partition("Stack trace:")[0]  # XGBoost appends its own
            cause = textwrap.shorten(message, 300, placeholder=" …").rstrip(".")
            raise bench.BenchError(
                f"The model fails on an allowed input ({cause}). {self._advice(x, cause)}"
            ) from error
        return result.toarray() if sparse.issparse(result) else result

    def _advice(self, x: Tensor, cause: str) -> str:
        own = self._own(x)
        has_categories = self.table is not None and self.table.is_category.any()
        if self._is_boosted and (has_categories or "categorical_feature" in cause):
            return (
                "Give only categories that it was fitted on. If they were ordered, give a data "
                "frame or a Parquet file in which they are pandas Categoricals, as in training."
            )
        if lacking := [str(name) for name in own.columns[own.isna().any()]]:
            return (
                f"If it takes no missing values, fill in the column {lacking[0]} as it expects, "
                "or drop those rows."
            )
        if self.table is None:
            return "Narrow --bounds to what it accepts."
        return (
            "In the features file, give it the columns that it was fitted on, with their "
            'bounds, and kind = "category" for numbers that stand for categories.'
        )
