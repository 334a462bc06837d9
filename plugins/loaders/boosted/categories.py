"""The user's columns that a boosted model takes as categories."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

import bench

from .model import Categorical

Column = str | int
"""Its name, or its position for a model that was fitted on an array."""


def as_categoricals(frame: pd.DataFrame, columns: Mapping[Column, Categorical]) -> pd.DataFrame:
    """With the pandas type that the model was fitted on, which a CSV file does not keep."""
    for name, column in columns.items():
        if not column.in_pandas or name not in frame:
            continue
        cells = frame[name]
        if column.values is not None:
            if not _has_type(cells, column.values):
                if column.is_doubtful:
                    _refuse_codes(cells, column.values)
                frame = frame.assign(**{str(name): _with_values(cells, column.values)})
        elif not (isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind in "fiub"):
            raise bench.BenchError(
                f"The model does not say which code each category of {name} has. XGBoost stores "
                "that since version 3.1, and only for ASCII text. Give a data frame or a Parquet "
                f"file in which {name} is a pandas Categorical, as it was in training."
            )
    return frame


def _refuse_codes(cells: pd.Series, known: pd.Index) -> None:
    codes = cells.isin(range(len(known))) & ~cells.isin(known)
    if codes.any():
        raise bench.BenchError(
            f"The model stores the categories {known.tolist()[:6]} without their column, and "
            f"{cells.name}, which holds {cells[codes].iloc[0]}, does not fit them. If they are an "
            "ordered Categorical's, give a function that builds the data frame and calls predict."
        )


def _has_type(cells: pd.Series, known: pd.Index) -> bool:
    dtype = cells.dtype
    return isinstance(dtype, pd.CategoricalDtype) and dtype.categories.identical(known)


def _with_values(cells: pd.Series, known: pd.Index) -> pd.Categorical:
    """A value that the model does not know is kept, so that its library decides on it."""
    which, distinct = pd.factorize(cells.to_numpy(object))
    places = known.get_indexer(distinct)
    if (places < 0).any():
        known = known.append(pd.Index(distinct[places < 0].tolist()))
        places = known.get_indexer(distinct)
    return pd.Categorical.from_codes(np.append(places, -1)[which], known)  # −1 is missing
