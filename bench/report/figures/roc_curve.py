"""Each detector's ROC curve against the attack that knows it."""

from collections.abc import Iterator

from ...cache.atomic_files import file_name
from ...evidence.manifest import NO_DEFENSE
from ..finished_run import Run
from ..table import threat_text
from .drawing import Drawing, add_legend, panels
from .rejection_tradeoff import defense_style

_CAPTION = (
    "Each point is a threshold. Positives are the clean samples that are classified right, and "
    "negatives the least suspected wrong answer that was found for each. Under the diagonal, "
    "the detector trusts an attack more than a clean input."
)


def roc_curves(run: Run) -> Iterator[Drawing]:
    """One for each ε, with a panel for each model."""
    manifest = run.manifest
    names = {row.defense: row.defense_name for row in manifest.rows}
    defenses = list(dict.fromkeys(names.values()))
    titles = {row.model: row.title for row in manifest.rows if row.defense == NO_DEFENSE}
    curves = run.roc.dropna(subset="fpr")
    for eps in (eps for eps in manifest.eps if (curves["eps"] == eps).any()):
        at_eps = curves[curves["eps"] == eps]
        models = list(at_eps["model"].unique())
        figure, axes = panels(len(models), 2.8 if len(models) > 1 else 3.8)
        for model, panel in zip(models, axes, strict=True):
            for defense, curve in at_eps[at_eps["model"] == model].groupby("defense", sort=False):
                name = names[str(defense)]
                style = defense_style(defenses.index(name))
                panel.plot(
                    100 * curve["fpr"], 100 * curve["tpr"], label=name, markevery=0.15, **style
                )
            panel.plot([0, 100], [0, 100], color="0.7", linewidth=0.7, zorder=0)
            panel.set(title=titles[model], xlim=(-2, 102), ylim=(-2, 102))
            panel.grid()
        figure.supxlabel("Wrong answers accepted (%)", size=9)
        figure.supylabel("Right clean samples accepted (%)", size=9)
        add_legend(figure, axes, columns=min(len(models) + 1, 4))
        title = f"ROC curves against an adaptive attack, {threat_text(manifest, eps)}"
        yield Drawing(file_name("roc", eps), title, _CAPTION, figure)
