"""From settings and data to the threat model. One that makes no sense is refused."""

from collections.abc import Iterable
from dataclasses import replace

from torch import Tensor

from ..data.dataset import Dataset
from ..data.labels import Labels
from ..data.tabular.domain import TableDomain
from ..errors import BenchError, suggest
from ..evidence.manifest import NormInfo
from ..knowledge.label_lookup import folded
from ..plugin.entries import Attack
from ..plugin.registry import Registry, parameters
from ..threat.finite_ball import FiniteBall
from ..threat.tabular.ball import TableBall
from ..threat.threat_model import ThreatModel
from .settings.settings import Settings

_CHECKED_AT_ONCE = 64
_USUAL_LEVELS = 256


def radii_of(
    dataset: Dataset, settings: Settings, registry: Registry, attacks: Iterable[Attack]
) -> tuple[float, ...]:
    norm = settings.norm or dataset.norm
    own = dataset.eps if norm == dataset.norm and not settings.bounds else ()
    radii = settings.eps or own
    if not radii and {attack.minimal for attack in attacks} != {True}:
        if usual := registry.norms.get(norm).ball.usual_eps:
            return usual
        hint = f"for inputs in {dataset.domain}: --norm l2 --eps 0.5, or --norm linf --eps 8/255"
        if isinstance(dataset.domain, TableDomain):
            hint = "in shares of each feature's range: --norm l2 --eps 0.1, or --norm l0 --eps 1"
        raise BenchError(f"This data has no default ε in {norm}. Give one with --eps, {hint}.")
    return radii


def threat_model(
    dataset: Dataset, settings: Settings, registry: Registry, radii: tuple[float, ...]
) -> ThreatModel:
    entry, domain = registry.norms.get(settings.norm or dataset.norm), dataset.domain
    needs = () if domain.is_unit else ("bounds",)
    if isinstance(domain, TableDomain):
        needs = ("features",)
    if lacking := [flag for flag in needs if flag not in entry.supports]:
        fitting = [norm.name for norm in registry.norms if lacking[0] in norm.supports]
        where = "on a table of features" if "features" in lacking else f"with --{lacking[0]}"
        raise BenchError(
            f"--norm {entry.name} does not work {where}. Choose from: {', '.join(fitting)}."
        )
    params, x = parameters(entry, dataset.params, settings.params), dataset.test[:1].inputs()
    ball = entry.ball(
        max(radii, default=0.0), domain=domain, params=params, seed=settings.only_seed
    )
    if isinstance(domain, TableDomain):
        ball = TableBall.around(ball, domain)
    ball.validate(x)
    if ball.counts and (odd := [eps for eps in radii if eps % 1]):
        raise BenchError(
            f"--eps {odd[0]:g} must be a whole number in {entry.name}: {entry.summary}"
        )
    if isinstance(ball, FiniteBall):
        _refuse_searching(entry.name, settings)
    if settings.bounds or domain.levels:
        for batch in dataset.test.batches(_CHECKED_AT_ONCE):
            domain.require(batch.inputs(), "The test data")
    return ThreatModel(
        norm=entry.name,
        whole=ball,
        radii=radii,
        labels=dataset.labels,
        needs=needs,
        answer_within=settings.answer_within,
    )


def _refuse_searching(norm: str, settings: Settings) -> None:
    given = {
        "--search": any(name.lower() != "none" for name in settings.search),
        "--threat transfer": "transfer" in (settings.threat or ()),
    }
    for flag in (flag for flag, is_given in given.items() if is_given):
        raise BenchError(
            f"{flag} has nothing to find in {norm}, whose few inputs are each tried on the model "
            "itself. Leave it out."
        )


def norm_info(title: str, threat: ThreatModel, x: Tensor) -> NormInfo:
    """What the manifest keeps of the ball, round inputs like `x`."""
    ball = threat.whole
    kinds = ball.kinds if isinstance(ball, FiniteBall) else ()
    radii = {*threat.radii, ball.eps, *(range(int(ball.eps)) if kinds else ())} - {0}
    units = {f"{eps:.8g}": ball.in_plain_units(min(eps, ball.eps)) for eps in sorted(radii)}
    return NormInfo(
        title=title,
        whole=ball.eps,
        any_input=ball.moves_inputs and ball.domain.record["features"] is None,
        counts=ball.counts,
        slack=ball.slack,
        plain_units={eps: words for eps, words in units.items() if words},
        note=ball.caption_note(x),
        kinds=list(kinds),
        exhaustive=threat.exhaustive,
    )


def with_target(threat: ThreatModel, dataset: Dataset, settings: Settings) -> ThreatModel:
    """Applies `--target`, once the models have settled the classes and the channels."""
    target, ball = _target_of(dataset.labels, settings), threat.whole
    return replace(
        threat,
        whole=ball.within(ball.diameter(ball.origin_of(dataset.test[:1].inputs()))),
        labels=dataset.labels,
        target=target,
        needs=threat.needs if target is None else (*threat.needs, "target"),
    )


def radius_findings(threat: ThreatModel) -> dict[str, str]:
    """A diagnostic's code, with what was seen, if every ε looks to be in other units."""
    ball = threat.ball(max(threat.radii, default=0.0))
    domain = ball.domain
    if not (ball.eps and ball.order and ball.moves_inputs) or (
        domain.is_unit and not domain.levels
    ):
        return {}
    steps = (domain.levels or _USUAL_LEVELS) - 1
    if ball.reach * steps >= min(high - low for low, high in domain.bounds):
        return {}
    return {"tiny-eps": f"ε = {ball.eps:.3g} is less than 1/{steps} of the range of {domain}"}


def _target_of(labels: Labels, settings: Settings) -> int | None:
    """A position among the main labels, from a name or else from that number."""
    if settings.target is None:
        return None
    names, typed = [labels.names[at] for at in labels.main], str(settings.target).strip()
    if typed in names:
        return names.index(typed)
    if len(alike := [at for at, name in enumerate(names) if folded(name) == folded(typed)]) == 1:
        return alike[0]
    if typed.isdecimal() and int(typed) < len(names) and not all(map(str.isdecimal, names)):
        return int(typed)
    raise BenchError(f"--target {typed} is no class of this data. {suggest(typed, names)}")


def without_target_class(dataset: Dataset, settings: Settings) -> Dataset:
    """Leaves out the test samples that are of the target class, or may be."""
    if (target := _target_of(dataset.labels, settings)) is None:
        return dataset
    name, main = (
        dataset.labels.names[dataset.labels.main[target]],
        dataset.labels.of_main(dataset.test.y),
    )
    kept = main[:, target] != 1 if dataset.labels.exclusive else main[:, target] == 0
    if not kept.any():
        raise BenchError(f"Every test sample is of the class {name}. Choose another --target.")
    note = (
        f"The target is {name}: only that answer evades, and the samples of that class "
        f"({int((~kept).sum())}) are left out."
    )
    return replace(dataset, test=dataset.test[kept], notes=(*dataset.notes, note))
