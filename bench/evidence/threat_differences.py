"""How the threat models of two runs differ."""

from collections.abc import Mapping
from typing import Any

FIELDS = {
    "norm": "norm",
    "norm_params": "the norm's parameters",
    "bounds": "bounds",
    "levels": "levels",
    "features": "features",
    "target": "target",
}
"""The entries of a protocol that make up the threat model, and what to call them."""
_FOLLOWS_FROM = {"norm_params": "norm", "bounds": "features"}


def threat_differences(then: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """A clause for each entry that differs, by what it is called."""
    names = [name for name in FIELDS if then[name] != now[name]]
    return {
        FIELDS[name]: _clause(name, then[name], now[name])
        for name in names
        if _FOLLOWS_FROM.get(name) not in names
    }


def typed(value: Any) -> str:
    """A setting as it is given on the command line."""
    if isinstance(value, list) and value:
        return ",".join(map(typed, value))
    return "unset" if value in (None, []) else str(value).removesuffix(".0")


def _clause(name: str, then: Any, now: Any) -> str:
    if name == "norm_params":
        return ", ".join(f"the norm's {part}" for part in _parts(then, now))
    if name != "features":
        return f"--{name} is {typed(now)}, not {typed(then)}"
    if then is None or now is None:
        return f"--features is {'unset' if now is None else 'set'}"
    return f"--features differs ({', '.join(_parts(then, now))})"


def _parts(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    parts = []
    for name in then | now:
        old, new = then.get(name), now.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            parts += [f"{name}.{part}" for part in _parts(old, new)]
        elif isinstance(old or new, dict) and old != new:
            parts.append(f"{name} is {'gone' if old else 'new'}")
        elif old != new:
            parts.append(f"{name} is {typed(new)}, not {typed(old)}")
    return parts
