"""Everything that a run tests, ready to be attacked: its systems and their surrogates."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from ..errors import BenchError
from ..evidence.manifest import NO_DEFENSE
from ..plugin.entries import Defense
from ..runtime.memory import halving_until_it_fits
from .fitting import add_stand_ins, build_undefended, fit_defense
from .model_factory import LoadedModel, ModelFactory, errors_naming
from .system import System


@dataclass(frozen=True)
class Systems:
    rows: list[System]
    """In the table's order: by architecture, then defence, then model."""
    surrogates: dict[str, System]
    """By the name of the model that each is the surrogate of."""
    notes: list[str]
    """Why some defences of `--defense all` have no row, and where a surrogate differs."""

    @property
    def by_name(self) -> dict[str, System]:
        return {system.name: system for system in (*self.rows, *self.surrogates.values())}


def fit_systems(
    factory: ModelFactory,
    models: list[LoadedModel],
    defenses: list[Defense],
    required: Collection[str],
    surrogate: LoadedModel | None,
    transfer: bool,
    thorough: bool,
) -> Systems:
    """A defence that does not fit is left out with a note, unless its name is in `required`.

    `transfer` and `thorough` say which attacks will run, and so what is worth preparing.
    """
    names = {model.name for model in models}
    systems, notes = [], []
    for family in dict.fromkeys(model.family for model in models):
        members = []
        for model in (model for model in models if model.family == family):
            with errors_naming(model, models):
                members.append((model, *build_undefended(factory, model)))
        systems += [plain for _, plain, _ in members]
        for defense in defenses:
            for model, plain, classifier in members:
                if defense.replaces_head and model.entry and model.entry.twin in names:
                    continue
                fit = partial(fit_defense, factory, plain, classifier, defense)
                try:
                    systems.append(halving_until_it_fits(fit, plain.batch_size)[0])
                except BenchError as error:
                    if defense.name.lower() in required:
                        raise
                    notes.append(f"Left out: {error}")
    given = None if surrogate is None else _as_surrogate(factory, surrogate)
    if thorough:
        for system in systems:
            add_stand_ins(factory, system, given)
    if given is not None:
        return Systems(systems, dict.fromkeys(names, given), notes)
    surrogates = _trained_surrogates(factory, models) if transfer else {}
    return Systems(systems, surrogates, notes + _unlike(systems, surrogates))


def _as_surrogate(factory: ModelFactory, model: LoadedModel) -> System:
    return build_undefended(factory, replace(model, name=f"surrogate:{model.name}"))[0]


def _trained_surrogates(factory: ModelFactory, models: list[LoadedModel]) -> dict[str, System]:
    plain = {model.name: name for model in models if (name := factory.surrogate_name(model))}
    trained = {
        name: _as_surrogate(factory, factory.load(name, surrogate=True))
        for name in dict.fromkeys(plain.values())
    }
    return {model: trained[name] for model, name in plain.items()}


def _unlike(systems: list[System], surrogates: dict[str, System]) -> list[str]:
    def shapes(system: System) -> list[tuple[int, ...]]:
        return [tuple(weights.shape) for weights in system.judged.parameters()]

    return [
        f"The surrogate of {system.info.model} has another architecture, which weakens transfer. "
        f"Set the same parameters on {system.info.family}."
        for system in systems
        if system.info.model in surrogates and system.info.defense == NO_DEFENSE
        if shapes(system) != shapes(surrogates[system.info.model])
    ]
