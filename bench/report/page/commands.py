"""A run's settings as a shell command or, for a run that was made from Python, as the call."""

import json
import shlex
from pathlib import PurePath
from typing import Any

from ...evidence.manifest import Manifest

Settings = dict[str, Any]
"""By Python keyword, as a manifest has them."""

_FILES = {"model", "weights", "surrogate", "surrogate_weights", "plugin"}
"""A file's name may have a comma, so each gets a flag of its own."""


def is_from_python(manifest: Manifest) -> bool:
    return manifest.protocol["task"] == "data" and not manifest.settings["data"]


def stated_settings(manifest: Manifest) -> Settings:
    """Those that repeat the run, less any that would discard a folder."""
    names = manifest.settings if manifest.stated is None else manifest.stated
    left_out = {"overwrite", "task"} if is_from_python(manifest) else {"overwrite"}
    values = {name: manifest.settings.get(name) for name in names if name not in left_out}
    return {
        name: value
        for name, value in values.items()
        if value not in (None, {}) and (value is not False or name == "exclusive")
    }


def folder_beside(manifest: Manifest, suffix: str) -> str:
    """A new `--out`, since a folder refuses a run with other settings."""
    out = PurePath(manifest.settings.get("out") or "")
    if out.name in ("", ".."):
        out = PurePath("runs", manifest.protocol["task"])
    return f"{out}-{suffix}"


def run_command(manifest: Manifest, settings: Settings) -> str:
    if not is_from_python(manifest):
        return shell_command("run", settings, manifest)
    given = manifest.python_arguments or ["x", "y"]
    positional = ["model", *(name for name in given if name in ("x", "y"))]
    named = {name: name for name in given if name not in positional}
    return python_call("evaluate", positional, named, settings)


def python_call(
    function: str, positional: list[str], named: dict[str, str], settings: Settings
) -> str:
    """`positional` are variables, and `named` has one for each of its keywords."""
    arguments = [*positional, *(f"{name}={variable}" for name, variable in named.items())]
    for name, value in settings.items():
        single = isinstance(value, list) and len(value) == 1
        arguments.append(f"{name}={value[0] if single else value!r}")
    return f"bench.{function}({', '.join(arguments)})"


def shell_command(command: str, settings: Settings, manifest: Manifest) -> str:
    words = ["bench", command]
    for name, value in sorted(settings.items(), key=lambda item: item[0] == "out"):
        words += _flags(name, value, manifest)
    return shlex.join(words)


def _flags(name: str, value: Any, manifest: Manifest) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, bool):
        return [flag if value else "--multi-label"]
    if name == "params":
        flag = "--set"
        texts = [
            f"{owner}.{key}={item if isinstance(item, str) else _toml(item)}"
            for owner, own in value.items()
            for key, item in own.items()
        ]
    elif name == "eps":
        texts = [",".join(_radius(eps, manifest) for eps in value)]
    elif name == "bounds":
        texts = [",".join(_number(end) for pair in value for end in pair)]
    elif name in _FILES and isinstance(value, list):
        texts = value
    else:
        texts = [",".join(map(str, value)) if isinstance(value, list) else str(value)]
    return [word for text in texts for word in _with_value(flag, text)]


def _with_value(flag: str, text: str) -> list[str]:
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def _radius(eps: float, manifest: Manifest) -> str:
    """Exact, and with its decimal point if it is 0, since 0,5 would read as a decimal comma."""
    text = manifest.radius_text(eps)
    if text.endswith("/255") and int(text.removesuffix("/255")) / 255 == eps:
        return text
    return _number(eps) if eps else "0.0"


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_toml(key)} = {_toml(item)}' for key, item in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
