"""The features file: the columns of tabular data, and what an attacker may do to them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, FiniteFloat, ValidationError

from ...errors import BenchError, suggest
from .feature import Kind, May


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _choice(value: Any) -> Any:
    return "-".join(_word(value).replace("_", " ").split()) if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _keys(value: Any) -> Any:
    return {_word(key): item for key, item in value.items()} if isinstance(value, dict) else value


Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
OneHot = Literal["in-place", "last", "first"]
CategoryOrder = Literal["sorted", "listed"]


class FeatureEntry(BaseModel):
    """One feature's entry. A field that is None is inferred from the data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: Annotated[Kind, BeforeValidator(_word)] | None = None
    bounds: tuple[FiniteFloat, FiniteFloat] | None = None
    may: Annotated[May, BeforeValidator(_word)] = "change"
    categories: tuple[Any, ...] | None = None


class FeaturesFile(BaseModel):
    """None means "not stated"."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    label: Texts = ()
    ignore: Texts = ()
    relations: Texts = ()
    order: (
        Annotated[Literal["table", "listed"] | tuple[str, ...], BeforeValidator(_word)] | None
    ) = None
    one_hot: Annotated[OneHot, BeforeValidator(_choice)] | None = None
    category_order: Annotated[CategoryOrder, BeforeValidator(_word)] | None = None
    drop_first: bool = False
    classes: tuple[str | bool | int | float, ...] | None = None
    decimal: Literal[".", ","] | None = None
    features: dict[str, Annotated[FeatureEntry, BeforeValidator(_keys)]] = {}


def read_features(given: Path | str | Mapping[str, Any]) -> tuple[FeaturesFile, str]:
    """Reads a TOML file, or a dict of the same content. Also returns its name for errors."""
    name = "features" if isinstance(given, Mapping) else str(given)
    try:
        content = dict(given) if isinstance(given, Mapping) else _toml(Path(given).expanduser())
        return FeaturesFile.model_validate(_keys(content)), name
    except ValidationError as error:
        raise BenchError(f"{name}: {_fault(error.errors()[0])}") from None


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise BenchError(f"--features: cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BenchError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BenchError(
            f'{path} is not valid TOML ({error}). Write text in plain quotes: may = "stay".'
        ) from None


def _fault(error: Any) -> str:
    place = [part for part in error["loc"] if isinstance(part, str)]
    if error["type"] == "extra_forbidden":
        keys = (FeatureEntry if len(place) > 1 else FeaturesFile).model_fields
        where = f" for {place[1]}" if len(place) > 1 else ""
        return f"there is no key '{place[-1]}'{where}. {suggest(place[-1], keys)}"
    if place[0] == "order":
        return 'order must be a list of the features\' names, or "table" or "listed".'
    if place[0] == "classes":
        return 'classes must be a list with the class of each output, as in ["no", "yes"].'
    if len(place) == 2 and place[1].lower() in FeaturesFile.model_fields:
        return f"'{place[1]}' stands under [features]. Move it above that line."
    if len(place) == 2:
        return f'describe {place[1]} in braces, as in {place[1]} = {{ may = "stay" }}.'
    if place[2:] == ["bounds"]:
        return f"the bounds of {place[1]} must be two finite numbers, as in [0, 15]."
    return f"{'.'.join(place)} is {error['input']!r}. {error['msg']}."
