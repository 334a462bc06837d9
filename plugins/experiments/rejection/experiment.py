"""`bench reproduce rejection`: every rejecting defence at equal clean rejection."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

import bench

from .benchmarks import BENCHMARKS, sized
from .plot import draw_differences
from .report import write_report
from .standings import measure


def run(names: Sequence[str], setup: bench.ExperimentSetup) -> str:
    if setup.data and (len(names) > 1 or not BENCHMARKS[names[0]].files):
        raise bench.BenchError(
            "--data is for one benchmark that reads files, as in rejection:yeast. "
            "Leave it out, and put the data sets under $BENCH_DATA."
        )
    added = setup.added_defenses()
    if rated := [name for name in added if "@" in name]:
        raise bench.BenchError(
            f"--defense {rated[0]}: all rows have the same reject rate. Leave out the @."
        )
    if varied := setup.assigned("kb-reject").keys() & {"heads", "layer", "weighting", "weights"}:
        raise bench.BenchError(
            f"This experiment varies kb-reject.{min(varied)} itself. Leave out its --set."
        )
    benchmarks, skipped = [], []
    for name in names:
        benchmark = sized(name, setup.size)
        if missing := " and ".join(benchmark.missing(setup)):
            if len(names) == 1:
                raise bench.BenchError(f"rejection:{name} needs {missing}. Put the data there.")
            skipped.append(f"The benchmark {name} is skipped, since it needs {missing}.")
            setup.warn(skipped[-1])
        else:
            benchmarks.append(benchmark)
    boards = [measure(setup, one, model, added) for one in benchmarks for model in one.models]
    lines = pd.concat([board.lines for board in boards])
    lines.to_csv(setup.out / "leaderboard.csv", index=False, float_format="%.6g")
    return write_report(boards, skipped, draw_differences(setup, boards))


def seconds(names: Sequence[str], setup: bench.ExperimentSetup) -> float:
    benchmarks = (sized(name, setup.size) for name in names)
    return sum(one.seconds for one in benchmarks if not one.missing(setup))


def _of(variant: str) -> bench.Experiment:
    variant = variant.lower()
    if variant != "all" and variant not in BENCHMARKS:
        raise bench.BenchError(
            f"There is no benchmark '{variant}'. Choose from {', '.join(BENCHMARKS)}."
        )
    names = tuple(BENCHMARKS) if variant == "all" else (variant,)
    return replace(EXPERIMENT, run=partial(run, names), seconds=partial(seconds, names))


EXPERIMENT: bench.Experiment = bench.Experiment(
    name="rejection",
    title="The leaderboard of defences that reject",
    summary="Every rejecting defence against confidence; rejection:NAME is one benchmark",
    run=partial(run, tuple(BENCHMARKS)),
    variant=_of,
    default_variant="all",
    takes_defenses=True,
)
