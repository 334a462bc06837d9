"""The worst case against what rejection costs on clean data: defences compared at equal cost."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...cache.atomic_files import file_name
from ...evidence.cells import clean_key, headline_key
from ...evidence.manifest import NO_DEFENSE, RowInfo
from ..bounds import mean_and_deviation
from ..finished_run import Run
from ..table import threat_text
from .drawing import COLOURS, DASHES, MARKERS, Drawing, add_legend, panels

Rates = Sequence[Sequence[Run]]
"""For each run's own `--reject-rate`, in rising order, the runs that repeat one another."""


class Cost(NamedTuple):
    """What the horizontal axis shows."""

    stem: str
    name: str
    axis: str
    of: Callable[[Run, RowInfo], float]


CLEAN_ACCURACY = Cost(
    "tradeoff", "clean accuracy", "Clean accuracy (%)", lambda run, row: run.value(clean_key(row))
)
CLEAN_REJECTION = Cost(
    "rejection", "clean rejection", "Clean test samples rejected (%)", Run.clean_rejection
)


def defense_style(place: int) -> dict[str, Any]:
    """By its place among the defences. The first is no defence, which has no line."""
    return {
        "color": COLOURS[place % len(COLOURS)],
        "marker": MARKERS[(place + place // len(MARKERS)) % len(MARKERS)],
        "linestyle": DASHES[(place - 1) % len(DASHES)] if place else "",
    }


def worst_case_against(cost: Cost, rates: Rates) -> Iterator[Drawing]:
    """One for each ε, with a panel for each model."""
    manifest = rates[0][0].manifest
    lines: dict[tuple[str, str], list[RowInfo]] = {}
    for row in manifest.rows:
        lines.setdefault((row.model, row.defense_name), []).append(row)
    defenses = list(dict.fromkeys(defense for _, defense in lines))
    models = {row.model: row.title for row in manifest.rows if row.defense == NO_DEFENSE}
    for eps in manifest.eps if len(defenses) > 1 else ():
        figure, axes = panels(len(models), 2.8 if len(models) > 1 else 3.4)
        by_model = dict(zip(models, axes, strict=True))
        curves = [(line, _curve(cost, rows, eps, rates)) for line, rows in lines.items()]
        if all(np.isnan(curve[:, 2]).all() for _, curve in curves):
            continue
        for (model, defense), curve in curves:
            x, x_error, y, y_error = curve.T
            place = defenses.index(defense)
            label, style = defense if place else "no defence", defense_style(place)
            by_model[model].errorbar(x, y, y_error, x_error, elinewidth=0.7, label=label, **style)
        for model, panel in by_model.items():
            panel.set_title(models[model])
            panel.grid()
        figure.supxlabel(cost.axis, size=9)
        figure.supylabel("Worst-case accuracy (%)", size=9)
        add_legend(figure, axes, columns=min(len(models) + 1, 4))
        caption = f"One point for each reject rate, placed at the {cost.name} that was measured."
        if any(len(repeats) > 1 for repeats in rates):
            caption += " Points are means over the repeats, and bars one standard deviation."
        title = f"Worst case against {cost.name}, {threat_text(manifest, eps)}"
        yield Drawing(file_name(cost.stem, eps), title, caption, figure)


def _curve(cost: Cost, rows: list[RowInfo], eps: float, rates: Rates) -> np.ndarray:
    """[points, 4]: the cost and the worst case, each followed by its deviation."""
    points = [
        [
            *mean_and_deviation([cost.of(run, row) for run in repeats]),
            *mean_and_deviation([run.value(headline_key(row, eps)) for run in repeats]),
        ]
        for row in rows
        for repeats in (rates if row.defense != NO_DEFENSE and not row.reject_rate else rates[:1])
    ]
    return np.array(sorted(points))
