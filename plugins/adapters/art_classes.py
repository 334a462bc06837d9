"""Finds ART's classes, and turns their constructors' options into typed parameters."""

import inspect
import os
import sys
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from pydantic import Field, create_model

import bench

from .libraries import choices, spelled

DISTRIBUTION = "adversarial-robustness-toolbox"
# In order of preference: "int | float" is a float.
_TYPES = {"float": float, "int": int, "bool": bool, "str": str}


def art_module(name: str) -> Any:
    """Imports `art.NAME`. ART would create ~/.art for data sets, which are not used here."""
    own_folder = Path("~/.art").expanduser()
    if "art" not in sys.modules and not own_folder.exists():
        with TemporaryDirectory() as home, patch.dict(os.environ, HOME=home, USERPROFILE=home):
            config: Any = import_module("art.config")
        config.ART_DATA_PATH = str(own_folder / "data")
    return import_module(f"art.{name}")


def offered_name(typed: str, module: str, what: str, offered: Collection[str], rule: str) -> str:
    """ART's spelling of a class in `module`. One that is not offered is refused, citing `rule`."""
    classes = [name for name, value in vars(art_module(module)).items() if inspect.isclass(value)]
    name = spelled(typed, f"ART {what}", offered, classes)
    if name not in offered:
        raise bench.BenchError(f"ART's {name} cannot be used here: {rule}. {choices(offered)}")
    return name


def params_of(cls: type, fixed: Collection[str], derived: Collection[str]) -> type[bench.Params]:
    """A parameter for each plain option that is not `fixed`. Those `derived` follow the run."""
    fields: dict[str, Any] = {}
    for name, option in inspect.signature(cls).parameters.items():
        words = {word.strip() for word in str(option.annotation).split("|")}
        kind = next((t for word, t in _TYPES.items() if words & {word, str(t)}), None)
        if kind is None or name in fixed or option.default is option.empty:
            continue
        if name in derived:
            fields[name] = (kind | None, Field(None, description="Chosen by bench unless set."))
        else:
            fields[name] = (kind | None if option.default is None else kind, option.default)
    return create_model(f"{cls.__name__}Params", __base__=bench.Params, **fields)


def construct(cls: type, *arguments: Any, wanted: dict[str, Any], params: bench.Params) -> Any:
    """`cls` with those of the `wanted` options that it has, and the user's parameters on top."""
    known = inspect.signature(cls).parameters
    options = {name: value for name, value in wanted.items() if name in known}
    return cls(*arguments, **options | params.model_dump(exclude_none=True))
