"""Faults in a theory: labels that it decides in advance, and true labels that it forbids."""

from collections import defaultdict
from collections.abc import Iterator

from torch import Tensor

from .proof.needed_axioms import Explainer
from .proof.theory import Axiom


def decided_labels(explainer: Explainer, labels: int) -> Iterator[tuple[int, bool, list[Axiom]]]:
    """Each label that can have only one value, that value, and the axioms that force it."""
    for label in range(labels):
        for value in (False, True):
            if (axioms := explainer.conflict(((label, not value),))) is not None:
                yield label, value, axioms


def broken_axioms(explainer: Explainer, y: Tensor) -> dict[tuple[Axiom, ...], list[int]]:
    """The rows of `y` [N, labels] that break each axiom, whatever their unknown labels are.

    Axioms stand together where a row's unknown labels could satisfy each, but not all.
    """
    alike: dict[bytes, list[int]] = defaultdict(list)
    for row, values in enumerate(y.numpy()):
        alike[values.tobytes()].append(row)
    broken: dict[tuple[Axiom, ...], list[int]] = defaultdict(list)
    for rows in alike.values():
        known = tuple((i, v == 1) for i, v in enumerate(y[rows[0]].tolist()) if v >= 0)
        for conflict in explainer.conflicts(known):
            broken[tuple(conflict)] += rows
    return {axioms: sorted(rows) for axioms, rows in broken.items()}
