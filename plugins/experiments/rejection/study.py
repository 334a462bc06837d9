"""Tries to make knowledge win: chooses a variant of `kb-reject` on validation data.

First the heads are chosen, and then, for those heads, the weighting and the stacking.
"""

from dataclasses import dataclass
from itertools import product

import bench

from .benchmarks import BASELINE, Benchmark
from .runs import Run, Variant, run_defenses

WEIGHTINGS = ("given", "equal", "balanced")


@dataclass(frozen=True)
class Study:
    chosen: Variant | None
    """None if no variant can be fitted."""
    worst_cases: dict[Variant, float]
    """In percent of the validation samples."""
    baseline: float
    samples: int
    refusals: dict[Variant, str]


def choose_variant(setup: bench.ExperimentSetup, benchmark: Benchmark, model: str) -> Study:
    worst_cases: dict[Variant, float] = {}
    refusals: dict[Variant, str] = {}

    def best_of(name: str, variants: list[Variant], *others: str) -> tuple[Variant | None, Run]:
        run = run_defenses(
            *(setup, benchmark, model, name),
            defenses=others,
            variants=variants,
            on_validation=True,
            samples=benchmark.study_samples,
            budget="quick",
        )
        refusals.update({one: run.refusals[one.row] for one in variants if one.row in run.refusals})
        fitted = [one for one in variants if one not in refusals]
        worst_cases.update({one: 100 * run.held(one.row).mean() for one in fitted})
        # Of equals, the first and so the plainest.
        return max(fitted, key=worst_cases.__getitem__, default=None), run

    heads = benchmark.heads[0]
    if len(benchmark.heads) > 1:
        best, _ = best_of("study-heads", list(map(Variant, benchmark.heads)))
        heads = best.heads if best else heads
    ways = product((False, True), WEIGHTINGS)
    variants = [Variant(heads, weighting, stacked) for stacked, weighting in ways]
    best, run = best_of("study-weightings", variants, BASELINE)
    baseline = run.held(BASELINE)
    return Study(best, worst_cases, 100 * baseline.mean(), len(baseline), refusals)
