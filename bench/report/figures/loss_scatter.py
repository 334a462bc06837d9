"""Supervision loss against constraint loss, sample by sample: Figs. 5 and 6 of Melacci et al."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter

from ...cache.atomic_files import file_name
from ...evidence.cells import OK, Cell, clean_key
from ...evidence.manifest import NO_DEFENSE, RowInfo
from ..adversarial_examples import attacked_cells
from ..finished_run import Run
from ..table import middle_radius, threat_text
from .drawing import COLOURS, Drawing, add_legend, panels

_MARKS: dict[str, dict[str, Any]] = {
    "correct": {"marker": "o", "color": "0.55", "markerfacecolor": "none"},
    "rejected": {"marker": "x", "color": COLOURS[2]},
    "evaded": {"marker": "o", "color": COLOURS[0]},
}
_SMALLEST_EXACT = 1e-30
_LINEAR_BELOW = 0.01


def threshold(clean: Cell) -> float | None:
    """τ, if the row's margin is log φ − log τ."""
    if clean.status != OK:
        return None
    usable = clean.records[clean.records["constraint_loss"] > _SMALLEST_EXACT]
    logs = np.log(usable["constraint_loss"].to_numpy(float)) - usable["margin"].to_numpy(float)
    return float(np.exp(logs.mean())) if len(logs) > 1 and np.ptp(logs) < 1e-3 else None


def featured_rows(result: Run) -> list[RowInfo]:
    """The rows that reject by constraint loss or, if there are none, the undefended ones."""
    rows = [row for row in result.manifest.rows if result.cells[clean_key(row)].status == OK]
    by_knowledge = [row for row in rows if threshold(result.cells[clean_key(row)]) is not None]
    return by_knowledge or [row for row in rows if row.defense == NO_DEFENSE]


def losses(result: Run) -> Iterator[Drawing]:
    for row in featured_rows(result):
        clean = result.cells[clean_key(row)]
        if clean.records["constraint_loss"].notna().all():
            yield _scatter(result, row, {"Clean": clean} | attacked_cells(result, row))


def _scatter(result: Run, row: RowInfo, cells: dict[str, Cell]) -> Drawing:
    tau = threshold(cells["Clean"])
    figure, axes = panels(len(cells), height=2.0)
    for panel, (title, cell) in zip(axes, cells.items(), strict=True):
        for outcome, mark in _MARKS.items():
            points = cell.records[cell.records["outcome"] == outcome]
            panel.plot(
                points["constraint_loss"].to_numpy(),
                points["supervision_loss"].to_numpy(),
                linestyle="",
                markersize=3,
                markeredgewidth=0.6,
                label=outcome,
                rasterized=len(points) > 2000,
                **mark,
            )
        if tau is not None:
            panel.axvline(tau, color="black", linestyle="--", linewidth=0.9, label=f"τ = {tau:.3g}")
        panel.set_title(title)
    # Both losses span orders of magnitude, and either can be 0.
    decade = 10 ** math.floor(math.log10(tau) - 1) if tau else _LINEAR_BELOW
    axes[0].set_xscale("symlog", linthresh=min(decade, _LINEAR_BELOW))
    axes[0].set_yscale("symlog", linthresh=1)
    axes[0].xaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
    axes[0].minorticks_off()
    axes[0].autoscale()
    for axis in (axes[0].xaxis, axes[0].yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    figure.supxlabel("Constraint loss φ", size=9)
    figure.supylabel("Supervision loss", size=9)
    add_legend(figure, axes, columns=4)
    threat = threat_text(result.manifest, middle_radius(result.manifest))
    caption = f"One point for each sample; {threat}."
    if tau is not None:
        caption += " An input is rejected to the right of τ. The filled dots got past the defence."
    caption += " Both axes are logarithmic, except next to 0."
    name = file_name("losses", row.model, row.defense)
    return Drawing(name, f"{row.title}: supervision and constraint loss", caption, figure)
