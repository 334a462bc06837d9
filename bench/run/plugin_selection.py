"""The attacks, searches, defences and certifiers that the settings ask for."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from ..data.dataset import Dataset
from ..entry import Entry, Params
from ..errors import BenchError, suggest
from ..evidence.manifest import NO_DEFENSE
from ..plugin.entries import Attack, Certifier, Defense
from ..plugin.registry import Catalog, Registry, parameters
from ..runtime.progress import warn
from ..search.problem import Search
from ..system.defense_spec import DefenseSpec
from .settings.parsing import parse_share
from .settings.settings import Settings

E = TypeVar("E", bound=Entry)
Listed = TypeVar("Listed", Attack, Defense)


@dataclass(frozen=True, kw_only=True)
class Plugins:
    attacks: list[tuple[Attack, Params]]
    searches: list[tuple[Search, Params]]
    certifiers: list[tuple[Certifier, Params]]
    defenses: list[DefenseSpec]
    """Their parameters are read when they are fitted."""
    named_attacks: frozenset[str]
    """As typed, in lower case, and so without those that only `all` has brought."""
    names_no_defense: bool
    """Whether `--defense` has `none`. The undefended row is there in any case."""

    @property
    def defense_entries(self) -> list[Defense]:
        return [part for spec in self.defenses for part in spec.parts]


def checked_registry(settings: Settings) -> Registry:
    """The plugins. Mistyped names and parameters are found here, before anything slow starts."""
    if settings.surrogate_weights and not settings.surrogate:
        raise BenchError("--surrogate-weights needs --surrogate, to say which model they are for.")
    registry = Registry(settings.plugin or ())
    for problem in registry.problems:
        warn(problem)
    _searches(registry, settings, _attacks(registry, settings))
    _defenses(registry, settings, has_rules=True)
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


def select_plugins(settings: Settings, registry: Registry, dataset: Dataset) -> Plugins:
    attacks = _attacks(registry, settings)
    searches = _searches(registry, settings, attacks)
    norm = registry.norms.get(settings.norm or dataset.norm).name
    for search in searches:
        if search.norms and norm not in search.norms:
            raise BenchError(
                f"--search {search.name} works in {', '.join(search.norms)} only, and not in "
                f"{norm}. Leave it out, or give another --norm."
            )
    has_rules = dataset.knowledge is not None or bool(settings.rules or settings.attributes)
    defenses = _defenses(registry, settings, has_rules)
    for defense in (part for spec in defenses for part in spec.parts):
        own_rules = getattr(parameters(defense, settings.params), "rules", None)
        if defense.needs_knowledge and not (has_rules or own_rules):
            raise BenchError(
                f"The defence {defense.name} needs rules, and this data has none. "
                "Give --rules FILE, --rules mined or --attributes FILE.csv, or choose "
                "another from `bench list`."
            )

    def with_params(entries: list[E]) -> list[tuple[E, Params]]:
        layers, others = (dataset.params, settings.params), [*attacks, *searches]
        return [(entry, parameters(entry, *layers, others=others)) for entry in entries]

    return Plugins(
        attacks=with_params(attacks),
        searches=with_params(searches),
        certifiers=with_params(_certifiers(registry) if settings.certify else []),
        defenses=defenses,
        named_attacks=frozenset(name.lower() for name in settings.attack),
        names_no_defense=any(name.lower() == NO_DEFENSE for name in settings.defense),
    )


def _named(catalog: Catalog[Listed], names: Iterable[str]) -> list[Listed]:
    entries: list[Listed] = []
    for name in names:
        if name.lower() == "all":
            entries += [e for e in catalog if e.in_all and not e.missing and e.variant is None]
        elif name.lower() != "none":
            entries.append(catalog.get(name))
    return list({entry.name: entry for entry in entries}.values())


def _attacks(registry: Registry, settings: Settings) -> list[Attack]:
    """`--answer-within` brings those that seek rejection."""
    named = _named(registry.attacks, settings.attack)
    if settings.answer_within is None:
        typed = {name.lower() for name in settings.attack}
        for attack in (one for one in named if one.goal == "rejection" and one.name in typed):
            raise BenchError(
                f"The attack {attack.name} needs a radius. Give --answer-within SHARE."
            )
        return [attack for attack in named if attack.goal != "rejection"]
    usable = (one for one in registry.attacks if not one.missing and one.variant is None)
    return named + [one for one in usable if one.goal == "rejection" and one not in named]


def _searches(registry: Registry, settings: Settings, attacks: list[Attack]) -> list[Search]:
    """Sorted by name, so that the order in which they are typed changes no figure."""
    found = [registry.searches.get(name) for name in settings.search if name.lower() != "none"]
    if found and not any(attack.races for attack in attacks):
        racing = ", ".join(attack.name for attack in registry.attacks if attack.races)
        raise BenchError(
            f"--search {found[0].name}: none of these attacks runs searches. "
            f"Add one to --attack: {racing}."
        )
    by_name = {search.name: search for search in found}
    return [by_name[name] for name in sorted(by_name)]


def _defenses(registry: Registry, settings: Settings, has_rules: bool) -> list[DefenseSpec]:
    """One for each row. Without rules, `all` leaves out those that need some."""
    rows: dict[str, DefenseSpec] = {}
    for name, at, rate in (typed.partition("@") for typed in settings.defense):
        if name.lower() not in ("all", NO_DEFENSE):
            specs = [DefenseSpec(_parts(registry, name.strip()))]
        elif at:
            raise BenchError(f"{name}@{rate}: name one defence before the @, or use --reject-rate.")
        else:
            usable = (
                d for d in _named(registry.defenses, [name]) if has_rules or not d.needs_knowledge
            )
            specs = [DefenseSpec((defense,), required=False) for defense in usable]
        if at:
            specs = [replace(spec, rate=_own_rate(name, rate)) for spec in specs]
        elif len(settings.reject_rate) > 1:
            rates = settings.reject_rate
            specs = [replace(spec, rate=one, swept=True) for spec in specs for one in rates]
        for spec in specs:
            if spec.required or spec.row_name not in rows:
                rows[spec.row_name] = spec
    return list(rows.values())


def _parts(registry: Registry, typed: str) -> tuple[Defense, ...]:
    """A registered name may have a + of its own."""
    if "+" not in typed or typed.lower() in registry.defenses.origins:
        return (registry.defenses.get(typed),)
    names = [name.strip() for name in typed.split("+")]
    if {name.lower() for name in names} & {"", "all", NO_DEFENSE}:
        raise BenchError(f"--defense {typed}: name one defence on each side of the +.")
    return tuple(map(registry.defenses.get, names))


def _own_rate(name: str, typed: str) -> float:
    with suppress(ValueError):
        if (rate := parse_share(typed)) < 1:
            return rate
    where = (
        "after the @" if "+" not in typed else "the parts share one rate. At the end, after an @"
    )
    raise BenchError(
        f"{name}@{typed}: {where}, give the share of clean data that it may reject, "
        "from 0 to below 1, as in @0.2."
    )


def _certifiers(registry: Registry) -> list[Certifier]:
    usable = [entry for entry in registry.certifiers if not entry.missing and not entry.variant]
    if not usable:
        raise BenchError("--certify needs a certifier, and `bench list` shows none. Install one.")
    return usable
