"""The gallery's headline and tables."""

from typing import Any

import bench

from .exhibit import Exhibit
from .gallery import UNDEFENDED

Line = dict[str, Any]
"""One defence on one data set, as in `gallery.csv`. It lacks the columns that were not run."""

_TITLES = {"clean": "clean", "autoattack": "AutoAttack", "written": "written", "ours": "ours"}
_FILES = {"pt2": ".pt2", "torchscript": "TorchScript", "onnx": "ONNX"}
_MARKS = {"randomised": "random", "held_out": "held out"}


def headline(lines: list[Line]) -> str:
    """Empty unless both attacks have run on a defence."""
    compared = [
        line
        for line in lines
        if line["defense"] != UNDEFENDED.name and {"ours", "written"} <= line.keys()
    ]
    if not compared:
        return ""
    sentences = [
        "Given only the module, `worst-case` leaves at most 1 point more than the attack written "
        f"for the defence (2 for a random one) in {_tally(compared)} cases."
    ]
    if held_out := [line for line in compared if line["held_out"]]:
        sentences += [f"Among the defences written after it, that is {_tally(held_out)}."]
    if missed := [f"{line['defense']} on {line['data']}" for line in compared if not _close(line)]:
        sentences += [f"It leaves more on {', '.join(missed)}."]
    return " ".join(sentences + _on_formats(compared))


def _on_formats(lines: list[Line]) -> list[str]:
    files = [(line, key) for line in lines for key in _FILES if line.get(key) is not None]
    apart = [
        f"{line['defense']} on {line['data']} as {_FILES[key]}"
        for line, key in files
        if round(abs(line[key] - line["ours"]), 6) > 1
    ]
    if not files:
        return []
    alike = f"{len(files) - len(apart)} of {len(files)} exported files read within 1 point"
    return [f"{alike} of their module."] + ([f"Not so {', '.join(apart)}."] if apart else [])


def _close(line: Line) -> bool:
    return round(line["ours"] - line["written"], 6) <= (2 if line["randomised"] else 1)


def _tally(lines: list[Line]) -> str:
    return f"{sum(map(_close, lines))} of {len(lines)}"


def figures_table(lines: list[Line]) -> str:
    """For the lines of one data set. The first is the undefended network's."""

    rows = []
    for line in lines:
        marks = [mark for key, mark in _MARKS.items() if line[key]]
        row = {"defence": line["defense"] + (f" ({', '.join(marks)})" if marks else "")}
        digits = 1 if line["randomised"] else 0
        row |= {title: f"{line[key]:.{digits}f}" for key, title in _TITLES.items() if key in line}
        for key in filter(line.__contains__, _FILES):
            row[_FILES[key]] = "" if line[key] is None else f"{line[key]:.{digits}f}"
        if line.get("square_only"):
            row["AutoAttack"] += " †"
        if "ours" in line:
            row["our passes"] = f"{line['passes'] / lines[0]['passes']:.1f}×"
            row["diagnostics"] = ", ".join(line["diagnostics"].split())
        rows.append(row)
    return bench.markdown_table(rows)


def sources_table(exhibits: list[Exhibit]) -> str:
    rows = [{"defence": e.name, "source": e.source, "written attack": e.attack} for e in exhibits]
    return bench.markdown_table(rows)
