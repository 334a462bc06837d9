"""Quality against ε: Figs. 3 and 4 of Melacci et al., and the same for the worst case."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...evidence.cells import Key, clean_key
from ...evidence.manifest import CERTIFIED, WORST_CASE, Manifest, RowInfo
from ..result import Result
from .style import THREAT_NAMES, Drawing, add_legend, label_radii, panels, row_style

_MOST_LINES = 8


def quality_against_radius(runs: Sequence[Result]) -> Iterator[Drawing]:
    """One figure for each threat. `runs` are repeats of one another, and are averaged."""
    manifest = runs[0].manifest
    radii = [eps for eps in manifest.eps if eps > 0]
    summaries = [run.summary.set_index(list(Key._fields)) for run in runs]

    def curve(row: RowInfo, threat: str, attack: str, metric: str) -> np.ndarray:
        keys = [clean_key(row), *(Key(row.model, row.defense, threat, attack, e) for e in radii)]
        return np.mean([lines.loc[keys, metric].to_numpy(float) for lines in summaries], 0)

    for threat, name in THREAT_NAMES.items():
        if threat == "all" and len(runs) == 1 and len(runs[0].curve):
            continue  # the curve shows it at every radius
        metric = "accuracy" if manifest.exclusive or threat == "all" else "f1_main"
        curves = {
            title: [(row, curve(row, threat, attack, metric)) for row in rows]
            for title, (attack, rows) in _layout(manifest, threat).items()
        }
        curves = {t: c for t, c in curves.items() if any(np.isfinite(v[1:]).any() for _, v in c)}
        if not curves:
            continue
        columns = min(4, len({row.defense for row in manifest.rows}))
        legend = 0.2 + 0.2 * -(-len(manifest.rows) // columns)
        figure, axes = panels(len(curves), 2.4 if len(curves) > 1 else 3.4, legend)
        for panel, (title, by_row) in zip(axes, curves.items(), strict=True):
            for row, values in by_row:
                style = row_style(row, manifest.rows)
                panel.plot([0, *radii], values, label=row.title, clip_on=False, **style)
                if threat == "all" and manifest.certifiers:
                    lowest = curve(row, threat, CERTIFIED, metric)
                    panel.fill_between(
                        [0, *radii], lowest, values, color=style["color"], alpha=0.15, lw=0
                    )
            panel.set(title=title, ylim=(0, 100))
            panel.grid(axis="y")
        label_radii(figure, axes, manifest)
        figure.supylabel(f"{'Accuracy' if metric == 'accuracy' else 'F1Main'} (%)", size=9)
        add_legend(figure, axes, columns if len(curves) > 1 else min(columns, 3))
        stem = f"radius-{WORST_CASE if threat == 'all' else threat}"
        yield Drawing(
            stem, f"{name}: quality against ε", _caption(threat, len(runs), manifest), figure
        )


def _layout(manifest: Manifest, threat: str) -> dict[str, tuple[str, list[RowInfo]]]:
    """Each panel's attack and rows, by its title."""
    if threat != "all":
        shown = [a for a in manifest.attacks if threat in a.threats and a.column]
        return {attack.title: (attack.name, manifest.rows) for attack in shown}
    if len(manifest.rows) <= _MOST_LINES:
        return {"": (WORST_CASE, manifest.rows)}
    return {
        f"Defence: {defense}": (WORST_CASE, [r for r in manifest.rows if r.defense == defense])
        for defense in dict.fromkeys(row.defense for row in manifest.rows)
    }


def _caption(threat: str, repeats: int, manifest: Manifest) -> str:
    sentences = ["Solid lines have no defence. Only the marked points are measured."]
    if threat != "all":
        sentences.append("A rejection is an error at ε = 0 and safe beyond, so a line can rise.")
    elif manifest.certifiers:
        sentences.append("Each band reaches down to the certified accuracy.")
    if repeats > 1:
        sentences.append(f"Means of {repeats} runs.")
    return " ".join(sentences)
