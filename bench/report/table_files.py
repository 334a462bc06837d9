"""Writes a run's tables into its folder."""

import csv
from io import StringIO
from pathlib import Path
from typing import Any

import pandas as pd

from ..cache.atomic_files import file_name, write_atomically
from ..search.judge.verdict import OUTCOMES
from .markup import latex, markdown
from .result import Result
from .table import Report, middle_radius
from .tabular_evasions import evasions_of

_COUNTS = dict.fromkeys(OUTCOMES, "Int64")


def write_tables(result: Result) -> None:
    assert result.folder is not None
    summary = result.summary.astype(_COUNTS).round({"seconds": 3})
    for suffix, content in exports(result.report).items():
        write_atomically(result.folder / f"table.{suffix}", content)
    write_atomically(result.folder / "summary.csv", as_csv(summary))
    if len(result.manifest.rows) > 1:
        write_atomically(result.folder / "pairs.csv", as_csv(result.pairs))
    write_samples(result)
    if len(result.curve):
        _write_curve(result, result.folder)
    if len(result.query_curve):
        _write_query_curve(result, result.folder)
    if len(result.corruptions):
        write_atomically(result.folder / "corruptions.csv", as_csv(result.corruptions))
    if result.detectors:
        write_atomically(result.folder / "roc.csv", as_csv(result.roc))
    if result.detectors or result.manifest.has_rate_sweep:
        _write_rejection_figures(result, result.folder)


def as_csv(frame: pd.DataFrame) -> str:
    """A spreadsheet will not run its text as a formula."""
    texts = frame.select_dtypes(exclude=["number", "bool"])
    return frame.assign(**{name: texts[name].map(_inert) for name in texts}).to_csv(index=False)


def exports(report: Report) -> dict[str, bytes]:
    """The files' contents, by suffix."""
    # With the mark, a spreadsheet reads ε as ε.
    wide = _wide_csv(report).encode("utf-8-sig")
    return {"md": markdown(report).encode(), "tex": latex(report).encode(), "csv": wide}


def _write_curve(result: Result, folder: Path) -> None:
    from .figures.drawing import png  # matplotlib is slow to import
    from .figures.theme import figure_style

    write_atomically(folder / "curve.csv", as_csv(result.curve))
    with figure_style():
        write_atomically(folder / "curve.png", png(result.plot()))


def _write_query_curve(result: Result, folder: Path) -> None:
    from .figures.drawing import png  # matplotlib is slow to import
    from .figures.fonts import fit_fonts
    from .figures.query_curve import query_curve
    from .figures.theme import figure_style

    write_atomically(folder / "queries.csv", as_csv(result.query_curve.round({"queries": 3})))
    with figure_style():
        (drawing,) = query_curve(result)
        fit_fonts(drawing.figure)
        write_atomically(folder / "queries.png", png(drawing.figure))


def _write_rejection_figures(result: Result, folder: Path) -> None:
    """At the middle ε. `bench report` draws them at each."""
    from .figures.drawing import png  # matplotlib is slow to import
    from .figures.fonts import fit_fonts
    from .figures.rejection_tradeoff import CLEAN_ACCURACY, worst_case_against
    from .figures.roc_curve import roc_curves
    from .figures.theme import figure_style

    with figure_style():
        drawings = list(roc_curves(result))
        if result.manifest.has_rate_sweep:
            drawings += worst_case_against(CLEAN_ACCURACY, [[result]])
        for drawing in drawings:
            stem = drawing.name.partition("_")[0]
            if drawing.name == file_name(stem, middle_radius(result.manifest)):
                fit_fonts(drawing.figure)
                write_atomically(folder / f"{stem}.png", png(drawing.figure))


def write_samples(result: Result) -> None:
    assert result.folder is not None
    texts = {name: result.samples[name].map(_inert) for name in ("model", "name", "label")}
    table = result.samples.assign(**texts).to_csv(index=False)
    write_atomically(result.folder / "samples.csv", table)
    if result.manifest.protocol["features"]:
        evasions = evasions_of(result).map(lambda v: _inert(v) if isinstance(v, str) else v)
        table = evasions.rename(columns=_inert).to_csv(index=False)
        write_atomically(result.folder / "evasions.csv", table.encode("utf-8-sig"))


def _wide_csv(report: Report) -> str:
    """The tables one under the other, then the caption."""
    text = StringIO()
    writer = csv.writer(text)
    for table in report.tables:
        titles = [f"{column.group} {column.title}".strip() for column in table.columns]
        writer.writerow(map(_inert, [table.title, *titles]))
        for line in table.lines:
            writer.writerow([_inert(line.title), *(figure.text for figure in line.figures)])
        writer.writerow([])
    writer.writerows([_inert(remark)] for remark in (report.caption, *report.remarks))
    return text.getvalue()


def _inert(text: Any) -> Any:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if str(text).lstrip().startswith(("=", "+", "-", "@")) else text
