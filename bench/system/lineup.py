"""Everything that a run tests, ready to be attacked: its rows and their surrogates."""

from dataclasses import dataclass, replace
from functools import partial

from ..errors import BenchError
from ..evidence.manifest import NO_DEFENSE
from ..plugin.entries import Defense
from .loading import Prepared, Subject, Workshop
from .memory import fitting_batch_size, halving_until_it_fits
from .system import Row, defended_row, undefended_row

_FIRST_BATCH = 64


@dataclass(frozen=True)
class Lineup:
    rows: list[Row]
    """In the table's order: by architecture, then defence, then model."""
    surrogates: dict[str, Row]
    """By the name of the model that each stands in for."""
    notes: list[str]
    """Why some defences of `--defense all` have no row, and where a surrogate differs."""


def line_up(
    workshop: Workshop,
    subjects: list[Subject],
    defenses: list[Defense],
    surrogate: Subject | None,
    transfer: bool,
) -> Lineup:
    dataset, settings, device = workshop.dataset, workshop.settings, workshop.device
    names = {subject.name for subject in subjects}
    asked = {name.lower() for name in settings.defense}
    rows, left_out = [], []
    for family in dict.fromkeys(subject.family for subject in subjects):
        models = [_undefended(workshop, s) for s in subjects if s.family == family]
        rows += [plain for plain, _ in models]
        for defense in defenses:
            for plain, model in models:
                if defense.replaces_head and model.subject.twin in names:
                    continue
                fit = partial(defended_row, plain, model, defense, dataset, settings, device)
                try:
                    rows.append(halving_until_it_fits(fit, plain.batch_size)[0])
                except BenchError as error:
                    if defense.name.lower() in asked:
                        raise
                    left_out.append(f"Left out: {error}")
    surrogates = _surrogates(workshop, subjects, surrogate) if transfer else {}
    return Lineup(rows, surrogates, left_out + ([] if surrogate else _unlike(rows, surrogates)))


def _unlike(rows: list[Row], surrogates: dict[str, Row]) -> list[str]:
    def shapes(row: Row) -> list[tuple[int, ...]]:
        return [tuple(weights.shape) for weights in row.scorer.parameters()]

    return [
        f"The surrogate of {row.info.model} has another architecture, which weakens transfer. "
        f"Set the same parameters on {row.info.family}."
        for row in rows
        if row.scorer_name in surrogates and row.info.defense == NO_DEFENSE
        if shapes(row) != shapes(surrogates[row.scorer_name])
    ]


def _surrogates(
    workshop: Workshop, subjects: list[Subject], given: Subject | None
) -> dict[str, Row]:
    def row_of(subject: Subject) -> Row:
        return _undefended(workshop, replace(subject, name=f"surrogate:{subject.name}"))[0]

    if given is not None:
        return dict.fromkeys((subject.name for subject in subjects), row_of(given))
    plain = {subject.name: workshop.surrogate_name(subject) for subject in subjects}
    trained = {
        name: row_of(workshop.subject(name, None, surrogate=True))
        for name in dict.fromkeys(plain.values())
        if name
    }
    return {model: trained[name] for model, name in plain.items() if name}


def _undefended(workshop: Workshop, subject: Subject) -> tuple[Row, Prepared]:
    dataset, device, asked = workshop.dataset, workshop.device, workshop.settings.batch_size
    first = min(_FIRST_BATCH, asked or _FIRST_BATCH)
    model, fitted = halving_until_it_fits(partial(workshop.prepared, subject), first)
    batch_size = asked or fitting_batch_size(model.classifier, dataset.test[:2].inputs().to(device))
    batch_size = batch_size if fitted == first else min(batch_size, fitted)
    row, _ = halving_until_it_fits(partial(undefended_row, model, dataset, device), batch_size)
    return row, model
