"""Whether a library is installed, and which of its parts a typed name means."""

from collections.abc import Collection
from difflib import get_close_matches
from importlib import metadata
from typing import NoReturn

import bench


def installed_version(distribution: str) -> str:
    """The version, or "" if not installed. By distribution, since another package is also `art`."""
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return ""


def advice_unless_installed(distribution: str) -> str:
    return "" if installed_version(distribution) else f"Run: pip install {distribution}"


def spelled(typed: str, what: str, offered: Collection[str], others: Collection[str] = ()) -> str:
    """The name that `typed` spells in any letter case. `others` exist, but are not offered."""
    known = {name.lower(): name for name in (*others, *offered)}
    if typed.lower() in known:
        return known[typed.lower()]
    near = get_close_matches(typed.lower(), [name.lower() for name in offered], n=1)
    advice = f"Did you mean '{known[near[0]]}'?" if near else choices(offered)
    raise bench.BenchError(f"There is no {what} '{typed}'. {advice}")


def choices(offered: Collection[str]) -> str:
    return f"Choose from: {', '.join(offered)}."


def needs_variant(_given: object) -> NoReturn:
    """The `run` or `fit` of a family, which raises: only its variants can be used."""
    raise bench.BenchError("This entry is a family. Use entry.variant(NAME).")
