"""Tells the files of XGBoost and LightGBM by their first bytes, since they may have any name."""

import re
from pathlib import Path

import bench

_HEAD = 4096
_MODELS = {
    # The key is quoted in JSON, and follows its length in UBJSON.
    "xgboost": re.compile(rb'\s*\{.*("learner"\s*:|\x07learner)', re.DOTALL),
    "lightgbm": re.compile(rb"tree\r?\n"),
}
_DUMPS = {
    "xgboost": re.compile(rb'booster\[0\]:|\s*\[\s*\{\s*"nodeid"'),
    "lightgbm": re.compile(rb'\s*\{\s*"name":\s*"tree"'),
}
_SUFFIXES = {".json": "xgboost", ".ubj": "xgboost", ".txt": "lightgbm"}


def library_of(source: str) -> str | None:
    """The one that wrote the file. One that is not there goes by its suffix, for the message."""
    try:
        head = _head(Path(source).expanduser())
    except (OSError, ValueError, RuntimeError):
        return None if ":" in source else _SUFFIXES.get(Path(source).suffix.lower())
    formats = (*_MODELS.items(), *_DUMPS.items())
    return next((library for library, start in formats if start.match(head)), None)


def refuse_dump(path: Path) -> None:
    head = _head(path)
    if any(start.match(head) for start in _DUMPS.values()):
        raise bench.BenchError(
            f"{path} comes from dump_model, which its library cannot load to predict with. "
            "Write the model with save_model."
        )


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return file.read(_HEAD)
