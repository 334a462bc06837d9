"""The worst case against ε, with the certified accuracy below it."""

from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ...evidence.cells import certified_key, clean_key, headline_key, of_row
from ...evidence.manifest import RowInfo
from ..caption import failure_sentences
from ..finished_run import Run
from ..run_groups import Entry, Study
from .drawing import Drawing, add_legend, label_radii, panels, row_style

_MOST_LINES = 6
_LEGEND_LETTERS = 68
# A few far evasions must not squeeze the rest of the curve against the axis.
_TAIL, _MARGIN = 2, 1.1


def curve(study: Study) -> Drawing | None:
    """A line for each row of each run. None if no row has a worst case."""
    manifest = study.manifest
    entries = [e for e in study.entries if any(_has_line(run, e.row) for run in e.variant.runs)]
    if not entries:
        return None
    by_panel: dict[str, list[Entry]] = {}
    for entry in entries:
        title = f"Defence: {entry.row.defense}" if len(entries) > _MOST_LINES else ""
        by_panel.setdefault(title, []).append(entry)
    room = _LEGEND_LETTERS * (1.8 if len(by_panel) > 2 else 1)
    across = max(1, int(room // (9 + max(len(entry.title) for entry in entries))))
    figure, axes = panels(len(by_panel), 2.9, 0.1 + 0.2 * ceil(len(entries) / across))
    curves = [of_row(run.curve, e.row) for e in entries for run in e.variant.runs]
    ends = [_end(lines) for lines in curves if len(lines)]
    end = min(_MARGIN * max([*manifest.eps, *ends]) or np.inf, manifest.norm.whole)
    # In a comparison, the same model of another variant gets another colour.
    looks = {
        e.title: e.row.model_copy(update={"model": f"{e.variant.title}/{e.row.model}"})
        for e in entries
    }
    for panel, (title, shown) in zip(axes, by_panel.items(), strict=True):
        for entry in shown:
            style = row_style(looks[entry.title], [*looks.values()])
            for run in entry.variant.runs:
                lines = of_row(run.curve, entry.row)
                if lines["worst_case"].notna().any():
                    _steps(panel, lines, end, entry.title, style)
                elif len(lines):
                    _certified_steps(panel, lines, f"{entry.title}, certified", style)
                else:
                    _points(panel, run, entry, style)
        panel.set(title=title, xlim=(0, end), ylim=(0, 101))
        panel.grid()
    label_radii(figure, axes, manifest)
    figure.supylabel("Worst-case accuracy (%)", size=9)
    add_legend(figure, axes, across, handlelength=2.6)
    caption = "Each step is a sample's nearest evasion, and a mark is the median."
    caption = caption if ends else "Only the marked points are measured."
    if any(run.manifest.certifiers for run in study.runs):
        caption += " A band reaches down to the certified accuracy."
        caption = " ".join([caption, *failure_sentences(study.runs)])
    if len(study.runs) > len(study.variants):
        caption += " Repeats have a line each."
    stem = "comparison-curve" if study.runs[1:] else "curve" if ends else "radius-worst-case"
    return Drawing(stem, "The worst case against ε", caption, figure)


def _has_line(run: Run, row: RowInfo) -> bool:
    at_radii = [run.value(headline_key(row, eps)) for eps in run.manifest.eps]
    return bool(len(of_row(run.curve, row)) or np.isfinite(at_radii).any())


def _end(lines: pd.DataFrame) -> float:
    """The radius by which all but the last few evasions are found."""
    if lines["worst_case"].isna().all():
        return float(lines["eps"].max())
    return float(lines["eps"][lines["worst_case"] <= lines["worst_case"].min() + _TAIL].min())


def _steps(panel: Axes, lines: pd.DataFrame, end: float, title: str, style: dict[str, Any]) -> None:
    radii = np.append(lines["eps"], max(end, lines["eps"].max()))
    upper = np.append(lines["worst_case"], lines["worst_case"].iloc[-1])
    median = np.flatnonzero(upper <= 50)[:1].tolist()
    panel.step(radii, upper, where="post", label=title, markevery=median, **style)
    if lines["certified"].notna().all():
        # A certificate ends at its radius, so after one line the figure is that of the next.
        lower = np.append(lines["certified"].iloc[1:], [0, 0])
        panel.fill_between(radii, lower, upper, step="post", color=style["color"], alpha=0.15, lw=0)
        panel.step(radii, lower, where="post", color=style["color"], linewidth=0.6)


def _certified_steps(panel: Axes, lines: pd.DataFrame, label: str, style: dict[str, Any]) -> None:
    lower = np.append(lines["certified"].iloc[1:], 0)
    panel.step(lines["eps"], lower, where="post", label=label, markevery=[], **style)


def _points(panel: Axes, run: Run, entry: Entry, style: dict[str, Any]) -> None:
    radii, clean = [eps for eps in run.manifest.eps if eps], run.value(clean_key(entry.row))
    upper, lower = (
        [clean, *(run.value(key(entry.row, eps)) for eps in radii)]
        for key in (headline_key, certified_key)
    )
    panel.plot([0, *radii], upper, label=entry.title, clip_on=False, **style)
    panel.fill_between([0, *radii], lower, upper, color=style["color"], alpha=0.15, lw=0)
