"""The tables and figures of the experiment with missing labels (the paper's Figs. 3 and 4)."""

from collections.abc import Sequence

import pandas as pd

import bench

from ..means import INTERVALS, draw_line, half_width, with_interval

NO_TERM = -1
ABLATION_MISSING = 0.5
EQUAL = 0.5
"""The factor that stands for c₁ = c₂ = 1: Adam ignores the scale of the loss."""


def findings(
    runs: pd.DataFrame, seeds: int, terms: Sequence[str], setup: bench.ExperimentSetup
) -> str:
    """`runs` has a line for each network. The first `seeds` seeds cover the whole grid."""
    grid = runs[(runs.dropped == NO_TERM) & (runs.seed < runs.seed.min() + seeds)]
    most = runs.samples.max()
    ablation = _ablation(runs[(runs.samples == most) & (runs.missing == ABLATION_MISSING)], terms)
    return "\n\n".join(
        [
            f"Accuracy is per label, in percent. {INTERVALS}",
            "## The scaling factor",
            f"c₂ is the factor and c₁ = 1 − c₂; {seeds} seeds. `modified` is the network of factor "
            "0 after ten steps of Eq. 6 with α = 0.1. `rescaled` is a control without knowledge: "
            "that network's probabilities divided by the share of labels kept.",
            _grid_table(grid),
            _grid_figure(grid, setup),
            "## Leaving out one term",
            f"{most:,} collages, {ABLATION_MISSING:.0%} of the labels missing, c₁ = c₂, "
            f"{runs.seed.nunique()} seeds. The differences are paired by seed.",
            _ablation_table(ablation),
            _ablation_figure(ablation, setup),
        ]
    )


def _grid_table(grid: pd.DataFrame) -> str:
    rows = []
    for (missing, samples), group in grid.groupby(["missing", "samples"]):
        plain = group[group.factor == 0]
        rows.append(
            {"missing": f"{missing:.0%}", "samples": samples}
            | {
                f"{factor:g}": with_interval(runs.accuracy)
                for factor, runs in group.groupby("factor")
            }
            | {"modified": with_interval(plain.modified), "rescaled": with_interval(plain.rescaled)}
        )
    return bench.markdown_table(rows)


@bench.figure_style()
def _grid_figure(grid: pd.DataFrame, setup: bench.ExperimentSetup) -> str:
    figure, (top, bottom) = setup.subplots(2, grid.missing.nunique())
    for upper, lower, (missing, group) in zip(top, bottom, grid.groupby("missing"), strict=True):
        for style, (samples, runs) in enumerate(group.groupby("samples")):
            draw_line(upper, runs, "factor", "accuracy", style, f"{samples:,} collages")
            draw_line(lower, runs, "factor", "modified", style, "")
        upper.set_title(f"{missing:.0%} of the labels missing")
        lower.set_xlabel("scaling factor")
    top[0].set_ylabel("accuracy (%)")
    bottom[0].set_ylabel("after output modification (%)")
    top[0].legend()
    return setup.save_figure(figure, "scaling")


def _ablation(runs: pd.DataFrame, terms: Sequence[str]) -> dict[str, pd.Series]:
    """The accuracy of each variant, by seed."""
    runs = runs.set_index("seed")
    plain, equal = runs[runs.factor == 0], runs[runs.factor == EQUAL]
    full = equal[equal.dropped == NO_TERM]
    return {
        "no constraint": plain.accuracy,
        "no constraint, modified": plain.modified,
        "all terms": full.accuracy,
        "all terms, modified": full.modified,
        **{
            f"without term {number}: {term}": equal[equal.dropped == number - 1].accuracy
            for number, term in enumerate(terms, 1)
        },
    }


def _ablation_table(variants: dict[str, pd.Series]) -> str:
    full = variants["all terms"]
    rows = [
        {
            "": name,
            "accuracy": with_interval(values),
            "against all terms": ""
            if values is full
            else with_interval(values - full, signed=True),
        }
        for name, values in variants.items()
    ]
    return bench.markdown_table(rows)


@bench.figure_style()
def _ablation_figure(variants: dict[str, pd.Series], setup: bench.ExperimentSetup) -> str:
    figure, ((axes,),) = setup.subplots(1, 1)
    names = [name.partition(":")[0] for name in variants]
    means = [values.mean() for values in variants.values()]
    errors = [half_width(values) for values in variants.values()]
    axes.errorbar(means, names, xerr=errors, fmt="o", color="0", capsize=3)
    axes.axvline(variants["all terms"].mean(), color="0.5", ls="--")
    axes.invert_yaxis()
    axes.set_xlabel("accuracy per label (%)")
    return setup.save_figure(figure, "ablation")
