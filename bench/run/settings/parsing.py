"""Reads lists, radii and bounds as people type them. A bad value raises `ValueError`."""

import os
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

_DECIMAL_COMMA = re.compile(r"\s*0,\d+\s*")
_WORDS = {"whitebox": "white-box", "white_box": "white-box", "inf": "linf", "l∞": "linf"}
_WORDS |= {order: f"l{order}" for order in "012"}


def parse_list(value: Any) -> tuple[Any, ...]:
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
    """Splits text at its commas, unless it names a file that has one in its name."""
    return re.split("[,;]", item) if isinstance(item, str) and not names_one_file(item) else [item]


def names_one_file(text: str) -> bool:
    """Whether it is an existing FILE or FILE:KEY. Path.is_file would raise on a long text."""
    return any(map(os.path.isfile, (text, re.sub(r":[^:,;]*$", "", text))))


def parse_word(value: Any) -> Any:
    word = str(value).strip().lower()
    return _WORDS.get(word, word)


def _has_decimal_comma(value: Any) -> bool:
    typed = "".join(map(str, value)) if isinstance(value, list | tuple | str) else ""
    return bool(_DECIMAL_COMMA.fullmatch(typed))


def parse_seeds(value: Any) -> tuple[Any, ...]:
    seeds = parse_list(list(value) if isinstance(value, range) else value)
    if any(not str(seed).isdecimal() for seed in seeds):
        raise ValueError("give whole numbers from 0, as in 0,1,2")
    return tuple(dict.fromkeys(map(int, seeds)))


def parse_shares(value: Any) -> tuple[float, ...]:
    """In rising order. Each is written as 0.05, 5% or 1/20."""
    if _has_decimal_comma(value):
        raise ValueError("write a decimal point (0.1)")
    return _rising(value, _share, "is no share. Write it as 0.05 or 5%", "a share")


def parse_share(value: Any) -> float:
    share, *others = parse_shares(value)
    if others:
        raise ValueError("give one share")
    return share


def parse_radii(value: Any) -> tuple[float, ...]:
    if _has_decimal_comma(value):
        raise ValueError("write a decimal point (0.5); for a list of whole numbers, 0.0,5")
    return _rising(value, _number, "is no finite number. Write it as 0.5 or 8/255", "ε")


def _rising(
    value: Any, read: Callable[[str], float], unreadable: str, noun: str
) -> tuple[float, ...]:
    """A list of numbers from 0, without repeats. `unreadable` and `noun` word its errors."""
    numbers = set()
    for text in map(str, parse_list(value)):
        try:
            number = read(text)
        except (ValueError, ZeroDivisionError, OverflowError):
            raise ValueError(f"'{text}' {unreadable}") from None
        if number < 0:
            raise ValueError(f"{noun} cannot be negative")
        numbers.add(number)
    return tuple(sorted(numbers))


def _share(text: str) -> float:
    return _number(f"{text[:-1]}/100" if text.endswith("%") else text)


def _number(text: str) -> float:
    above, slash, below = text.partition("/")
    return float(Fraction(float(above)) / Fraction(float(below) if slash else 1))


def parse_scalar(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _numbers(value: Any) -> list[float]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [number for item in value for number in _numbers(item)]
    words = re.findall(r"[^\s,;()\[\]]+", str(value).replace("−", "-"))
    return [_number(word) for word in words]


def parse_bounds(value: Any) -> list[tuple[float, float]]:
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


def parse_words(value: Any) -> list[str]:
    return list(dict.fromkeys(map(parse_word, parse_list(value))))
