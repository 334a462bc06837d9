"""Clean and worst-case accuracy of every row, with their intervals."""

from collections.abc import Iterator
from typing import Any

from ...evidence.cells import Key, certified_key, clean_key, headline_key
from ..result import Result
from ..table import threat_text
from .style import COLOURS, Drawing, add_legend, panels

_CLEAN: dict[str, Any] = {
    "marker": "o",
    "color": "0.45",
    "markerfacecolor": "white",
    "label": "Clean",
}
_WORST: dict[str, Any] = {"marker": "s", "color": COLOURS[1], "label": "Worst case"}
_CERTIFIED: dict[str, Any] = {"marker": ">", "color": COLOURS[2], "label": "Certified"}
_OPEN = "#f6d5b8"
_APART = 0.14


def headline(result: Result) -> Iterator[Drawing]:
    manifest, rows = result.manifest, result.manifest.rows
    if not manifest.eps:
        return
    lines = result.summary.set_index(list(Key._fields))
    figure, axes = panels(len(manifest.eps), height=0.7 + 0.3 * len(rows), extra=0.3)
    for panel, eps in zip(axes, manifest.eps, strict=True):
        clean = lines.loc[[clean_key(row) for row in rows]]
        worst = lines.loc[[headline_key(row, eps) for row in rows]]
        for shown, shift, style in ((clean, -_APART, _CLEAN), (worst, _APART, _WORST)):
            value, low, high = shown[["accuracy", "ci_low", "ci_high"]].to_numpy(float).T
            places = [place + shift for place in range(len(rows))]
            errors = [value - low, high - value]
            panel.errorbar(value, places, xerr=errors, linestyle="", clip_on=False, **style)
        if manifest.certifiers:
            lowest = lines.loc[[certified_key(row, eps) for row in rows], "accuracy"].to_numpy(
                float
            )
            panel.plot(lowest, places, linestyle="", clip_on=False, zorder=3, **_CERTIFIED)
            panel.barh(places, value - lowest, 0.3, lowest, color=_OPEN, label="Open")
        for place in worst["accuracy"].isna().to_numpy().nonzero()[0]:
            panel.text(1, place + _APART, "no worst case", va="center", color="0.35")
        panel.set_yticks(range(len(rows)), [row.title for row in rows])
        panel.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5), xlabel="Accuracy (%)")
        panel.set_title(threat_text(manifest, eps))
        panel.grid()
        panel.label_outer()
    add_legend(figure, axes, columns=4)
    caption = "Bars are exact 95% intervals. A rejected clean sample is an error in both figures."
    if manifest.certifiers:
        caption += " On these samples, the true accuracy lies in the shaded bracket."
    yield Drawing("headline", "Clean and worst-case accuracy", caption, figure)
