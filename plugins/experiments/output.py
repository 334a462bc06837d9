"""An experiment's tables as Markdown, and its figures as files."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


def markdown(table: "DataFrame") -> str:
    return table.to_markdown(index=False, disable_numparse=True)


def new_figure(rows: int, columns: int) -> "tuple[Figure, list[list[Axes]]]":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(6.0, 3.2 * columns), 0.6 + 2.6 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True)
    for axes in grid.flat:
        axes.grid()
    return figure, grid.tolist()


def save_figure(figure: "Figure", path: Path) -> str:
    """Writes `path` as PNG and PDF, and returns the Markdown that shows it."""
    figure.savefig(path.with_suffix(".png"))
    figure.savefig(path.with_suffix(".pdf"), metadata={"CreationDate": None})
    return f"![{path.name}]({path.name}.png)"
