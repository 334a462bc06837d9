"""Whether one row's worst case beats another's, judged on the same samples."""

from collections.abc import Iterator

import pandas as pd

import bench

Row = tuple[str, str]
"""A model and a defence."""

CAPTION = (
    "Samples that hold in one row's worst case and not in the other's, the difference in points "
    "with its 95% interval, and the two-sided p of McNemar's exact test. These are not corrected "
    "for the number of pairs, and cover the choice of samples, not of split or seed."
)


def survivors(samples: pd.DataFrame) -> dict[Row, set[int]]:
    """Each row's samples that are correct when clean and never evaded."""
    return {
        (str(model), str(defense)): set(
            own.query("clean == 'correct' and evaded_at.isna()")["index"]
        )
        for (model, defense), own in samples.groupby(["model", "defense"])
    }


def table(samples: pd.DataFrame) -> str:
    rows = survivors(samples)
    lines = [
        {"claim": claim, "A": "/".join(first), "B": "/".join(second)}
        | compared(samples, first, second)
        for claim, first, second in _pairs(list(samples["model"].unique()))
        if first in rows and second in rows
    ]
    return bench.markdown_table(lines)


def compared(samples: pd.DataFrame, first: Row, second: Row) -> dict[str, object]:
    from scipy.stats import binomtest

    held, total = survivors(samples), samples["index"].nunique()
    won, lost = len(held[first] - held[second]), len(held[second] - held[first])
    p = binomtest(won, won + lost).pvalue if won + lost else 1.0
    low, high = bench.paired_interval(lost, won, total)
    return {
        "only A": won,
        "only B": lost,
        "A − B": f"{100 * (won - lost) / total:+.1f} ({low:+.1f} to {high:+.1f})",
        "p": "< 0.001" if p < 0.001 else f"{p:.3f}",
    }


def certain(result: bench.Result) -> str:
    """Which claims the certificates settle on these samples, whatever a stronger attack finds."""

    figures = result.summary.query("threat == 'all'").set_index(["model", "defense", "attack"])
    # Without a certificate, the lower bound is 0.
    low = figures["accuracy"].xs("certified", level="attack").fillna(0)
    high = figures["accuracy"].xs("worst-case", level="attack")
    lines = []
    for claim, a, b in _pairs(list(result.summary["model"].unique())):
        if a in high and b in high:
            verdict = (
                "certain" if low[a] > high[b] else "certainly not" if high[a] <= low[b] else "open"
            )
            lines.append(
                {"claim": claim, "A": "/".join(a), "A lies in": f"{low[a]:.1f}–{high[a]:.1f}"}
                | {
                    "B": "/".join(b),
                    "B lies in": f"{low[b]:.1f}–{high[b]:.1f}",
                    "A beats B": verdict,
                }
            )
    return bench.markdown_table(lines)


def _pairs(models: list[str]) -> Iterator[tuple[str, Row, Row]]:
    """Each claim of the paper, the row that it favours, and the row that this should beat."""
    plain = {model: model.partition("+")[0] for model in models}
    constrained = [model for model in models if plain[model] != model]
    for model in constrained:
        yield "training with rules helps", (model, "none"), (plain[model], "none")
    for model in models:
        yield "rejection helps", (model, "kb-reject"), (model, "none")
    for model in constrained:
        yield "both beat rejection alone", (model, "kb-reject"), (plain[model], "kb-reject")
    for model in models:
        yield "rules reject better than NR", (model, "kb-reject"), (plain[model], "nr")
