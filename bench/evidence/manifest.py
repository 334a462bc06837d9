"""What a run's folder says about the run, beside its records."""

from typing import Any

from pydantic import BaseModel

RUN_FORMAT = 2

CLEAN = "clean"
WORST_CASE = "worst-case"
CERTIFIED = "certified"
NO_DEFENSE = "none"
THREATS = ("white-box", "transfer")


class StandInInfo(BaseModel):
    causes: tuple[str, ...]
    """Sentences on what hides the gradient."""
    remedies: tuple[str, ...]
    """What stands in for it."""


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
    rival: str = ""
    """The defence that this row's is compared with."""
    draws: int = 0
    """How often each input of a randomised row is judged. 0 for any other row."""
    stand_ins: list[StandInInfo] = []
    findings: dict[str, str] = {}
    """A sentence for each diagnostic that the probe raised, by its code."""
    signature: list[float] = []
    """A few outputs, to tell a changed model from the same one. Empty if they vary anyway."""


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


class NormInfo(BaseModel):
    title: str
    whole: float
    """The radius that allows any input."""
    slack: float
    """What rounding may add to a distance."""


class Skipped(BaseModel):
    """A cell that is n/a."""

    model: str
    defense: str
    threat: str
    attack: str
    reason: str


class Manifest(BaseModel):
    format: int = RUN_FORMAT
    bench_version: str
    settings: dict[str, Any]
    protocol: dict[str, Any]
    """What all records in one folder must share: data, rules, samples, threat, budget, seed."""
    fingerprints: dict[str, str]
    """A hash of the weights, code and parameters of each model, defence and attack run here."""
    behaviours: dict[str, list[list[float]]]
    """Some outputs of each row and surrogate run here, by the names in `fingerprints`."""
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
    norm: NormInfo
    domain: str
    """Which inputs exist, as a caption says it."""
    rows: list[RowInfo]
    surrogate_weights: dict[str, str] = {}
    """A hash of each surrogate's weights, by the model that it stands in for."""
    attacks: list[AttackInfo]
    certifiers: list[str] = []
    skipped: list[Skipped]
    shards: list[str]
    """The record files that make up the table."""
