"""XGBoost and LightGBM: boosters and model files. Accepting one imports neither library.

Their scikit-learn wrappers go to that loader, which reads the trees with this package.
"""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Literal

import bench

from .file_formats import library_of


class XGBoostParams(bench.Params):
    missing: float | None = None
    """A number that stands for a missing value, beside NaN. No booster or file stores it."""
    rounds: Literal["as-saved", "best", "all"] = "as-saved"
    """After early stopping, an `XGBClassifier` and its file use the best. A booster uses all."""


def _accepts(library: str) -> Callable[[Any], bool]:
    def accepts(source: Any) -> bool:
        if isinstance(source, str):
            return library_of(source) == library
        return isinstance(source, getattr(sys.modules.get(library), "Booster", ()))

    return accepts


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    from .loading import load

    return load(setup)


def _schema(source: Any) -> bench.Schema:
    from .loading import schema

    return schema(source)


XGBOOST = bench.Loader(
    name="xgboost",
    summary="An XGBoost booster, or the FILE.json or FILE.ubj of save_model",
    params=XGBoostParams,
    accepts=_accepts("xgboost"),
    load=_load,
    schema=_schema,
    missing="" if find_spec("xgboost") else "Run: pip install xgboost",
)
LIGHTGBM = bench.Loader(
    name="lightgbm",
    summary="A LightGBM booster, or the FILE.txt of save_model",
    accepts=_accepts("lightgbm"),
    load=_load,
    schema=_schema,
    missing="" if find_spec("lightgbm") else "Run: pip install lightgbm",
)
