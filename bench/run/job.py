"""From settings and data to a job: load the models, bind the data to them, build the systems."""

from dataclasses import dataclass, replace
from typing import Any

from ..cache.dependencies import files_in, watching
from ..data.dataset import Dataset
from ..evidence.manifest import NO_DEFENSE, THREATS
from ..plugin.entries import Attack
from ..plugin.registry import Registry
from ..runtime.cores import is_light, threads_for
from ..runtime.precision import full_precision
from ..system.model_factory import LoadedModel, ModelFactory
from ..system.system import System
from ..system.systems import Systems, fit_systems
from ..threat.threat_model import ThreatModel
from .binding.attributes import with_attributes
from .binding.batch_size import settle_batch_size
from .binding.better_readings import refuse_better_readings
from .binding.channels import require_channel_axis
from .binding.signatures import bind
from .datasets import draw_samples, task_name, with_rules
from .model_loading import Models, factory_for, load_models
from .plugin_selection import Plugins, select_plugins
from .queries.log_place import LogPlace
from .queries.metering import with_meters
from .settings.settings import Settings
from .threat_settings import radii_of, threat_model, with_target, without_target_class


@dataclass(frozen=True, kw_only=True)
class Job:
    """What the settings ask for, loaded and fitted."""

    factory: ModelFactory
    models: Models
    systems: Systems
    plugins: Plugins
    threat: ThreatModel
    threats: dict[str, list[str]]
    """For each attack by its name: which of white-box and transfer it runs under."""
    model_names: set[str]
    """Of the registered models that it builds and the loaders that it calls, for surrogates too."""
    drawn: int
    """How many test samples there were before those of a target class were left out."""
    hardening: dict[str, Any] | None = None
    """For the manifest of the run that ends `bench harden`."""

    @property
    def recorded_systems(self) -> dict[str, System]:
        """The rows and the surrogates, by the names that the manifest gives them."""
        rows = {f"model {row.name}": row for row in self.systems.rows}
        for model, its in self.systems.surrogates.items():
            for system in its:
                which = system.info.model if len(its) > 1 else "surrogate"
                rows[f"{which} of {model}"] = system
        return rows


def prepare(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Any = None,
    surrogate: Any = None,
    answers: LogPlace | None = None,
) -> Job:
    """`model` and `surrogate` are given in Python; otherwise the settings name them.

    Without a place for `answers`, a model that can only be called is refused.
    """
    # What needs no model comes first, so that a mistake in it is found before any training.
    plugins = select_plugins(settings, registry, dataset)
    radii = radii_of(dataset, settings, registry, (attack for attack, _ in plugins.attacks))
    dataset = draw_samples(dataset, settings, any(one.needs_data for one in plugins.defenses))
    threat = threat_model(dataset, settings, registry, radii)
    factory = factory_for(with_rules(dataset, settings), settings, registry)

    models = load_models(factory, settings, plugins, model, surrogate)
    models = with_meters(models, dataset, settings, answers)
    models, dataset, threat = _bind_data(models, dataset, threat, settings)
    threats = _threats_of_attacks(plugins, models, settings)
    if threat.exhaustive:  # a surrogate has nothing to add
        threats = {name: ["white-box"] for name in threats}
    if len(models.surrogates) > 1:
        plugins, threats = _for_each_surrogate(plugins, threats, models.surrogates)
    systems = _build_systems(models, dataset, plugins, threats, settings, threat.exhaustive)

    everyone = [*models.tested, *models.surrogates]
    names = {one.entry.name if one.entry else one.loader for one in everyone}
    return Job(
        factory=models.factory,
        models=models,
        systems=systems,
        plugins=plugins,
        threat=threat,
        threats=threats,
        model_names=names | {one.info.family for one in systems.all_surrogates},
        drawn=len(dataset.test),
    )


def _bind_data(
    models: Models, dataset: Dataset, threat: ThreatModel, settings: Settings
) -> tuple[Models, Dataset, ThreatModel]:
    """Settles the signatures, which may change the data's layout and classes, and so the ball.

    The factory gets the rules, and the samples to attack: those that are not of a target class.
    """
    factory, unbound = models.factory, models.tested
    with watching() as read:
        bound, tested, surrogates = bind(
            dataset, unbound, models.surrogates, settings, factory.device
        )
    if bound.domain != dataset.domain:
        threat = threat_model(bound, settings, factory.registry, threat.radii)
    require_channel_axis(bound, threat.whole)
    known = with_rules(with_attributes(bound, settings, dataset.labels), settings)
    attacked = without_target_class(known, settings)
    threat = with_target(threat, attacked, settings)
    factory = replace(factory, dataset=attacked, read_at_first=tuple(files_in(read)))
    factory = replace(factory, whole_ball=threat.whole)
    if threat.radii and threat.whole.moves_inputs:
        factory = replace(factory, ball=threat.ball(max(threat.radii)))
    return Models(factory, tested, surrogates, unbound), bound, threat


def _build_systems(
    models: Models,
    dataset: Dataset,
    plugins: Plugins,
    threats: dict[str, list[str]],
    settings: Settings,
    exhaustive: bool,
) -> Systems:
    """Fits the defences, probes each system, and checks on `dataset` how the models are read."""
    factory, shape = models.factory, dataset.test[:1].inputs().shape[1:]
    loaded = (model.loaded for model in models.tested)
    light = all(is_light(m.judged if m.searched is None else m.searched, shape) for m in loaded)
    transfer = any("transfer" in its for its in threats.values())
    thorough = any(one.thorough and "white-box" in threats[one.name] for one, _ in plugins.attacks)
    thorough &= not exhaustive  # or it would look for stand-in gradients that nothing follows
    of_a_task = task_name(settings, factory.registry) != "data"
    with full_precision(factory.device), threads_for(light):
        systems = fit_systems(
            factory, models.tested, plugins.defenses, models.surrogates, transfer, thorough
        )
        for model in models.unbound:
            plain = systems.by_name[f"{model.name}/{NO_DEFENSE}"]
            refuse_better_readings(model, plain, dataset, of_a_task, factory.device)
    for system in systems.rows:
        settle_batch_size(system, settings.batch_size)
    return systems


def _threats_of_attacks(
    plugins: Plugins, models: Models, settings: Settings
) -> dict[str, list[str]]:
    has_surrogate = models.surrogates or any(map(models.factory.surrogate_name, models.tested))
    asked = settings.threat or (THREATS if has_surrogate else ("white-box",))

    def runs(attack: Attack, threat: str) -> bool:
        if threat == "transfer":
            return _transfers(attack)
        # Under a limit, `all` does not spread the queries over attacks that would each get few.
        is_spared = models.factory.queries and attack.name.lower() not in plugins.named_attacks
        return not is_spared or (attack.rations and attack.pools)

    return {
        attack.name: [threat for threat in THREATS if threat in asked and runs(attack, threat)]
        for attack, _ in plugins.attacks
    }


def _transfers(attack: Attack) -> bool:
    return attack.transfers and attack.goal == "evasion"


def _for_each_surrogate(
    plugins: Plugins, threats: dict[str, list[str]], surrogates: list[LoadedModel]
) -> tuple[Plugins, dict[str, list[str]]]:
    """Each transferred attack becomes one for each surrogate, named ATTACK@SURROGATE."""
    attacks = list(plugins.attacks)
    split = {name: [t for t in its if t != "transfer"] for name, its in threats.items()}
    for surrogate in surrogates:
        for attack, params in plugins.attacks:
            if "transfer" in threats[attack.name]:
                title = f"{attack.title or attack.name} ({surrogate.name})"
                own = replace(attack, name=f"{attack.name}@{surrogate.name}", title=title)
                attacks.append((own, params))
                split[own.name] = ["transfer"]
    return replace(plugins, attacks=attacks), split
