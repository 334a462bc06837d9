"""One model's part of the leaderboard: every row's figures, paired with the baseline's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bench

from . import estimates
from .benchmarks import ANSWER_WITHIN, BASELINE, UNDEFENDED, Benchmark
from .brackets import RULES, Duel, duel_of
from .runs import Run, Variant, run_defenses
from .study import Study, choose_variant

CHOSEN = "kb-reject, chosen"
CONTROL = "kb-reject, chosen, shuffled attributes"
COLUMNS = (
    *("benchmark", "model", "defense", "norm", "eps", "samples", "seeds"),
    *("clean", "clean_rejection", "worst_case", "ci_low", "ci_high"),
    *("difference", "difference_low", "difference_high", "p", "p_holm"),
    *("answered", "at_tpr_95", "at_tpr_99", "auc", "too_high", "note"),
)


@dataclass(frozen=True)
class Standings:
    benchmark: Benchmark
    model: str
    lines: pd.DataFrame
    """With `COLUMNS`. A defence that did not run has no figures, and its reason in `note`."""
    study: Study
    duels: tuple[Duel, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.benchmark.task}, {self.model}"


def measure(
    setup: bench.ExperimentSetup, benchmark: Benchmark, model: str, added: Sequence[str]
) -> Standings:
    def over_seeds(
        name: str, defenses: list[str], variants: list[Variant], costs: bool = True, **own: Any
    ) -> list[Run]:
        runs = []
        for seed in range(setup.seed, setup.seed + benchmark.seeds):
            given: dict[str, Any] = own | {"seed": seed}
            if costs and seed == setup.seed and model in benchmark.with_costs:
                given |= {"attack": "worst-case,roc", "answer_within": ANSWER_WITHIN}
            folder = f"{name}seed-{seed}"
            runs.append(run_defenses(setup, benchmark, model, folder, defenses, variants, **given))
        return runs

    study = choose_variant(setup, benchmark, model)
    chosen = [study.chosen] if study.chosen else []
    runs = over_seeds("", [BASELINE, *benchmark.defenses], chosen)
    line_of = partial(_line, np.stack([run.held(BASELINE) for run in runs]))
    lines = {name: line_of(runs, name) for name in (UNDEFENDED, BASELINE, *benchmark.defenses)}
    lines[CHOSEN] = (
        line_of(runs, chosen[0].row) if chosen else {"note": "No variant can be fitted."}
    )
    if chosen and "attributes" in benchmark.settings:
        shuffled = _shuffled(benchmark.settings["attributes"], setup.out / benchmark.task)
        control = over_seeds("control-", [], chosen, costs=False, attributes=shuffled)
        lines[CONTROL] = line_of(control, chosen[0].row)
    # A run of its own for each: one more row in a run would make it repeat the others' attacks.
    for name in (name for name in added if "worst_case" not in lines.get(name, {})):
        folder = f"with-{''.join(c if c.isalnum() or c in '+._' else '-' for c in name)}-"
        lines[name] = line_of(over_seeds(folder, [name], [], replace_changed=True), name)
        if lines[name]["note"]:
            setup.warn(f"{name} is n/a on {benchmark.task}. {lines[name]['note']}")

    duels = []
    if benchmark.certified:  # in runs of their own, which leave out the other rows
        certified = over_seeds("certified-", [BASELINE, RULES], [], costs=False, certify=True)
        for seed, pair in enumerate(zip(runs, certified, strict=True), setup.seed):
            duels.append(duel_of(f"{benchmark.task}, {model}", seed, *pair))

    summary = runs[0].result.summary
    common = {"benchmark": benchmark.task, "model": model, "seeds": benchmark.seeds}
    common |= {name: summary[name].max() for name in ("norm", "eps", "samples")}
    frame = pd.DataFrame([common | {"defense": name} | line for name, line in lines.items()])
    frame = frame.reindex(columns=list(COLUMNS)).fillna({"too_high": ""})
    frame = frame.assign(p_holm=bench.holm(frame["p"]))
    return Standings(benchmark, model, frame, study, tuple(duels))


def _line(baseline: np.ndarray, runs: list[Run], row: str) -> dict[str, Any]:
    """From one run for each seed. `baseline` [seeds, samples] is what holds under `confidence`."""
    if refusal := next((run.refusals[row] for run in runs if row in run.refusals), ""):
        return {"note": refusal}
    held = np.stack([run.held(row) for run in runs])
    worst = estimates.share(held)
    line = {
        "clean": 100 * np.mean([run.clean(row) for run in runs]),
        "clean_rejection": np.mean([run.rejection(row) for run in runs]),
        "worst_case": worst.value,
        "ci_low": worst.low,
        "ci_high": worst.high,
        "too_high": " ".join(sorted({code for run in runs for code in run.too_high(row)})),
        "note": "",
    }
    if row != BASELINE:
        gain = estimates.difference(held, baseline)
        line |= {"difference": gain.value, "difference_low": gain.low}
        line |= {"difference_high": gain.high, "p": gain.p}
    return line | _costs(runs[0].result, row)


def _costs(result: bench.Result, row: str) -> dict[str, float]:
    answered = result.summary.query("defense == @row and attack == 'answered'")
    if answered.empty:
        return {}
    costs = {"answered": answered["accuracy"].iloc[0]}
    for line in result.detection.query("defense == @row").to_dict("records"):
        costs |= {f"at_tpr_{100 * line['tpr']:.0f}": line["accuracy"], "auc": line["auc"]}
    return costs


def _shuffled(attributes: Path, folder: Path) -> Path:
    """The same groups by size and overlap, but of random classes."""
    table = pd.read_csv(attributes, index_col=0)
    table.index = table.index[np.random.default_rng(0).permutation(len(table))]
    table.to_csv(path := folder / "shuffled_attributes.csv")
    return path
