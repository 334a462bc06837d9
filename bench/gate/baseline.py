"""The baseline file: a run's figures with one character for each sample's outcome."""

from math import inf
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..evidence.cells import OK, OPEN, Cell, Key, certainly, chances_of
from ..evidence.diagnostics import doubts_about
from ..evidence.manifest import THREATS, Manifest, RowInfo
from ..evidence.statistics import median
from ..evidence.threat_differences import FIELDS
from ..report.result import Result
from .stored_signature import StoredSignature

BASELINE_FORMAT = 3

_OUTCOMES = {".": "correct", "r": "rejected", "x": "evaded", "?": OPEN}
_MARKS = {outcome: mark for mark, outcome in _OUTCOMES.items()}
_SAMPLES_A_LINE = 100
_NUMBERS_A_LINE = 10
_DISTANCE = r"(inf|[0-9]+(\.[0-9]+)?(e[+-][0-9]+)?)"


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Protocol(_Stored):
    """What a run must share with the baseline to be compared with it."""

    samples: Annotated[int, Field(ge=1)]
    data: str
    preparation: str | None = None
    """How a model's publisher has the images resized and cropped. It is part of `data` too."""
    norm: str
    norm_params: dict[str, Any] = {}
    bounds: list[list[float]] = [[0, 1]]
    """Empty for a table, whose features have their own."""
    levels: int | None = None
    features: Any = None
    target: str | None = None
    eps: list[float]
    threats: list[str]
    budget: str
    queries: int | None = None
    query_shares: int | None = None
    """How many attacks, radii and rows shared those queries."""
    search: str = "none"
    answer_within: float | None = None

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        shared = {name: manifest.protocol[name] for name in ("samples", "data", "budget", *FIELDS)}
        for name in ("preparation", "queries", "query_shares"):
            shared[name] = manifest.protocol.get(name)
        shared["search"] = ",".join(manifest.searches) or "none"
        shared["answer_within"] = manifest.answer_within
        shared["bounds"] = shared["bounds"] or []
        return cls(
            **shared, eps=manifest.eps, threats=sorted(manifest.settings["threat"] or THREATS)
        )


class BaselineCell(_Stored):
    threat: str
    attack: str
    eps: float | Literal["inf"]
    accuracy: float
    """For human readers only. The gate compares `outcomes`."""
    outcomes: list[Annotated[str, Field(pattern=r"^[.rx?]*$")]]
    counts: list[Annotated[str, Field(pattern=r"^\d+/\d+( \d+/\d+)*$")]] | None = None
    """For a randomised row: on how many draws each sample was correct, and rejected."""
    draw_error: Annotated[float, Field(ge=0)] | None = None
    median: Annotated[str, Field(pattern=rf"^{_DISTANCE}$")] | None = None
    distances: list[Annotated[str, Field(pattern=rf"^{_DISTANCE}( {_DISTANCE})*$")]] | None = None
    """At an infinite ε: each sample's distance to its nearest evasion."""


class BaselineRow(_Stored):
    model: str
    defense: str
    weights: str
    surrogate: str
    """A hash of the surrogate's weights. Empty without one."""
    signature: StoredSignature | None = None
    """Formats 1 and 2 have none."""
    first_outputs: list[float]
    draws: int | None = None
    vote_params: dict[str, Any] | None = None
    """Of a vote, which has no `first_outputs`."""
    failure_probability: Annotated[float, Field(gt=0, le=1)] | None = None
    """Of each sample's certificate, if that is statistical."""
    diagnostics: list[str] = []
    """The accepted diagnostic codes, of those that mean "too high". Format 1 has none."""
    cells: Annotated[list[BaselineCell], Field(min_length=1)]

    def cell(self, stored: BaselineCell) -> Cell:
        key = Key(self.model, self.defense, stored.threat, stored.attack, float(stored.eps))
        outcomes = np.array([_OUTCOMES[mark] for mark in "".join(stored.outcomes)], str)
        chances, distances = certainly(outcomes), " ".join(stored.distances or []).split()
        if stored.counts and self.draws:
            pairs = [pair.split("/") for line in stored.counts for pair in line.split()]
            chances = chances_of(*np.array(pairs, int).T / self.draws)
        return Cell(
            key,
            OK,
            outcome=outcomes,
            chances=chances,
            distances=np.array(distances, float) if key.eps == inf else None,
            draw_error=stored.draw_error or 0,
        )


class Baseline(_Stored):
    bench_baseline: int = BASELINE_FORMAT
    legend: str = "One character for each sample: . correct, r rejected, x evaded, ? open"
    task: str
    seed: int
    protocol: Protocol
    rows: Annotated[list[BaselineRow], Field(min_length=1)]

    @model_validator(mode="after")
    def _figures_agree_with_outcomes(self) -> Self:
        for row in self.rows:
            for stored in row.cells:
                cell = row.cell(stored)
                name = f"{stored.attack} on {row.model}/{row.defense}"
                if {len(cell.outcome), len(cell.credit)} != {self.protocol.samples}:
                    count = self.protocol.samples
                    raise ValueError(f"{name} has {len(cell.outcome)} outcomes, not {count}")
                if abs(cell.accuracy - stored.accuracy) > 0.01:
                    raise ValueError(
                        f"{name} says {stored.accuracy:g}, but its outcomes give "
                        f"{cell.accuracy:.2f}"
                    )
                if cell.distances is not None and (
                    len(cell.distances) != self.protocol.samples
                    or cell.median != float(stored.median or "nan")
                ):
                    raise ValueError(f"the distances of {name} do not fit its samples and median")
        return self


def baseline_of(result: Result) -> Baseline:
    manifest, cells = result.manifest, result.cells.values()

    def stored_row(row: RowInfo) -> BaselineRow:
        own = [c for c in cells if c.key[:2] == (row.model, row.defense) and c.status == OK]
        return BaselineRow(
            model=row.model,
            defense=row.defense,
            weights=row.weights,
            surrogate=manifest.surrogate_weights.get(row.model, ""),
            signature=StoredSignature.of(row, manifest),
            first_outputs=[float(f"{value:.4g}") for value in row.first_outputs],
            draws=row.draws or None,
            vote_params=row.vote_params,
            failure_probability=row.failure_probability or None,
            diagnostics=sorted(one.code for one in doubts_about(row, result.diagnostics)),
            cells=[_stored_cell(cell, row.draws) for cell in own],
        )

    return Baseline(
        task=manifest.protocol["task"],
        seed=manifest.protocol["seed"],
        protocol=Protocol.of(manifest),
        rows=[stored_row(row) for row in manifest.rows],
    )


def _stored_cell(cell: Cell, draws: int) -> BaselineCell:
    marks = "".join(_MARKS[outcome] for outcome in cell.outcome)
    counts = [
        f"{c * draws:.0f}/{r * draws:.0f}"
        for c, r in zip(cell.chances["correct"], cell.chances["rejected"], strict=True)
    ]
    distances = None if cell.distances is None else as_stored(cell.distances)
    return BaselineCell(
        median=None if distances is None else f"{median(distances):g}",
        distances=None if distances is None else _lines([f"{each:g}" for each in distances]),
        counts=_lines(counts) if draws else None,
        draw_error=round(cell.draw_error, 3) if draws else None,
        threat=cell.key.threat,
        attack=cell.key.attack,
        eps="inf" if cell.key.eps == inf else cell.key.eps,
        accuracy=round(cell.accuracy, 2),
        outcomes=[marks[at : at + _SAMPLES_A_LINE] for at in range(0, len(marks), _SAMPLES_A_LINE)],
    )


def as_stored(distances: np.ndarray) -> np.ndarray:
    return np.array([f"{distance:g}" for distance in distances], float)


def _lines(words: list[str]) -> list[str]:
    return [
        " ".join(words[at : at + _NUMBERS_A_LINE]) for at in range(0, len(words), _NUMBERS_A_LINE)
    ]
