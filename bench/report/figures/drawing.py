"""What the figures share. Shape and dash tell the series apart, so colour is never needed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from textwrap import shorten
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...evidence.manifest import NO_DEFENSE, Manifest, RowInfo
from ..table import threat_text

MAKER = "bench report"
# Okabe and Ito's palette, from dark to light.
COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MARKERS = "os^DvPX"
DASHES = (":", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)), (0, (1, 3)))

NARROW = 3.8
"""In inches. Across a phone's screen, its text of 9 points is 11 pixels high."""

_MOST_COLUMNS = 3


@dataclass(frozen=True)
class Drawing:
    name: str
    """The files' stem."""
    title: str
    caption: str
    figure: Figure
    on_page: bool = True
    """False if the page shows the same in a form of its own, and only names the file."""

    def rendered(self) -> dict[str, bytes]:
        """The files' contents by suffix, marked as ours and without a date."""
        image, pdf = png(self.figure), BytesIO()
        self.figure.set_layout_engine("none")  # laying out is half the cost of saving
        self.figure.savefig(pdf, format="pdf", metadata={"Creator": MAKER, "CreationDate": None})
        return {"png": image, "pdf": pdf.getvalue()}


def png(figure: Figure) -> bytes:
    content = BytesIO()
    figure.savefig(content, format="png", metadata={"Software": MAKER})
    return content.getvalue()


class _NotebookFigure(Figure):
    """A notebook shows it although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        return png(self)


def panels(count: int, height: float, extra: float = 0.7) -> tuple[Figure, list[Axes]]:
    """`count` panels with the same scales, and `extra` inches for a legend."""
    rows = math.ceil(count / _MOST_COLUMNS)
    columns = math.ceil(count / rows)
    size = (max(5.0, 0.6 + 2.8 * columns), height * rows + extra)
    figure = _NotebookFigure(size, layout="constrained")
    first = figure.add_subplot(rows, columns, 1)
    others = (
        figure.add_subplot(rows, columns, place, sharex=first, sharey=first)
        for place in range(2, count + 1)
    )
    return figure, [first, *others]


def add_legend(figure: Figure, axes: Sequence[Axes], columns: int = 3, **style: Any) -> None:
    """One legend above all panels."""
    entries: dict[str, Artist] = {}
    for panel in axes:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), [*entries], loc="outside upper center", ncols=columns, **style)


def label_radii(figure: Figure, axes: Sequence[Axes], manifest: Manifest) -> None:
    """Makes the shared horizontal axis that of ε."""
    domain = shorten(manifest.domain, 44, placeholder=" …")
    figure.supxlabel(f"ε ({threat_text(manifest)}), for inputs in {domain}", size=9)
    if manifest.norm.counts:
        axes[0].xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def row_style(row: RowInfo, rows: Sequence[RowInfo]) -> dict[str, Any]:
    """A shape and a colour for each model; a solid line without a defence, a dash for each one."""
    model = list(dict.fromkeys(other.model for other in rows)).index(row.model)
    style = {"color": COLOURS[model % len(COLOURS)], "marker": MARKERS[model % len(MARKERS)]}
    if row.defense == NO_DEFENSE:
        return style
    defenses = list(dict.fromkeys(other.defense for other in rows if other.defense != NO_DEFENSE))
    dash = DASHES[defenses.index(row.defense) % len(DASHES)]
    return style | {"linestyle": dash, "markerfacecolor": "white"}
