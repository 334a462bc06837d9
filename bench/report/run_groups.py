"""Groups runs: a study holds those that are comparable, and a variant those that are repeats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ..evidence.cells import Key
from ..evidence.diagnostics import doubts_about
from ..evidence.manifest import Manifest, RowInfo
from ..evidence.threat_differences import threat_differences
from .finished_run import Run
from .pairs import Pair, pairs_of

T = TypeVar("T")
REJECT_RATE = "reject rate"


@dataclass(frozen=True)
class Variant:
    """Runs that differ only in seed or split."""

    title: str
    runs: list[Run]

    @property
    def over(self) -> str:
        """What an interval over the runs is said to be over. Empty for one run."""
        if len(self.runs) == 1:
            return ""
        return "seeds" if len({split_of(run.manifest) for run in self.runs}) == 1 else "runs"

    @cached_property
    def paired_tests(self) -> list[Pair]:
        return pairs_of([run.cells for run in self.runs], self.runs[0].manifest)


@dataclass(frozen=True)
class Entry:
    """One row of one variant: a line of a comparison's table, and a bar or curve of its figures."""

    title: str
    row: RowInfo
    variant: Variant

    def values(self, key: Key, column: str = "accuracy") -> list[float]:
        return [run.value(key, column) for run in self.variant.runs]

    @property
    def in_doubt(self) -> bool:
        """Whether a diagnostic of any repeat says that its figures may be too high."""
        return any(doubts_about(self.row, run.diagnostics) for run in self.variant.runs)


@dataclass(frozen=True)
class Study:
    """Runs on the same samples, or splits of them, under the same threat and budget."""

    variants: list[Variant]
    differences: list[str]
    """What sets the variants apart."""

    @property
    def runs(self) -> list[Run]:
        return [run for variant in self.variants for run in variant.runs]

    @property
    def manifest(self) -> Manifest:
        """For what the runs share."""
        return self.runs[0].manifest

    @property
    def repeated(self) -> list[Variant]:
        return [variant for variant in self.variants if len(variant.runs) > 1]

    def prefix(self, variant: Variant) -> str:
        """What tells a title of this variant from those of the others."""
        return f"{variant.title}: " if len(self.variants) > 1 else ""

    @property
    def entries(self) -> list[Entry]:
        return [
            Entry(self.prefix(variant) + row.title, row, variant)
            for variant in self.variants
            for row in variant.runs[0].manifest.rows
        ]

    def rate_sweeps(self) -> list[list[Variant]]:
        """Each set of variants that differ only in `--reject-rate`, by rising rate.

        One variant is enough if its defences have rates of their own.
        """

        def conditions(variant: Variant) -> dict[str, Any]:
            return _conditions(variant.runs[0].manifest)

        def only_rate(one: Variant, other: Variant) -> bool:
            return _differing([conditions(one), conditions(other)]) == [REJECT_RATE]

        sweeps = [
            sweep
            for sweep in _grouped(self.variants, only_rate)
            if len(sweep) > 1 or any(row.reject_rate for row in sweep[0].runs[0].manifest.rows)
        ]
        return [sorted(sweep, key=lambda v: conditions(v)[REJECT_RATE]) for sweep in sweeps]


def studies_of(runs: Sequence[Run]) -> list[Study]:
    return [_study(group) for group in _grouped(runs, lambda a, b: not obstacles(a, b))]


def obstacles(one: Run, other: Run) -> list[str]:
    """The settings that make two runs incomparable. Empty if they can be compared."""
    a, b = one.manifest, other.manifest
    found = [name for name in ("task", "samples", "budget") if a.protocol[name] != b.protocol[name]]
    found += threat_differences(a.protocol, b.protocol)
    if any(a.protocol.get(name) != b.protocol.get(name) for name in ("queries", "query_shares")):
        found.append("queries")
    if a.eps != b.eps:
        found.append("ε")
    if a.input_shape != b.input_shape:
        found.append("input size")
    other_split = split_of(a) != split_of(b) and a.settings["data"] == b.settings["data"]
    if a.protocol["data"] != b.protocol["data"] and not other_split and not found:
        found.append("test data")
    return found


def split_of(manifest: Manifest) -> str:
    return str(manifest.settings["params"].get(manifest.protocol["task"], {}).get("split", 0))


def _study(runs: list[Run]) -> Study:
    def repeats(one: Run, other: Run) -> bool:
        a, b = one.manifest, other.manifest
        # The same draw twice is no repeat: averaging it would shrink the deviation.
        same_draw = (a.protocol["seed"], split_of(a)) == (b.protocol["seed"], split_of(b))
        return not same_draw and _conditions(a) == _conditions(b)

    groups = _grouped(runs, repeats)
    varied = [_conditions(group[0].manifest) for group in groups]
    differences = _differing(varied)
    titles = [f"Reject rate {conditions[REJECT_RATE]:g}" for conditions in varied]
    if differences != [REJECT_RATE] or len(set(titles)) < len(titles):
        folders = [Path(group[0].folder or "") for group in groups]
        distinct = len({folder.name for folder in folders} - {"", ".."}) == len(folders)
        titles = [folder.name if distinct else str(folder) for folder in folders]
    return Study([Variant(*pair) for pair in zip(titles, groups, strict=True)], differences)


def _conditions(manifest: Manifest) -> dict[str, Any]:
    """Everything that can change a figure among comparable runs, except seed and split."""
    settings, task = manifest.settings, manifest.protocol["task"]
    # Trained weights follow from the seed. Weights that the user brought do not.
    brought = settings["weights"] or "." in str(settings["model"])  # as in a file's name
    from_python = task == "data" and not settings["model"]
    return {
        "rows": {(row.model, row.defense) for row in manifest.rows},
        "weights": {row.weights for row in manifest.rows if brought or from_python},
        "how the models are read": {row.signature for row in manifest.rows},
        "surrogate": (settings["surrogate"], settings["surrogate_weights"]),
        "attacks": {(attack.name, *attack.threats) for attack in manifest.attacks},
        "attacks' code or parameters": {
            manifest.protocol["host_code"],
            *(manifest.fingerprints[f"attack {attack.name}"] for attack in manifest.attacks),
        },
        "draws": manifest.protocol.get("draws") if any(row.draws for row in manifest.rows) else 0,
        "image size": manifest.protocol["image_size"],
        "plugin versions": manifest.plugin_versions,
        "answer-within": manifest.answer_within,
        "rules": manifest.protocol["rules"],
        "parameters": {
            (owner, name, str(value))
            for owner, values in settings["params"].items()
            for name, value in values.items()
            if (owner, name) != (task, "split")
        },
        REJECT_RATE: manifest.protocol["reject_rate"],
    }


def _differing(varied: list[dict[str, Any]]) -> list[str]:
    return [name for name, value in varied[0].items() if any(r[name] != value for r in varied)]


def _grouped(items: Sequence[T], together: Callable[[T, T], bool]) -> list[list[T]]:
    """Each item joins the first group with all of whose members it belongs."""
    groups: list[list[T]] = []
    for item in items:
        home = next((g for g in groups if all(together(member, item) for member in g)), None)
        if home is None:
            groups.append([item])
        else:
            home.append(item)
    return groups
