"""Each defence's paired difference from the baseline, in a panel for each model."""

import math
from collections.abc import Sequence

import bench

from .benchmarks import BASELINE
from .report import ALPHA, direction
from .standings import Standings

_MOST_COLUMNS = 4


def draw_differences(setup: bench.ExperimentSetup, boards: Sequence[Standings]) -> str:
    """Returns the Markdown that shows the figure."""
    names = list(dict.fromkeys(name for board in boards for name in board.lines["defense"]))
    names.remove(BASELINE)
    rows = math.ceil(len(boards) / _MOST_COLUMNS)
    columns = math.ceil(len(boards) / rows)
    size = (max(7.5, 2.6 + 2.2 * columns), 0.6 + rows * (0.5 + 0.22 * len(names)))
    with bench.figure_style():
        figure, grid = setup.subplots(rows, columns, size)
        for axes, board in zip(grid.flat, boards, strict=False):
            axes.set_title(board.title)
            axes.axvline(0, color="0.4", linewidth=0.8)
            axes.tick_params(labelbottom=True)
            for line in board.lines.dropna(subset="difference").to_dict("records"):
                place = names.index(line["defense"])
                axes.hlines(place, line["difference_low"], line["difference_high"], color="0.1")
                fill = "0.1" if direction(line) else "white"
                axes.plot(line["difference"], place, "o", color="0.1", markerfacecolor=fill)
                if line["too_high"]:
                    axes.annotate(" †", (line["difference_high"], place), va="center")
        for axes in grid.flat[len(boards) :]:
            axes.set_visible(False)
        grid[0, 0].set_yticks(range(len(names)), names)
        grid[0, 0].set_ylim(len(names) - 0.5, -0.5)
        figure.supxlabel(
            f"Worst case less that of {BASELINE}, in points, with its 95% interval\n"
            f"Filled: Holm's p < {ALPHA}. †: may be too high",
            fontsize="medium",
        )
        return setup.save_figure(figure, "leaderboard")
