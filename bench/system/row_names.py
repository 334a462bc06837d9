"""Names for the rows of models that would have the same one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any


def distinct(names: Sequence[str], sources: Sequence[Any]) -> list[str]:
    """Each name itself, or else as much of its source's path as tells it apart, or a number."""
    rows = list(names)
    for name in dict.fromkeys(names):
        places = [place for place, other in enumerate(names) if other == name]
        if len(places) > 1:
            ends = _distinct_ends([sources[place] for place in places])
            for number, place in enumerate(places):
                rows[place] = ends[number] if ends else f"{name}-{number + 1}"
    return rows if len(set(rows)) == len(rows) else distinct(rows, [None] * len(rows))


def _distinct_ends(sources: list[Any]) -> list[str]:
    if not all(isinstance(source, str | Path) for source in sources):
        return []
    paths = [Path(source).parts for source in sources]
    for length in range(1, max(map(len, paths)) + 1):
        ends = ["/".join(parts[-length:]) for parts in paths]
        if len(set(ends)) == len(ends):
            return ends
    return []
