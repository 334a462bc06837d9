"""From a theory to the terms of its loss (Govindarajulu and White, Eq. 4, minimised)."""

import json
from dataclasses import dataclass
from pathlib import Path

import z3

from ...cache.code_hash import source_digest
from ...cache.data_hash import digest
from ...cache.store import cached_file
from ...errors import BenchError
from .irredundant_cover import irredundant_cover
from .minimum_cover import minimum_cover
from .needed_axioms import Explainer
from .prover import Deadline
from .quantifier_elimination import propositional_parts
from .theory import Term, Theory, subterms


@dataclass(frozen=True)
class Cover:
    """A 0/1 vector contradicts the theory exactly where it agrees with one of `terms`."""

    terms: tuple[Term, ...]
    exact: bool
    """Whether it is the minimum cover, and not just an irredundant one."""


def trace(theory: Theory, deadline: Deadline) -> Cover:
    """The result is cached. An inconsistent theory, or one left undecided, is an error."""

    def write(path: Path) -> None:
        cover = _trace(theory, deadline)
        path.write_text(json.dumps({"terms": cover.terms, "exact": cover.exact}))

    formulas = [axiom.formula.sexpr() for axiom in theory.axioms]
    # z3 prints a user's own `false` or `distinct` like the built-in one, so the key lists theirs.
    own = [
        [term.decl().sexpr(), term.sexpr()]
        for term in deadline.timed(subterms(*(axiom.formula for axiom in theory.axioms)))
        if z3.is_app(term) and term.decl().kind() == z3.Z3_OP_UNINTERPRETED
    ]
    key = digest(formulas, sorted(own), source_digest(Path(__file__).parent))
    path = cached_file(f"proofs/{key}.json", write)
    try:
        stored = json.loads(path.read_bytes())
        return Cover(tuple(tuple(map(tuple, term)) for term in stored["terms"]), stored["exact"])
    except (ValueError, KeyError, TypeError):
        raise BenchError(f"{path} is damaged. Delete it, and it will be computed again.") from None


def _trace(theory: Theory, deadline: Deadline) -> Cover:
    if (axioms := Explainer(theory, deadline).conflict()) is not None:
        raise BenchError(
            f"{theory.name}: the theory is inconsistent, so it would forbid every output. "
            f"These cannot all hold: {', '.join(axiom.name for axiom in axioms)}."
        )
    cover = irredundant_cover(theory, deadline, propositional_parts(theory, deadline))
    minimum = minimum_cover(theory, deadline, cover)
    return Cover(tuple(cover if minimum is None else minimum), exact=minimum is not None)
