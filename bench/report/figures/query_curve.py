"""The worst case against the queries that were spent."""

from math import ceil

from ...evidence.cells import of_row
from ..finished_run import Run
from ..table import threat_text
from .drawing import Drawing, add_legend, panels, row_style

_LEGEND_COLUMNS = 3


def query_curve(run: Run) -> list[Drawing]:
    """A panel for each ε and a line for each row. Nothing for a run without a limit."""
    curves, rows = run.query_curve, run.manifest.rows
    if curves.empty:
        return []
    radii = curves["eps"].unique().tolist()
    figure, axes = panels(len(radii), 2.9, 0.1 + 0.2 * ceil(len(rows) / _LEGEND_COLUMNS))
    for panel, eps in zip(axes, radii, strict=True):
        for row in rows:
            if len(lines := of_row(curves[curves["eps"] == eps], row)):
                style = row_style(row, rows)
                style |= {"markevery": [len(lines) - 1], "clip_on": False}
                x, y = lines["queries"], lines["worst_case"]
                panel.step(x, y, where="post", label=row.title, **style)
        panel.set(title=threat_text(run.manifest, eps), ylim=(0, 101))
        panel.set_xlim(0, 1.03 * max(1, curves["queries"].max()))
        panel.grid()
    figure.supxlabel("Queries for each sample, on average", size=9)
    figure.supylabel("Worst-case accuracy (%)", size=9)
    add_legend(figure, axes, _LEGEND_COLUMNS, handlelength=2.6)
    caption = "A line that still falls at its end would go lower with more queries."
    return [Drawing("queries", "The worst case against queries", caption, figure)]
