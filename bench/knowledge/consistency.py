"""Checks a theory for labels that it forces to one value, and for true labels that it forbids."""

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
    """The samples of `y` [N, labels] that break each axiom, whatever their unknown labels are.

    Axioms stand together where a row's unknown labels could satisfy each, but not all.
    """
    alike: dict[bytes, list[int]] = defaultdict(list)
    for row, values in enumerate(y.numpy()):
        alike[values.tobytes()].append(row)
    broken: dict[tuple[Axiom, ...], list[int]] = defaultdict(list)
    for indices in alike.values():
        known = tuple((i, v == 1) for i, v in enumerate(y[indices[0]].tolist()) if v >= 0)
        for conflict in explainer.conflicts(known):
            broken[tuple(conflict)] += indices
    return {axioms: sorted(indices) for axioms, indices in broken.items()}
