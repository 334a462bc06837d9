"""The worst case at every radius, with the certified accuracy below it."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ...evidence.cells import of_row
from ...evidence.manifest import RowInfo
from ..result import Result
from .style import Drawing, add_legend, label_radii, panels, row_style

_MOST_LINES = 4
# A few far evasions must not squeeze the rest of the curve against the axis.
_TAIL, _MARGIN = 2, 1.1


def curve(result: Result) -> Iterator[Drawing]:
    manifest, table = result.manifest, result.curve
    rows = [row for row in manifest.rows if len(of_row(table, row))]
    if not rows:
        return
    by_panel: dict[str, list[RowInfo]] = {}
    for row in rows:
        by_panel.setdefault(f"Defence: {row.defense}" * (len(rows) > _MOST_LINES), []).append(row)
    certified = bool(table["certified"].notna().any())
    figure, axes = panels(len(by_panel), 3.2, 0.3 + 0.2 * ceil((len(rows) + certified) / 3))
    end = _MARGIN * max([*manifest.eps, *(_end(of_row(table, row)) for row in rows)])
    end = min(end or np.inf, manifest.norm.whole)
    for panel, (title, shown) in zip(axes, by_panel.items(), strict=True):
        for row in shown:
            _draw(panel, of_row(table, row), row, manifest.rows, end)
        panel.set(title=title, xlim=(0, end), ylim=(0, 101))
        panel.grid()
    if certified:
        axes[-1].fill_between([], [], color="0.8", label="Open, down to certified")
    label_radii(figure, axes, manifest)
    figure.supylabel("Worst-case accuracy (%)", size=9)
    add_legend(figure, axes)
    caption = "Each step is the nearest evasion found for a sample. A mark is the median distance."
    caption += " Each band reaches down to the certified accuracy." * certified
    yield Drawing("curve", "The worst case at every ε", f"{caption} curve.csv has all.", figure)


def _end(lines: pd.DataFrame) -> float:
    """The radius by which all but the last few evasions are found."""
    return float(lines["eps"][lines["worst_case"] <= lines["worst_case"].min() + _TAIL].min())


def _draw(panel: Axes, lines: pd.DataFrame, row: RowInfo, rows: list[RowInfo], end: float) -> None:
    style = row_style(row, rows)
    radii = np.append(lines["eps"], max(end, lines["eps"].max()))
    upper = np.append(lines["worst_case"], lines["worst_case"].iloc[-1])
    median = np.flatnonzero(upper <= 50)[:1].tolist()
    panel.step(radii, upper, where="post", label=row.title, markevery=median, **style)
    if lines["certified"].notna().all():
        # A certificate ends at its radius, so after one line the figure is that of the next.
        lower = np.append(lines["certified"].iloc[1:], [0, 0])
        panel.fill_between(radii, lower, upper, step="post", color=style["color"], alpha=0.15, lw=0)
        style.update(marker="", linewidth=0.6)
        panel.step(radii, lower, where="post", **style)
