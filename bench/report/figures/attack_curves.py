"""Quality against ε under each attack: Figs. 3 and 4 of Melacci et al."""

from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np

from ...evidence.cells import Key, clean_key
from ...evidence.manifest import RowInfo
from ..finished_run import Run
from ..table import THREAT_TITLES
from .drawing import Drawing, add_legend, label_radii, panels, row_style


def quality_against_radius(runs: Sequence[Run]) -> Iterator[Drawing]:
    """One figure for each threat. `runs` are repeats of one another, and are averaged."""
    manifest = runs[0].manifest
    radii = [eps for eps in manifest.eps if eps > 0]
    metric = "accuracy" if manifest.exclusive else "f1_main"

    def curve(row: RowInfo, threat: str, attack: str) -> np.ndarray:
        keys = [clean_key(row), *(Key(row.model, row.defense, threat, attack, e) for e in radii)]
        return np.mean([[run.value(key, metric) for key in keys] for run in runs], 0)

    for threat, name in THREAT_TITLES.items():
        curves = {
            attack.title: [(row, curve(row, threat, attack.name)) for row in manifest.rows]
            for attack in manifest.attacks
            if threat in attack.threats and attack.column
        }
        curves = {t: c for t, c in curves.items() if any(np.isfinite(v[1:]).any() for _, v in c)}
        if not curves:
            continue
        columns = min(4, len({row.defense for row in manifest.rows}))
        legend = 0.2 + 0.2 * ceil(len(manifest.rows) / columns)
        figure, axes = panels(len(curves), 2.4 if len(curves) > 1 else 3.4, legend)
        for panel, (title, by_row) in zip(axes, curves.items(), strict=True):
            for row, values in by_row:
                style = row_style(row, manifest.rows)
                panel.plot([0, *radii], values, label=row.title, clip_on=False, **style)
            panel.set(title=title, ylim=(0, 100))
            panel.grid(axis="y")
        label_radii(figure, axes, manifest)
        figure.supylabel(f"{'Accuracy' if metric == 'accuracy' else 'F1Main'} (%)", size=9)
        add_legend(figure, axes, columns if len(curves) > 1 else min(columns, 3))
        caption = (
            "Solid lines have no defence. Only the marked points are measured. A rejection is an "
            "error at ε = 0 and safe beyond, so a line can rise."
        )
        if len(runs) > 1:
            caption += f" Means of {len(runs)} runs."
        yield Drawing(f"radius-{threat}", f"{name}: quality against ε", caption, figure)
