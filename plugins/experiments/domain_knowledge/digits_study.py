"""Beyond the paper: every model and defence on digits, in the worst case and at equal cost."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

import bench

from ..means import with_deviation
from . import paired_tests

MODELS = ("small", "small+c", "small+at", "small+c+at")
DEFENSES = ("kb-reject", "kb-reject-proof", "kb-repair", "nr", "kb-learned")
_REJECTING = tuple(name for name in DEFENSES if name != "kb-repair")
_SECONDS_A_SAMPLE = 0.4
"""For all rows at one reject rate, on one core."""


@dataclass(frozen=True)
class Size:
    seeds: int
    reject_rates: tuple[float, ...]
    samples: int
    budget: str = "paper"
    certifying_budget: str = "standard"


SIZES = {
    "small": Size(seeds=5, reject_rates=(0.1, 0.2), samples=200),
    "paper": Size(seeds=5, reject_rates=(0.05, 0.1, 0.2), samples=500),
}


def run(setup: bench.ExperimentSetup) -> str:
    size = SIZES[setup.size]
    usual: dict[str, Any] = {"task": "digits", "samples": size.samples, "budget": size.budget}
    first, *further = size.reject_rates
    suffixes = {first: ""} | {rate: f"@{rate:g}" for rate in further}
    defenses = [*DEFENSES, *(name + suffixes[rate] for rate in further for name in _REJECTING)]
    results = [
        setup.run(
            f"seed-{seed}",
            model=MODELS,
            defense=defenses,
            attack="worst-case",
            reject_rate=first,
            seed=seed,
            **usual,
        )
        for seed in range(setup.seed, setup.seed + size.seeds)
    ]
    setup.report(results)
    codes = sorted({diagnostic.code for result in results for diagnostic in result.diagnostics})
    blocks = [
        f"In percent of {size.samples} test samples, at ε = {results[0].summary['eps'].max():g} in "
        f"L2 and the {size.budget} budget; mean ± deviation over {size.seeds} seeds. "
        "`report.html` plots the worst case against the measured rejection."
    ]
    if codes:
        blocks[0] += f" Diagnostics apply there: {', '.join(codes)}."
    for rate, suffix in suffixes.items():
        blocks += [
            f"## Defences may reject {100 * rate:g}% of clean validation data",
            table(results, suffix),
        ]
    return "\n\n".join([*blocks, "## What is certain", certain(setup)])


def certain(setup: bench.ExperimentSetup) -> str:
    samples = SIZES[setup.size].samples
    result = setup.run(
        "certified",
        task="digits",
        samples=samples,
        model=MODELS[:2],
        defense=("kb-reject", "nr"),
        attack="worst-case",
        certify=True,
        budget=SIZES[setup.size].certifying_budget,
    )
    return (
        f"Accuracy in percent on {samples} test samples, for seed {setup.seed}, with 10% of clean "
        "validation data rejected. Each row's true figure lies between its certified accuracy and "
        "its worst case. A claim is certain on these samples where A's lower bound is above B's "
        "upper bound. Other samples or seeds may differ.\n\n" + paired_tests.certain(result)
    )


def seconds(setup: bench.ExperimentSetup) -> float:
    size = SIZES[setup.size]
    return _SECONDS_A_SAMPLE * size.samples * size.seeds * len(size.reject_rates)


def table(repeats: list[bench.Result], suffix: str) -> str:
    """The rejecting defences whose names end in `suffix`, and the rows that reject nothing."""
    lines = []
    summaries = pd.concat([result.summary for result in repeats], ignore_index=True)
    for (model, defense), own in summaries.groupby(["model", "defense"], sort=False):
        name = str(defense).partition("@")[0]
        if name in _REJECTING and defense != name + suffix:
            continue
        clean = own[own["attack"] == "clean"]
        lines.append(
            {
                "model": model,
                "defence": name,
                "clean": with_deviation(clean["accuracy"]),
                "clean rejection": with_deviation(100 * clean["rejected"] / clean["samples"]),
                "worst case": with_deviation(own.loc[own["threat"] == "all", "accuracy"]),
            }
        )
    return bench.markdown_table(lines)


EXPERIMENT = bench.Experiment(
    name="digits-study",
    title="Does knowledge help in the worst case? Digits",
    summary="The worst case of every built-in defence on digits, at equal clean rejection",
    run=run,
    seconds=seconds,
)

CERTAIN = bench.Experiment(
    name="digits-certain",
    title="Which claims are certain? Digits",
    summary="The last part of digits-study alone: the claims that certificates settle",
    run=certain,
    seconds=lambda setup: 3 * _SECONDS_A_SAMPLE * SIZES[setup.size].samples,
    in_all=(),
)
