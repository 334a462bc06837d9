"""What the settings ask for: plugins, attacks, defences and how to make the systems."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ..data.dataset import Dataset
from ..entry import Params
from ..errors import BenchError, suggest
from ..evidence.manifest import NO_DEFENSE
from ..plugin.entries import Attack, Certifier, Defense
from ..plugin.registry import Catalog, Registry, parameters
from ..search.problem import Search
from ..system.loading import LoadedModel, ModelFactory
from ..system.placement import cpu_only
from ..system.reject_rates import at_rate, row_name
from .devices import device_for, device_named
from .executors.dask import train_on_cluster
from .progress import warn
from .settings.settings import Settings

E = TypeVar("E", Attack, Defense)


def chosen(catalog: Catalog[E], names: Iterable[str], *, with_knowledge: bool = True) -> list[E]:
    entries: dict[str, E] = {}
    for name in names:
        if name.lower() == "all":
            usable = [e for e in catalog if e.in_all and not e.missing and e.variant is None]
            found = [e for e in usable if with_knowledge or not _needs_knowledge(e)]
        else:
            found = [] if name.lower() == NO_DEFENSE else [catalog.get(name)]
        entries |= {entry.name: entry for entry in found}
    return list(entries.values())


def chosen_defenses(registry: Registry, settings: Settings, dataset: Dataset) -> list[Defense]:
    has_rules = dataset.knowledge is not None or settings.rules is not None
    defenses = _defenses(registry, settings, with_knowledge=has_rules)
    for defense in defenses:
        own_rules = getattr(parameters(defense, settings.params), "rules", None)
        if defense.needs_knowledge and not (has_rules or own_rules):
            raise BenchError(
                f"The defence {defense.name} needs rules, and this data has none. "
                "Give --rules FILE, or choose another from `bench list`."
            )
    return defenses


def chosen_searches(registry: Registry, settings: Settings) -> list[Search]:
    """By name, so that the order in which they are typed changes no figure."""
    found = [registry.searches.get(name) for name in settings.search if name.lower() != "none"]
    if found and not any(attack.races for attack in chosen(registry.attacks, settings.attack)):
        racing = ", ".join(attack.name for attack in registry.attacks if attack.races)
        raise BenchError(
            f"--search {found[0].name}: none of these attacks runs searches. "
            f"Add one to --attack: {racing}."
        )
    by_name = {search.name: search for search in found}
    return [by_name[name] for name in sorted(by_name)]


def chosen_certifiers(
    registry: Registry, settings: Settings, dataset: Dataset
) -> list[tuple[Certifier, Params]]:
    if not settings.certify:
        return []
    usable = [entry for entry in registry.certifiers if not entry.missing and not entry.variant]
    if not usable:
        raise BenchError("--certify needs a certifier, and `bench list` shows none. Install one.")
    return [(entry, parameters(entry, dataset.params, settings.params)) for entry in usable]


def checked_registry(settings: Settings) -> Registry:
    """The plugins. Mistyped names and parameters are found here, before anything slow starts."""
    if settings.surrogate_weights and not settings.surrogate:
        raise BenchError("--surrogate-weights needs --surrogate, to say which model they are for.")
    registry = Registry(settings.plugin or ())
    for problem in registry.problems:
        warn(problem)
    chosen(registry.attacks, settings.attack)
    chosen_searches(registry, settings)
    _defenses(registry, settings)
    for name in settings.params:
        owners = registry.named(name)
        if not owners:
            advice = suggest(name, registry.names)
            raise BenchError(f"Parameters are set for an unknown '{name}'. {advice}")
        if not settings.certify and all(isinstance(owner, Certifier) for owner in owners):
            raise BenchError(f"Parameters are set for the certifier {name}. Add --certify.")
        if len(owners) == 1:
            parameters(owners[0], settings.params)
    return registry


def factory_for(dataset: Dataset, settings: Settings, registry: Registry) -> ModelFactory:
    return ModelFactory(
        dataset=dataset,
        registry=registry,
        device=device_named(settings.device),
        trainer=partial(train_on_cluster, settings) if settings.scheduler else None,
        trust_model=settings.trust_model,
        **settings.model_dump(include={"seed", "params", "reject_rate", "batch_size", "draws"}),
    )


def placed_for(
    factory: ModelFactory, models: Iterable[LoadedModel | None], settings: Settings
) -> ModelFactory:
    """On the CPU if one of the models cannot leave it: a run has one device."""
    if factory.device.type == "cpu":
        return factory
    reason = cpu_only({model.name: model.network for model in models if model})
    return replace(factory, device=device_for(settings.device, reason))


def _defenses(registry: Registry, settings: Settings, with_knowledge: bool = True) -> list[Defense]:
    rows = {}
    for name, at, rate in (typed.partition("@") for typed in settings.defense):
        if at and name.lower() in ("all", NO_DEFENSE):
            raise BenchError(f"{name}@{rate}: name one defence before the @, or use --reject-rate.")
        for defense in chosen(registry.defenses, [name], with_knowledge=with_knowledge):
            rated = at_rate(defense, rate) if at else defense
            rows[row_name(rated)] = rated
    return list(rows.values())


def _needs_knowledge(entry: Attack | Defense) -> bool:
    return isinstance(entry, Defense) and entry.needs_knowledge
