"""Runs defences on a benchmark, and leaves out those that cannot be fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import bench

from .benchmarks import BASELINE, REJECT_RATE, RIVALS, UNDEFENDED, Benchmark


@dataclass(frozen=True)
class Variant:
    """One way to use `kb-reject`."""

    heads: str
    weighting: str = "given"
    stacked: bool = False

    @property
    def alias(self) -> str:
        return f"kb-{self.heads}-{self.weighting}"

    @property
    def row(self) -> str:
        return f"{self.alias}+{BASELINE}" if self.stacked else self.alias

    def __str__(self) -> str:
        stack = f", stacked with {BASELINE}" if self.stacked else ""
        return f"`heads={self.heads}`, `weighting={self.weighting}`{stack}"


@dataclass(frozen=True)
class Run:
    result: bench.Result
    refusals: dict[str, str] = field(default_factory=dict)
    """Why each defence that has no row could not be fitted."""

    def _samples(self, defense: str) -> pd.DataFrame:
        return self.result.samples.query("defense == @defense").sort_values("index")

    def clean(self, defense: str) -> np.ndarray:
        """[samples]: what each adds to the clean accuracy."""
        return self._samples(defense)["correct_at_0"].to_numpy(float)

    def held(self, defense: str) -> np.ndarray:
        """[samples]: what each adds to the worst case."""
        eps = self.result.summary["eps"].max()
        return self._samples(defense)[f"correct_at_{eps:.8g}"].to_numpy(float)

    def proved(self, defense: str) -> np.ndarray:
        """[samples]: which are certified, and not evaded."""
        certified_to = self._samples(defense)["certified_to"].to_numpy(float)
        return (certified_to >= self.result.summary["eps"].max()) * self.held(defense)

    def rejection(self, defense: str) -> float:
        """In percent of the clean samples."""
        line = self.result.summary.query("defense == @defense and attack == 'clean'").iloc[0]
        return float(100 * line["rejected"] / line["samples"])

    def too_high(self, defense: str) -> set[str]:
        """The codes of the diagnostics that say that the row's figures may be too high."""
        doubts = (one for one in self.result.diagnostics if one.too_high)
        return {one.code for one in doubts if any(name == defense for _, name in one.rows)}


def run_defenses(
    setup: bench.ExperimentSetup,
    benchmark: Benchmark,
    model: str,
    name: str,
    defenses: Sequence[str] = (),
    variants: Sequence[Variant] = (),
    *,
    on_validation: bool = False,
    replace_changed: bool = False,
    **own: Any,
) -> Run:
    """`own` are keywords of `bench run`, in place of the benchmark's."""

    def settings(rows: Sequence[str]) -> dict[str, Any]:
        used = [variant for variant in variants if variant.row in rows]
        params = {one.alias: {"heads": one.heads, "weighting": one.weighting} for one in used}
        # The host would warn of parameters for a defence that this run lacks.
        given = benchmark.settings.get("params", {})
        kept = {name: given[name] for name in given if name in rows or name not in RIVALS}
        usual = {"task": benchmark.task, "model": model, "reject_rate": REJECT_RATE}
        usual |= {"attack": "worst-case", "budget": benchmark.budget, "samples": benchmark.samples}
        chosen = {
            "defense": [UNDEFENDED, *rows],
            "aliases": dict.fromkeys(params, "kb-reject"),
            "params": kept | params,
        }
        return usual | benchmark.settings | own | chosen

    def run(rows: Sequence[str]) -> bench.Result:
        return setup.run(
            f"{benchmark.task}/{model}/{name}",
            on_validation=on_validation,
            replace_changed=replace_changed,
            **settings(rows),
        )

    rows = [*defenses, *(variant.row for variant in variants)]
    try:
        return Run(run(rows))
    except bench.BenchError:
        if setup.refusal(**settings([])):  # no defence is to blame
            raise
        refusals = {row: why for row in rows if (why := setup.refusal(**settings([row])))}
        if not refusals or BASELINE in refusals:
            raise
    return Run(run([row for row in rows if row not in refusals]), refusals)
