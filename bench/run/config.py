"""Reads settings from a TOML file and from `--set`."""

import tomllib
from pathlib import Path
from typing import Any

from ..errors import BenchError
from .settings import Settings, setting_name, settings_from

_PATHS = ("data", "rules", "weights", "surrogate_weights", "out", "plugin")
_MAY_NAME_A_FILE = ("model", "surrogate")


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
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise BenchError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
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
        values[name] = _anchored(name, value, path.parent)
    params = values.get("params", {})
    if not (isinstance(params, dict) and all(isinstance(t, dict) for t in params.values())):
        raise BenchError(f"{path}: put a plugin's parameters under [params.NAME].")
    for table in params.values():  # a defence may have rules of its own
        table |= {k: _anchored("rules", v, path.parent) for k, v in table.items() if k == "rules"}
    return values


def _anchored(name: str, value: Any, folder: Path) -> Any:
    if isinstance(value, str) and name in ("plugin", "model") and "," in value:
        value = [part.strip() for part in value.split(",") if part.strip()]
    if isinstance(value, list):
        return [_anchored(name, item, folder) for item in value]
    if isinstance(value, str) and (
        name in _PATHS or (name in _MAY_NAME_A_FILE and ".py:" in value)
    ):
        return str(folder / Path(value).expanduser())
    return value


def _toml_value(text: str) -> Any:
    """Lists, tables and booleans as in TOML. The rest is left to the parameter's type."""
    if not text.startswith(("[", "{")) and text not in ("true", "false"):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError as error:
        raise BenchError(f"--set: {text} is not a TOML list or table ({error}).") from error
