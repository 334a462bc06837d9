"""From settings and data to a job: load the models, bind the data to them, build the systems."""

from dataclasses import dataclass
from typing import Any

from ..data.dataset import Dataset
from ..evidence.manifest import THREATS
from ..plugin.registry import Registry
from ..system.model_factory import ModelFactory
from ..system.system import System
from ..system.systems import Systems
from ..threat.threat_model import ThreatModel
from .data_binding import bind_data
from .datasets import draw_samples, with_rules
from .model_loading import Models, factory_for, load_models
from .plugin_selection import Plugins, select_plugins
from .settings.settings import Settings
from .system_building import build_systems
from .threat_settings import radii_of, threat_model


@dataclass(frozen=True, kw_only=True)
class Job:
    """What the settings ask for, loaded and fitted."""

    factory: ModelFactory
    systems: Systems
    plugins: Plugins
    threat: ThreatModel
    threats: dict[str, list[str]]
    """For each attack by its name: which of white-box and transfer it runs under."""
    model_names: set[str]
    """Of the registered models that it builds and the loaders that it calls, for surrogates too."""
    drawn: int
    """How many test samples there were before those of a target class were left out."""

    @property
    def recorded_systems(self) -> dict[str, System]:
        """The rows and the surrogates, by the names that the manifest gives them."""
        rows = {f"model {row.name}": row for row in self.systems.rows}
        return rows | {f"surrogate of {name}": s for name, s in self.systems.surrogates.items()}


def prepare(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Any = None,
    surrogate: Any = None,
) -> Job:
    """`model` and `surrogate` are given in Python; otherwise the settings name them."""
    # What needs no model comes first, so that a mistake in it is found before any training.
    plugins = select_plugins(settings, registry, dataset)
    radii = radii_of(dataset, settings, (attack for attack, _ in plugins.attacks))
    dataset = draw_samples(dataset, settings, any(one.needs_data for one in plugins.defenses))
    threat = threat_model(dataset, settings, registry, radii)
    factory = factory_for(with_rules(dataset, settings), settings, registry)

    models = load_models(factory, settings, plugins, model, surrogate)
    binding = bind_data(models, dataset, threat, settings)
    threats = _threats_of_attacks(plugins, models, settings)
    systems = build_systems(binding, plugins, threats, settings)

    everyone = filter(None, [*models.tested, models.surrogate])
    names = {one.entry.name if one.entry else one.loader for one in everyone}
    return Job(
        factory=binding.models.factory,
        systems=systems,
        plugins=plugins,
        threat=binding.threat,
        threats=threats,
        model_names=names | {one.info.family for one in systems.surrogates.values()},
        drawn=len(dataset.test),
    )


def _threats_of_attacks(
    plugins: Plugins, models: Models, settings: Settings
) -> dict[str, list[str]]:
    has_surrogate = models.surrogate or any(map(models.factory.surrogate_name, models.tested))
    asked = settings.threat or (THREATS if has_surrogate else ("white-box",))
    return {
        attack.name: [t for t in THREATS if t in asked and (t == "white-box" or attack.transfers)]
        for attack, _ in plugins.attacks
    }
