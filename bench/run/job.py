"""From settings and data to fitted systems, and the plugins that will work on them."""

from dataclasses import dataclass, replace
from typing import Any

from ..cache.dependencies import files_in, watching
from ..data.dataset import Dataset
from ..entry import Params
from ..evidence.manifest import NO_DEFENSE, THREATS
from ..plugin.entries import Attack, Certifier, Defense
from ..plugin.registry import Registry, parameters
from ..runtime.cores import is_light, threads_for
from ..runtime.precision import full_precision
from ..search.problem import Search
from ..system.loading import ModelFactory
from ..system.systems import Systems, line_up
from ..threat.threat_model import ThreatModel
from .binding.batch_size import with_stated_batch
from .binding.better_readings import refuse_better_readings
from .binding.channels import require_channel_axis, with_stated_channels
from .binding.decision_rule import with_stated_rule
from .binding.inputs import refuse_faint_inputs
from .binding.signatures import bind
from .datasets import task_name, with_rules, with_samples, with_validation
from .plugin_selection import (
    chosen,
    chosen_certifiers,
    chosen_defenses,
    chosen_searches,
    factory_for,
    placed_for,
)
from .settings.settings import Settings
from .threat_settings import aimed, radii_of, require_norm, threat_model, without_target


@dataclass(frozen=True)
class Job:
    """What the settings ask for, loaded and fitted."""

    factory: ModelFactory
    lineup: Systems
    defenses: list[Defense]
    attacks: list[tuple[Attack, Params, list[str]]]
    """Each with its parameters and its threats."""
    searches: list[tuple[Search, Params]]
    certifiers: list[tuple[Certifier, Params]]
    threat: ThreatModel
    model_names: set[str]
    """Of the registered models that it builds and the loaders that it calls, for surrogates too."""
    drawn: int
    """How many test samples there were before those of a target class were left out."""


def prepare(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Any = None,
    surrogate: Any = None,
) -> Job:
    """`model` and `surrogate` are given in Python; otherwise the settings name them."""
    dataset = with_stated_channels(dataset, settings.channels)
    dataset = with_stated_rule(dataset, settings.exclusive)
    radii = radii_of(dataset, settings, chosen(registry.attacks, settings.attack))
    defenses = chosen_defenses(registry, settings, dataset)
    if any(defense.needs_data for defense in defenses):
        dataset = with_validation(dataset)
    dataset = with_samples(dataset, settings.samples)
    if not settings.bounds:
        refuse_faint_inputs(dataset)
    # So that a mistake in it is found before any training. The models may yet change the domain.
    threat = threat_model(dataset, settings, registry, radii)
    named = chosen_searches(registry, settings)
    require_norm(named, threat.norm)
    beside = [*chosen(registry.attacks, settings.attack), *named]
    searches = [(s, parameters(s, dataset.params, settings.params, beside=beside)) for s in named]
    factory = factory_for(with_rules(dataset, settings), settings, registry)
    if model is None and not settings.weights:
        crafted = any(attack.transfers for attack in chosen(registry.attacks, settings.attack))
        crafted &= "transfer" in (settings.threat or THREATS) and not settings.surrogate
        factory.train_ahead(settings.model or dataset.models, with_surrogates=crafted)
    if model is None:
        models = factory.load_all(settings.model, settings.weights or ())
    else:
        models = factory.load_given(model)
    if (surrogate := settings.surrogate or surrogate) is not None:
        surrogate = factory.load(surrogate, settings.surrogate_weights, surrogate=True)
    factory = placed_for(factory, [*models, surrogate], settings)
    unbound = models
    with watching() as read:
        bound, models, surrogate = bind(dataset, models, surrogate, settings, factory.device)
    factory = replace(factory, read_at_first=tuple(files_in(read)))
    if bound.domain != dataset.domain:
        threat = threat_model(bound, settings, registry, radii)
    require_channel_axis(bound, threat.whole)
    factory = replace(factory, dataset=with_rules(bound, settings))
    factory = replace(factory, dataset=without_target(factory.dataset, settings))
    threat = aimed(threat, factory.dataset, settings)

    has_surrogate = surrogate is not None or any(map(factory.surrogate_name, models))
    threats = settings.threat or (THREATS if has_surrogate else THREATS[:1])
    attacks = [
        (
            attack,
            parameters(attack, dataset.params, settings.params, beside=beside),
            [t for t in THREATS if t in threats and (t == "white-box" or attack.transfers)],
        )
        for attack in chosen(registry.attacks, settings.attack)
    ]
    transfer = any("transfer" in its_threats for _, _, its_threats in attacks)
    thorough = any(attack.thorough and "white-box" in its for attack, _, its in attacks)
    certifiers = chosen_certifiers(registry, settings, dataset)
    if radii and threat.whole.moves_inputs:
        factory = replace(factory, ball=threat.ball(max(radii)))
    shape, loaded = dataset.test[:1].inputs().shape[1:], [one.loaded for one in models]
    light = all(
        is_light(one.judged if one.searched is None else one.searched, shape) for one in loaded
    )
    with full_precision(factory.device), threads_for(light):
        required = [name.lower().partition("@")[0] for name in settings.defense]
        lineup = line_up(factory, models, defenses, required, surrogate, transfer, thorough)
        of_a_task = task_name(settings, registry) != "data"
        for one in unbound:
            plain = lineup.by_name[f"{one.name}/{NO_DEFENSE}"]
            refuse_better_readings(one, plain, bound, of_a_task, factory.device)
    lineup = with_stated_batch(lineup, settings.batch_size)
    names = {one.entry.name if one.entry else one.loader for one in (*models, surrogate) if one}
    names |= {one.info.family for one in lineup.surrogates.values()}
    return Job(
        factory, lineup, defenses, attacks, searches, certifiers, threat, names, len(dataset.test)
    )
