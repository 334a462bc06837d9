"""Everything that a run tests, ready to be attacked: its systems and their surrogates."""

from dataclasses import dataclass, replace
from functools import partial

from ..errors import BenchError
from ..evidence.manifest import NO_DEFENSE
from ..runtime.memory import halving_until_it_fits
from .defending import fit_defense
from .defense_spec import DefenseSpec
from .fitting import add_stand_ins, build_undefended
from .model_factory import LoadedModel, ModelFactory, errors_naming
from .system import System
from .voting import add_soft_votes


@dataclass(frozen=True)
class Systems:
    rows: list[System]
    """In the table's order: by architecture, then defence, then model."""
    surrogates: dict[str, list[System]]
    """By the name of the model that they are the surrogates of."""
    notes: list[str]
    """Why some defences of `--defense all` have no row, and where a surrogate differs."""

    @property
    def all_surrogates(self) -> list[System]:
        return list(dict.fromkeys(one for its in self.surrogates.values() for one in its))

    @property
    def by_name(self) -> dict[str, System]:
        return {system.name: system for system in (*self.rows, *self.all_surrogates)}


def fit_systems(
    factory: ModelFactory,
    models: list[LoadedModel],
    defenses: list[DefenseSpec],
    surrogates: list[LoadedModel],
    transfer: bool,
    thorough: bool,
) -> Systems:
    """A defence that does not fit is left out with a note, unless it is `required`.

    `transfer` and `thorough` say which attacks will run, and so what is worth preparing.
    """
    names = [model.name for model in models]
    systems: dict[str, System] = {}
    notes = []
    for family in dict.fromkeys(model.family for model in models):
        members = []
        for model in (model for model in models if model.family == family):
            with errors_naming(model, models):
                members.append((model, *build_undefended(factory, model)))
        systems |= {plain.name: plain for _, plain, _ in members}
        for spec in defenses:
            for model, plain, classifier in members:
                has_twin = model.entry and model.entry.twin in names
                if has_twin and all(part.replaces_head for part in spec.parts):
                    continue
                if spec.swept and f"{model.name}/{spec.name}" in systems:  # it rejects nothing
                    continue
                fit = partial(fit_defense, factory, plain, classifier, spec)
                try:
                    system = halving_until_it_fits(fit, plain.batch_size)[0]
                    systems[system.name] = system
                except BenchError as error:
                    if spec.required:
                        raise
                    notes.append(f"Left out: {error}")
    rows = list(systems.values())
    given = [_as_surrogate(factory, surrogate) for surrogate in surrogates]
    if thorough and factory.queries is None:
        for system in rows:
            if system.info.is_vote:
                add_soft_votes(factory, system, systems[f"{system.info.model}/{NO_DEFENSE}"])
            else:
                add_stand_ins(factory, system, given)
    if given:
        return Systems(rows, dict.fromkeys(names, given), notes)
    trained = _trained_surrogates(factory, models) if transfer else {}
    own = {name: [surrogate] for name, surrogate in trained.items()}
    return Systems(rows, own, notes + _unlike(rows, trained))


def _as_surrogate(factory: ModelFactory, model: LoadedModel) -> System:
    unlimited = replace(factory, queries=None)
    return build_undefended(unlimited, replace(model, name=f"surrogate:{model.name}"))[0]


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
        if system.meter is None and shapes(system) != shapes(surrogates[system.info.model])
    ]
