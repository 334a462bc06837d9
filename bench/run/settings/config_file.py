"""Reads settings from a TOML file and from `--set`."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from ...errors import BenchError
from .parsing import names_one_file
from .settings import (
    MINED,
    MODEL_SETTINGS,
    PATH_SETTINGS,
    Settings,
    setting_name,
    settings_from,
    with_one_rule,
)

MAX_BYTES = 1_000_000
MAX_NESTING = 20

_LONG_KEY = re.compile(rf"(\.[\w-]+){{{MAX_NESTING}}}")
_exists = os.path.exists  # Path.exists raises on text that can be no name
_LISTS = ("plugin", "model", "weights", "surrogate", "surrogate_weights")


def merged_settings(config: Path | None, assignments: list[str], flags: dict[str, Any]) -> Settings:
    """The file's settings, overridden by the flags that were given and by `--set`."""
    values = read_config(config) if config else {}
    params = values.setdefault("params", {})
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        name, _, key = target.strip().rpartition(".")
        if not (equals and name and key):
            raise BenchError(f"--set {assignment}: write NAME.PARAMETER=VALUE, as in mka.kappa=2.")
        params.setdefault(name, {})[key] = _toml_value(text.strip())
    return settings_from(values | {key: value for key, value in flags.items() if value is not None})


def read_config(path: Path) -> dict[str, Any]:
    """Paths in the file are relative to the file."""
    if path.stat().st_size > MAX_BYTES:
        raise BenchError(
            f"{path} is larger than 1 MB, the limit for settings. Is it the right file?"
        )
    try:
        table = _parsed(path.read_text("utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise BenchError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except ValueError as error:
        raise BenchError(
            f"{path} is not valid TOML: {error}. Text and fractions need straight quotes "
            '(eps = "8/255"), Windows paths single ones, and comments a #.'
        ) from error
    values: dict[str, Any] = {}
    for typed, value in table.items():
        name = setting_name(typed)
        if name in values:
            raise BenchError(f"{path} sets '{name}' twice. Keep one.")
        if isinstance(value, dict) and name != "params":
            raise BenchError(
                f"{path}: [{typed}] is no section that bench reads. Put settings at the top, "
                f"and a plugin's parameters under [params.{typed}]."
            )
        if name == "rules" and isinstance(value, str) and Path(value) == Path(MINED):
            values[name] = value if value == MINED else f"{path.parent}/{value}"
        else:
            values[name] = _anchored(name, value, path.parent)
    params = values.get("params", {})
    if not (isinstance(params, dict) and all(isinstance(t, dict) for t in params.values())):
        raise BenchError(f"{path}: put a plugin's parameters under [params.NAME].")
    for table in params.values():  # a defence may have rules of its own
        table |= {k: _anchored("rules", v, path.parent) for k, v in table.items() if k == "rules"}
    return with_one_rule(values)


def _parsed(text: str, where: str) -> dict[str, Any]:
    """tomllib recurses into brackets, and takes quadratic time over the parts of a dotted key."""
    too_deep = BenchError(f"{where} is nested more than {MAX_NESTING} deep. Flatten it.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    level: list[Any] = [table]
    for _ in range(MAX_NESTING + 1):
        items = (item for v in level for item in (v.values() if isinstance(v, dict) else v))
        level = [item for item in items if isinstance(item, dict | list)]
    if level:
        raise too_deep
    return table


def _anchored(name: str, value: Any, folder: Path) -> Any:
    """The value, with any paths in it taken from `folder`."""
    if isinstance(value, str) and name in _LISTS and _is_a_list(value, folder):
        value = [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, list):
        return [_anchored(name, item, folder) for item in value]
    if isinstance(value, str) and (
        name in PATH_SETTINGS or (name in MODEL_SETTINGS and _is_a_file(value, folder))
    ):
        try:
            return str(folder / Path(value).expanduser())
        except (RuntimeError, ValueError):
            raise BenchError(f"{name} = {value!r} names no home folder. Start with ~/.") from None
    return value


def _is_a_list(text: str, folder: Path) -> bool:
    return "," in text and not (_exists(folder / text) or names_one_file(str(folder / text)))


def _is_a_file(model: str, folder: Path) -> bool:
    """Without a dot or a slash it may be a registered name, whatever lies in the folder."""
    return ".py:" in model or (bool({*"./"} & {*model}) and _exists(folder / model))


def _toml_value(text: str) -> Any:
    """Lists, tables and booleans as in TOML. The rest is left to the parameter's type."""
    if text.startswith("{}") and text != "{}":  # a template, such as "{} in fog"
        return text
    if not text.startswith(("[", "{")) and text not in ("true", "false"):
        return text
    try:
        return _parsed(f"value = {text}", "--set")["value"]
    except ValueError as error:
        raise BenchError(f"--set: {text[:80]} is not a TOML list or table ({error}).") from error
