"""Reads a baseline of any format, and writes one without overwriting any other kind of file."""

import json
import re
from pathlib import Path

from pydantic import ValidationError

from ..cache.atomic_files import write_atomically
from ..errors import BenchError
from ..storage.migrations import upgraded_baseline
from .baseline import BASELINE_FORMAT, Baseline

# Matched in the text, so that --update also knows a baseline that a merge has left broken.
_OPENING = re.compile(r'\s*\{\s*"bench_baseline"\s*:\s*(\d+)')


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        raise BenchError(f"There is no baseline {path}. Write one with --update, and commit it.")
    text = _text(path)
    fix = "Restore it from version control, or write it again with --update."
    try:
        stored = json.loads(text)
    except (ValueError, RecursionError) as error:
        if not _OPENING.match(text):
            raise _no_baseline(path) from error
        raise BenchError(f"{path} is damaged ({error}). {fix}") from error
    if not (isinstance(stored, dict) and isinstance(stored.get("bench_baseline"), int)):
        raise _no_baseline(path)
    _refuse_newer(path, stored["bench_baseline"])
    try:
        return Baseline.model_validate(upgraded_baseline(stored))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        message = first["msg"].removeprefix("Value error, ")
        cause = f"{where}: {message}" if where else message
        raise BenchError(f"{path} is damaged ({cause}). {fix}") from error


def write_baseline(path: Path, baseline: Baseline) -> None:
    refuse_to_replace(path)
    write_atomically(path.resolve(), baseline.model_dump_json(indent=2, exclude_none=True) + "\n")


def refuse_to_replace(path: Path) -> None:
    """Raises unless the path is free or holds a baseline, even a damaged one."""
    if path.exists() and (text := _text(path)).strip():
        if opening := _OPENING.match(text):
            _refuse_newer(path, int(opening[1]))
        else:
            read_baseline(path)  # raises, unless a formatter has only moved the keys


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BenchError(
            f"{path} is not UTF-8 text. If it is a baseline, save it as UTF-8; "
            "if not, give --baseline another file."
        ) from error


def _no_baseline(path: Path) -> BenchError:
    return BenchError(
        f"{path} is not a baseline. Give --baseline a file that `bench check --update` wrote "
        "or, with --update, a new name."
    )


def _refuse_newer(path: Path, version: int) -> None:
    if version > BASELINE_FORMAT:
        raise BenchError(f"{path} was written by a newer bench. Upgrade to use it.")
