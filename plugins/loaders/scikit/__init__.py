"""scikit-learn's classifiers and pipelines. Accepting one does not import that library."""

import sys
from typing import Any

import bench

_PICKLES = (".pkl", ".pickle", ".joblib", ".sav", ".skops")


def _accepts(source: Any) -> bool:
    if isinstance(source, str):
        return source.lower().endswith(_PICKLES)
    base = sys.modules.get("sklearn.base")
    return base is not None and isinstance(source, base.BaseEstimator)


def _load(setup: "bench.LoaderSetup") -> "bench.Loaded":
    if isinstance(setup.source, str):
        raise bench.BenchError(
            f"{setup.source} is not loaded, since such a file can run code. If you trust it, write "
            "a function that loads and returns the model, and give --model FILE.py:FUNCTION."
        )
    from .loading import load

    return load(setup)


def _schema(source: Any) -> "bench.Schema":
    from .encoders import schema_of

    return schema_of(source)


SCIKIT_LEARN = bench.Loader(
    name="scikit-learn",
    summary="A fitted classifier or pipeline, from Python or FILE.py:FUNCTION.",
    accepts=_accepts,
    load=_load,
    schema=_schema,
)
