"""A bar for each row, showing its certified, worst-case and clean accuracy."""

from math import inf
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..bounds import Bounds, bounds_of
from ..caption import failure_sentences
from ..run_groups import Study
from ..table import middle_radius, threat_text
from .drawing import NARROW, Drawing, add_legend, panels

_CERTIFIED, _HELD, _LOST = "#4a90c4", "#b5d8f0", "#f3e3d9"
_THICK = 0.36
_LETTERS = 48
"""What fits above a bar."""


def headline(study: Study) -> Drawing:
    manifest, eps = study.manifest, middle_radius(study.manifest)
    entries = bounds_of(study, eps)
    figure, (panel,) = panels(1, height=0.7 + 0.4 * len(entries), extra=0.3)
    figure.set_figwidth(NARROW)
    finite = [end for one in entries for end in (*one.uppers, *one.interval) if 0 < end < inf]
    end = 100 if eps < inf else 1.1 * max(finite, default=1)
    unit = "%" if eps < inf else ""
    certified = any(bounds.lower >= 0 for bounds in entries)
    for place, bounds in enumerate(entries):
        if eps < inf:
            panel.barh(place, bounds.clean, _THICK, color=_LOST, label="Clean")
        _draw(panel, place, bounds, end, "Open" if certified else "Not evaded")
        shown = bounds.upper_text + unit if bounds.upper >= 0 else "no worst case"
        above: dict[str, Any] = {"y": place - 0.24, "va": "bottom", "in_layout": False}
        doubted = bounds.upper >= 0 and bounds.entry.in_doubt
        shown += ", in doubt" if doubted else ""
        panel.text(0, s=_clipped(bounds.entry.title, _LETTERS - len(shown)), **above)
        panel.text(end, s=shown, ha="right", weight="normal" if doubted else "bold", **above)
    name = "Accuracy (%)" if eps < inf else "Median distance to an evasion"
    panel.set(xlim=(0, end), ylim=(len(entries) - 0.6, -0.7), yticks=[])
    panel.set_xlabel(fill(f"{name}, {threat_text(manifest, eps)}", _LETTERS))
    panel.spines["left"].set_visible(False)
    add_legend(figure, [panel], columns=4, handlelength=1, columnspacing=0.8, handletextpad=0.4)
    caption = "Blue ends at the worst case, the figure on the right."
    if certified:
        caption += " On these samples the truth lies between the ends of dark and light blue."
        caption = " ".join([caption, *failure_sentences(study.runs)])
    if any(bounds.upper >= 0 and bounds.entry.in_doubt for bounds in entries):
        caption += " A figure in doubt may be too high."
    stem = "headline" if len(study.runs) == 1 else "comparison"
    return Drawing(stem, "The worst case of each row", caption, figure)


def _draw(panel: Axes, place: int, bounds: Bounds, end: float, held: str) -> None:
    for value, colour, label in (
        (bounds.upper, _HELD, held),
        (bounds.lower, _CERTIFIED, "Certified"),
    ):
        if value >= 0:
            panel.barh(place, min(value, end), _THICK, color=colour, label=label)
    if len(bounds.uppers) > 1:
        places = [place] * len(bounds.uppers)
        panel.plot(bounds.uppers, places, "ko", mfc="white", clip_on=False, label="One run")
    elif bounds.upper >= 0:
        ends = np.minimum(bounds.interval, end)
        panel.plot(ends, [place] * 2, "k|-", lw=0.9, clip_on=False, label="95% interval")


def _clipped(title: str, most: int) -> str:
    return title if len(title) <= most else f"{title[: most // 2]}…{title[1 - most // 2 :]}"
