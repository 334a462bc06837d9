"""A run's settings: the same whether they come from flags, a TOML file or Python."""

import math
import os
import re
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ...errors import BenchError, suggest

_SPELLINGS = {
    "defence": "defense",
    "defenses": "defense",
    "defences": "defense",
    "attacks": "attack",
    "searches": "search",
    "models": "model",
    "threats": "threat",
    "plugins": "plugin",
    "epsilon": "eps",
}
_DECIMAL_COMMA = re.compile(r"\s*0,\d+\s*")
_WORDS = {"whitebox": "white-box", "white_box": "white-box", "inf": "linf", "l∞": "linf"}
_WORDS |= {order: f"l{order}" for order in "012"}


def _items(value: Any) -> tuple[Any, ...]:
    """A list, a single value, or text with commas, as a tuple without repeats."""
    values = value.tolist() if hasattr(value, "tolist") else value
    values = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(item, list | dict) for item in values):
        raise ValueError("give a plain list, without tables or lists inside it")
    parts = [part for item in values for part in _parts(item)]
    stripped = [part.strip() if isinstance(part, str) else part for part in parts]
    if not (items := tuple(dict.fromkeys(part for part in stripped if part != ""))):
        raise ValueError("the list is empty")
    return items


def _parts(item: Any) -> list[Any]:
    """A file's name may have a comma in it."""
    return re.split("[,;]", item) if isinstance(item, str) and not names_one_file(item) else [item]


def names_one_file(text: str) -> bool:
    """As FILE or FILE:KEY. Path.is_file would raise on a long text."""
    return any(map(os.path.isfile, (text, re.sub(r":[^:,;]*$", "", text))))


def _word(value: Any) -> Any:
    word = str(value).strip().lower()
    return _WORDS.get(word, word)


def _radii(value: Any) -> tuple[float, ...]:
    if isinstance(value, list | tuple | str) and _DECIMAL_COMMA.fullmatch("".join(map(str, value))):
        raise ValueError("write a decimal point (0.5); for a list of whole numbers, 0.0,5")
    radii = set()
    for item in _items(value):
        try:
            radius = float(math.prod(_fraction(str(item))))
        except (ValueError, ZeroDivisionError, OverflowError):
            raise ValueError(f"'{item}' is no finite number. Write it as 0.5 or 8/255") from None
        if radius < 0:
            raise ValueError("ε cannot be negative")
        radii.add(radius)
    return tuple(sorted(radii))


def _fraction(text: str) -> tuple[Fraction, Fraction]:
    above, slash, below = text.partition("/")
    return Fraction(float(above)), 1 / Fraction(float(below)) if slash else Fraction(1)


def _single(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _numbers(value: Any) -> list[float]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [number for item in value for number in _numbers(item)]
    words = re.findall(r"[^\s,;()\[\]]+", str(value).replace("−", "-"))
    return [float(math.prod(_fraction(word))) for word in words]


def _pairs(value: Any) -> list[tuple[float, float]]:
    try:
        numbers = _numbers(value)
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError("give finite numbers, as in 0,255") from None
    if not isinstance(value, str) and len(numbers) > 4 and len(value) == 2:
        raise ValueError("give a pair (low, high) for each channel, not the lows and the highs")
    if not numbers or len(numbers) % 2:
        raise ValueError("give LOW,HIGH, or such a pair for each channel")
    pairs = list(zip(numbers[::2], numbers[1::2], strict=True))
    if any(low >= high for low, high in pairs):
        raise ValueError("in each pair LOW,HIGH the first must be the lower")
    return pairs[:1] if len(set(pairs)) == 1 else pairs


def _threats(value: Any) -> list[str]:
    return [_word(item) for item in _items(value)]


Names = Annotated[tuple[str, ...], BeforeValidator(_items)]
Count = Annotated[int, Field(ge=1)]
Output = Annotated[str, BeforeValidator(lambda value: str(value).strip())]


class Settings(BaseModel):
    """None means "as the task says"."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: str | None = None
    data: Path | None = None
    rules: Path | None = None
    compiler: Annotated[Literal["tnorm", "proof"], BeforeValidator(_word)] | None = None
    model: Names | None = None
    weights: Annotated[tuple[Path, ...], BeforeValidator(_items)] | None = None
    trust_model: bool = False
    scores: Output | None = None
    margin: Output | None = None
    exclusive: bool | None = None
    channels: Annotated[Literal["first", "last"], BeforeValidator(_word)] | None = None
    surrogate: str | None = None
    surrogate_weights: Path | None = None
    defense: Names = ("none",)
    attack: Names = ("all",)
    search: Names = ("none",)
    threat: (
        Annotated[tuple[Literal["white-box", "transfer"], ...], BeforeValidator(_threats)] | None
    ) = None
    norm: Annotated[str, BeforeValidator(_word)] | None = None
    target: Annotated[str | int, BeforeValidator(_single)] | None = None
    bounds: Annotated[tuple[tuple[float, float], ...], BeforeValidator(_pairs)] | None = None
    levels: Annotated[int, Field(ge=2, le=2**16)] | None = None
    features: Path | None = None
    eps: Annotated[tuple[float, ...], BeforeValidator(_radii)] | None = None
    budget: Annotated[Literal["quick", "standard", "paper"], BeforeValidator(_word)] = "standard"
    certify: bool = False
    draws: Count = 100
    reject_rate: Annotated[float, Field(ge=0, lt=1)] = 0.1
    samples: Count | None = None
    image_size: Count | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    device: str | None = None
    batch_size: Count | None = None
    workers: Count | None = None
    scheduler: str | None = None
    keep_adversarial: bool = False
    out: Path | None = None
    overwrite: bool = False
    quiet: bool = Field(default=False, exclude=True)
    plugin: Annotated[tuple[Path, ...], BeforeValidator(_items)] | None = None
    params: dict[str, dict[str, Any]] = {}


def setting_name(typed: str) -> str:
    name = re.sub(r"[-\s]", "_", typed.strip().lstrip("-").lower())
    return _SPELLINGS.get(name, name)


def with_one_rule(values: dict[str, Any]) -> dict[str, Any]:
    """`multi_label` is the other side of the switch `exclusive`."""
    values = dict(values)
    if (multi_label := values.pop("multi_label", None)) is None:
        return values
    if not isinstance(multi_label, bool):
        raise BenchError(f"multi_label must be true or false, not {multi_label!r}.")
    if values.get("exclusive") == multi_label:
        raise BenchError("exclusive and multi_label contradict each other. Give one.")
    return values | {"exclusive": not multi_label}


def settings_from(values: dict[str, Any]) -> Settings:
    given = with_one_rule({setting_name(k): v for k, v in values.items() if v is not None})
    for name, value in given.items():
        # As from a shell variable that is not set. The default would be a guess.
        if isinstance(value, str) and not value.strip():
            raise BenchError(f"--{name.replace('_', '-')} is empty. Give a value, or leave it out.")
    try:
        return Settings(**given)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            advice = suggest(name, Settings.model_fields)
            raise BenchError(f"There is no setting '{name}'. {advice}") from error
        cause = first["msg"].removeprefix("Value error, ")
        raise BenchError(f"--{name.replace('_', '-')} {first['input']}: {cause}.") from error
