"""Derives the commands' options from `Settings` and `Recipe`, which declare and check them."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Option

from ..run.settings.config_file import merged_settings
from ..run.settings.settings import Settings, types_of
from ..training.hardening.recipe import Recipe

Command = TypeVar("Command", bound=Callable[..., None])

ALL = (*(name for name in Settings.model_fields if name != "params"), "config", "set")
_FIELDS = Settings.model_fields | Recipe.model_fields
_SPELLINGS = {"defense": ("--defense", "--defence"), "exclusive": ("--exclusive/--multi-label",)}
_SOURCES_OF_SETTINGS = {
    "config": Annotated[Path | None, Option(help="A TOML file of settings. Flags override it.")],
    "set": Annotated[
        list[str] | None,
        Option(metavar="NAME.PARAM=VALUE", help="A plugin's parameter. Repeatable."),
    ],
}


def with_options(*names: str, **own_help: str) -> Callable[[Command], Command]:
    """Adds those options to a command, which gets their values as `**flags`."""

    def add(command: Command) -> Command:
        *parameters, _flags = inspect.signature(command).parameters.values()
        for name in names:
            option = _SOURCES_OF_SETTINGS.get(name) or _option(name, own_help.get(name))
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(name, kind, default=None, annotation=option))
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {one.name: one.annotation for one in parameters}
        return command

    return add


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed."""
    return {name: value for name, value in flags.items() if value not in (None, [])}


def settings_of(flags: dict[str, Any]) -> Settings:
    flags = given(flags)
    return merged_settings(flags.pop("config", None), flags.pop("set", []), flags)


def help_of(name: str) -> str:
    field = _FIELDS[name]
    if field.default is None or field.default is False:
        return field.description or ""
    default = (
        ",".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    )
    return f"{field.description} [default: {default}]".strip()


def _option(name: str, own_help: str | None) -> Any:
    spellings = _SPELLINGS.get(name, ["--" + name.replace("_", "-")])
    metavar, help_text = _FIELDS[name].title or None, own_help or help_of(name)
    option = Option(*spellings, metavar=metavar, help=help_text, show_default=False)
    return Annotated[_typed_as(name) | None, option]


def _typed_as(name: str) -> Any:
    """A list's flag may be repeated. Whatever is no number or switch stays text for `Settings`."""
    if name in Recipe.model_fields:
        return str
    types = types_of(name)
    if tuple in types:
        return str if name == "bounds" else list[str]
    return next((kind for kind in (str, bool, int, float) if kind in types), str)
