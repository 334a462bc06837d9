"""Draws a mean over seeds as a line with 95% error bars."""

from typing import TYPE_CHECKING

from ..means import half_width

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

# Told apart by shape and dashes, so that they read in grey.
_STYLES = (("o", "-", "0"), ("s", "--", "0.35"), ("^", ":", "0.15"), ("D", "-.", "0.5"))


def draw_line(axes: "Axes", runs: "DataFrame", x: str, y: str, style: int, label: str) -> None:
    """The mean of the column `y` at each value of the column `x`."""
    groups = runs.groupby(x)[y]
    means, (marker, dashes, shade) = groups.mean(), _STYLES[style % len(_STYLES)]
    errors = groups.agg(half_width)
    axes.errorbar(
        means.index, means, errors, marker=marker, ls=dashes, color=shade, capsize=3, label=label
    )
