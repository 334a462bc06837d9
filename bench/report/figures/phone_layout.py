"""Lays a figure out again for a phone, where shrinking it would leave its text unreadable."""

from math import ceil
from textwrap import fill

from matplotlib.figure import Figure

from .drawing import NARROW, add_legend

_PANEL_HEIGHT, _LEGEND_LINE = 2.3, 0.2
_LETTERS = 50
"""What fits across it."""
_LETTERS_OF_A_HANDLE = 8


def stack_panels(figure: Figure) -> None:
    """One panel under another, with as many columns of the legend as fit."""
    grid = figure.add_gridspec(len(figure.axes), 1)
    for place, panel in enumerate(figure.axes):
        panel.set_subplotspec(grid[place])
        if panel.get_xscale() == "linear":
            panel.locator_params("x", nbins=5)
    lines = 0
    for legend in list(figure.legends):
        labels = [text.get_text() for text in legend.get_texts()]
        across = max(1, _LETTERS // (_LETTERS_OF_A_HANDLE + max(map(len, labels), default=0)))
        lines += ceil(len(labels) / across)
        legend.remove()
        add_legend(figure, figure.axes, across, handlelength=2.6, columnspacing=1)
    for text in figure.texts:
        if not text.get_rotation():
            text.set_text(fill(text.get_text(), _LETTERS))
    figure.set_size_inches(NARROW, 0.6 + _PANEL_HEIGHT * len(figure.axes) + _LEGEND_LINE * lines)
    figure.set_layout_engine("constrained")
