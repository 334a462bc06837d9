"""Summarises a record of strength.py: what each search breaks, and how it compares with another.

python benchmarks/strength_report.py RECORD [--against EARLIER]
"""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

_CASE = ["suite", "case", "row"]


def evasions_by_search(record: pd.DataFrame) -> pd.DataFrame:
    """A search gets only the samples that those before it left, so these are its own gains."""
    counts = pd.DataFrame([json.loads(text) for text in record.searches])
    by_suite = counts.groupby(record.suite, sort=False).sum().astype(int).T
    return by_suite.loc[by_suite.sum(axis=1).sort_values(ascending=False).index]


def cost_of_rejection(record: pd.DataFrame) -> pd.Series:
    """Each rejecting row's passes over those of its plain row, with the seeds summed."""
    rows = record.groupby(_CASE, sort=False).passes.sum()
    plain = [(suite, case, f"{row.rpartition('/')[0]}/none") for suite, case, row in rows.index]
    ratios = (rows / rows.reindex(plain).to_numpy()).rename("times the plain row's passes")
    return ratios[~rows.index.isin(plain)].dropna()


def compared(record: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """On the seeds that both have. A case is weaker if its mean is above every earlier figure."""
    both = record.merge(earlier, on=[*_CASE, "seed"], suffixes=("", "_earlier"))
    cases = both.groupby(_CASE, sort=False)
    return pd.DataFrame(
        {
            "earlier": cases.figure_earlier.agg(_listed),
            "now": cases.figure.agg(_listed),
            "passes": cases.passes.sum() / cases.passes_earlier.sum(),
            "weaker": cases.figure.mean().round(5) > cases.figure_earlier.max(),
            "stronger": cases.figure.mean().round(5) < cases.figure_earlier.min(),
        }
    )


def _listed(figures: pd.Series) -> str:
    return ", ".join(f"{figure:.4g}" for figure in figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("record", type=Path)
    parser.add_argument("--against", type=Path, metavar="EARLIER")
    options = parser.parse_args()
    record = pd.read_csv(options.record)
    print(evasions_by_search(record).to_markdown())
    if len(ratios := cost_of_rejection(record)):
        print(f"\n{ratios.reset_index().to_markdown(index=False, floatfmt='.1f')}")
    if options.against:
        cases = compared(record, pd.read_csv(options.against))
        print(f"\n{cases.reset_index().to_markdown(index=False, floatfmt='.2f')}")
        suites = cases.groupby("suite", sort=False)
        totals = suites[["weaker", "stronger"]].sum().assign(cases=suites.size())
        totals["passes, geometric mean"] = suites.passes.agg(geometric_mean).round(2)
        print(f"\n{totals.to_markdown()}")


if __name__ == "__main__":
    main()
