"""What a run's folder says about the run, beside its records."""

from math import floor, inf
from typing import Any

from pydantic import BaseModel

from ..model.signature import Signature
from .answers import Answers

RUN_FORMAT = 3

CLEAN = "clean"
WORST_CASE = "worst-case"
CERTIFIED = "certified"
OTHER_KIND = "it is for another kind of system"
"""Why a certifier is left out of a row that it does not serve."""
ANSWERED = "answered"
NO_DEFENSE = "none"
THREATS = ("white-box", "transfer")


def share_of_radius(eps: float, share: float, counts: bool) -> float:
    """In a norm that `counts`, rounded down to a whole number."""
    return float(floor(share * eps + 1e-9)) if counts else share * eps


class StandInInfo(BaseModel):
    causes: tuple[str, ...]
    """Sentences on what hides the gradient."""
    remedies: tuple[str, ...]
    """What stands in for it."""


class Origin(BaseModel):
    """Where a model came from."""

    source: str = ""
    """As for `--model`. Empty for an object that was given in Python."""
    python_class: str = ""
    checkpoint: str = ""
    """As for `--weights`."""
    files: dict[str, str] = {}
    """The SHA-256 of the model's file and of its checkpoint, by path."""


class Threshold(BaseModel):
    defense: str
    """In a stack, the part that it belongs to."""
    rule: str
    """What follows "an input is rejected if", up to the value."""
    value: float


class RowInfo(BaseModel):
    """One line of the table: a model and a defence."""

    model: str
    defense: str
    title: str
    family: str
    """The plain model of the same architecture. Rows are grouped by it."""
    weights: str
    """A hash of the classifier's weights."""
    rejects: bool = False
    reject_rate: float | None = None
    """Its own, in place of the run's."""
    rival: str = ""
    """The defence that this row's is compared with."""
    draws: int = 0
    """How often each input of a randomised row is judged. 0 for any other row."""
    sigma: float | None = None
    """The deviation of the noise, if the row is a `Vote`."""
    vote_params: dict[str, Any] | None = None
    """Those of that defence. They tell votes apart, which have no `first_outputs`."""
    failure_probability: float = 0.0
    """The chance that a sample has a false certificate, where a statistical certifier runs."""
    stand_ins: list[StandInInfo] = []
    findings: dict[str, str] = {}
    """A sentence for each diagnostic that the probe raised, by its code."""
    signature: Signature | None = None
    """How its model was called and read. Formats 1 and 2 did not store that."""
    first_outputs: list[float] = []
    """A few outputs, to tell a changed model from the same one. Empty if they vary anyway."""
    origin: Origin | None = None
    """Formats 1 and 2 stored neither this nor the next two."""
    thresholds: list[Threshold] = []
    trainable: bool = False
    """Whether its model has weights that gradients can change and `--weights` can load."""
    has_trees: bool = False

    @property
    def is_vote(self) -> bool:
        return self.sigma is not None

    @property
    def defense_name(self) -> str:
        """Without the rate of NAME@RATE."""
        return self.defense.partition("@")[0]


class AttackInfo(BaseModel):
    name: str
    title: str
    gradients: bool
    aware: bool
    thorough: bool
    column: bool
    minimal: bool = False
    """Whether it ran once for all radii. Its records have an infinite ε."""
    threats: list[str]
    searches: list[str] = []
    """Those that `--search` added to it."""
    goal: str = "evasion"
    """With another, it has records but no cells."""


class NormInfo(BaseModel):
    title: str
    whole: float
    """The radius beyond which nothing more is allowed."""
    any_input: bool = True
    """Whether that radius allows every input, and so one that evades."""
    counts: bool = False
    """Whether distances are whole numbers."""
    slack: float
    """What rounding may add to a distance."""
    plain_units: dict[str, str] = {}
    """What each radius allows, such as "up to 15° of rotation", if the norm has words for that."""
    note: str = ""
    """For the caption."""
    kinds: list[str] = []
    """Of a finite ball, where ε is the severity."""
    exhaustive: bool = False
    """Whether the judge tried every input of that ball, so that no search can find more."""

    def in_plain_units(self, eps: float) -> str:
        return self.plain_units.get(f"{eps:.8g}", "")


class Skipped(BaseModel):
    """A cell that is n/a."""

    model: str
    defense: str
    threat: str
    attack: str
    reason: str


class QueryCount(BaseModel):
    """The inputs that were sent to a model that can only be called."""

    sent: int
    before_attacks: int
    """Those of them that probed it and fitted its defences."""
    limit: int | None = None


class Manifest(BaseModel):
    format: int = RUN_FORMAT
    bench_version: str
    date: str = ""
    """The day on which it was last started, in UTC. Formats 1 and 2 have none."""
    settings: dict[str, Any]
    stated: list[str] | None = None
    """The settings that are not at their defaults, if that is known."""
    python_arguments: list[str] = []
    """Those of `bench.evaluate` that were given and are no settings, such as `x_val`."""
    has_training_data: bool = False
    drawn_samples: int = 0
    """What `--samples` took, before any of a target class were left out. 0 if not known."""
    spare_samples: int = 0
    """The test samples that it did not take."""
    protocol: dict[str, Any]
    """What all records in one folder must share: data, rules, samples, threat, budget, seed."""
    fingerprints: dict[str, str]
    """A hash of the weights, code and parameters of each model, defence and attack run here."""
    behaviours: dict[str, list[list[float]]]
    """Some outputs of each row and surrogate run here, by the names in `fingerprints`."""
    sources: dict[str, dict[str, str]] = {}
    """For each of those, a hash of each value that it reaches and each file that it reads."""
    answers: dict[str, dict[str, Answers]] = {}
    """For each of those, its answers to the clean samples and to a few inputs within each ε."""
    plugin_versions: dict[str, str]
    hardware: dict[str, Any]
    labels: list[str]
    main: list[int]
    exclusive: bool
    input_shape: list[int]
    notes: list[str]
    data_findings: dict[str, str] = {}
    """Diagnostics of the inputs themselves: what was seen, by code."""
    eps: list[float]
    answer_within: float | None = None
    """The share of each ε within which a rejection counts against the `answered` figure."""
    norm: NormInfo
    domain: str
    """Which inputs exist, as a caption says it."""
    rows: list[RowInfo]
    surrogate_weights: dict[str, str] = {}
    """A hash of each surrogate's weights, by the model that it is the surrogate of."""
    attacks: list[AttackInfo]
    certifiers: list[str] = []
    certifiable: list[tuple[str, str]] = []
    """In a run without certifiers: the model and defence of each row that one would take."""
    skipped: list[Skipped]
    shards: list[str]
    """The record files that make up the table."""
    queries: dict[str, QueryCount] = {}
    """By model."""
    hardening: dict[str, Any] | None = None
    """In a run of `bench harden`: the models `before` and `after`, and how `after` was made."""

    @property
    def shipped_rows(self) -> list[RowInfo]:
        """The defended rows, or else the undefended. After hardening, only the new model's."""
        rows = [r for r in self.rows if not self.hardening or r.model == self.hardening["after"]]
        return [row for row in rows if row.defense != NO_DEFENSE] or rows

    @property
    def query_budget(self) -> int | None:
        """The limit for each sample, unless it was enough to try every input."""
        return None if self.norm.exhaustive else self.protocol.get("queries")

    @property
    def budget_text(self) -> str:
        if self.query_budget:
            return f"{self.query_budget:,} queries a sample"
        return f"{self.protocol['budget']} budget"

    @property
    def has_curve(self) -> bool:
        return any(attack.minimal and attack.threats for attack in self.attacks)

    @property
    def has_roc(self) -> bool:
        sought = any(attack.goal == "least-margin" and attack.threats for attack in self.attacks)
        return sought and any(row.rejects and not row.draws for row in self.rows)

    @property
    def is_quick(self) -> bool:
        """Whether a larger budget than the quick one could find more."""
        is_unused = self.norm.exhaustive or self.query_budget
        return self.protocol["budget"] == "quick" and not is_unused

    @property
    def has_kinds(self) -> bool:
        """Whether it measures the accuracy by kind and severity."""
        thorough = any(attack.thorough and attack.threats for attack in self.attacks)
        return self.norm.exhaustive and thorough and any(self.cell_radii)

    @property
    def has_rate_sweep(self) -> bool:
        """Whether a model has one defence at several reject rates."""
        return len({(r.model, r.defense_name) for r in self.rows}) < len(self.rows)

    @property
    def searches(self) -> list[str]:
        """Those that `--search` added to an attack that ran."""
        return sorted({name for one in self.attacks if one.threats for name in one.searches})

    @property
    def cell_radii(self) -> list[float]:
        """Those of the cells. At an infinite one, a cell holds each sample's distance."""
        return [*self.eps, inf] if self.has_curve else list(self.eps)

    def answer_radius(self, eps: float) -> float:
        return share_of_radius(eps, self.answer_within or 0, self.norm.counts)

    def radius_text(self, eps: float) -> str:
        """As n/255 where that is exact for inputs in [0, 1], and no short decimal is."""
        if eps == inf:
            return "∞"
        if eps >= 1000:
            return f"{eps:.0f}"
        unit = self.protocol["bounds"] == [[0, 1]] and self.protocol["features"] is None
        steps = round(255 * eps)
        if unit and self.norm.any_input and steps % 51 and abs(255 * eps - steps) < 1e-4:
            return f"{steps}/255"
        return f"{eps:.4g}"
