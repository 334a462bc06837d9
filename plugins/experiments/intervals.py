"""Means over seeds with their 95% intervals, as table cells and as lines in a figure."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame, Series

# Told apart by shape and dashes, so that they read in grey.
_STYLES = (("o", "-", "0"), ("s", "--", "0.35"), ("^", ":", "0.15"), ("D", "-.", "0.5"))

INTERVALS = "Each figure is a mean over the seeds ± the half-width of Student's 95% interval."


def half_width(values: "Series") -> float:
    from scipy.stats import t

    return float(t.ppf(0.975, len(values) - 1) * values.std() / math.sqrt(len(values)))


def cell(values: "Series", digits: int = 1, signed: bool = False) -> str:
    return f"{values.mean():{'+' if signed else ''}.{digits}f} ± {half_width(values):.{digits}f}"


def markdown(table: "DataFrame") -> str:
    return table.to_markdown(index=False, disable_numparse=True)


def new_figure(rows: int, columns: int) -> "tuple[Figure, list[list[Axes]]]":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(6.0, 3.2 * columns), 0.6 + 2.6 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True)
    for axes in grid.flat:
        axes.grid(color="0.9")
        axes.set_axisbelow(True)
    return figure, grid.tolist()


def draw_line(axes: "Axes", runs: "DataFrame", x: str, y: str, style: int, label: str) -> None:
    """The mean of the column `y` at each value of the column `x`, with its interval."""
    groups = runs.groupby(x)[y]
    means, (marker, dashes, shade) = groups.mean(), _STYLES[style % len(_STYLES)]
    errors = groups.agg(half_width)
    axes.errorbar(
        means.index, means, errors, marker=marker, ls=dashes, color=shade, capsize=3, label=label
    )


def save_figure(figure: "Figure", path: Path) -> str:
    """Writes `path` as PNG and PDF, and returns the Markdown that shows it."""
    figure.savefig(path.with_suffix(".png"), dpi=110)
    figure.savefig(path.with_suffix(".pdf"), metadata={"CreationDate": None})
    return f"![{path.name}]({path.name}.png)"
