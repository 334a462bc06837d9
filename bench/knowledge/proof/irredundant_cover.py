"""An irredundant cover, by prime terms, of the vectors that propositional formulas forbid."""

import z3

from ...errors import BenchError
from .prover import Deadline, Prover
from .theory import Term, Theory

MAX_TERMS = 20_000


def in_label_order(term: Term) -> tuple[int, Term]:
    return len(term), term


def irredundant_cover(theory: Theory, deadline: Deadline, parts: list[z3.BoolRef]) -> list[Term]:
    """No term of it can lose a literal, and none can be dropped."""
    prover, uncovered = Prover(theory, deadline, parts), Prover(theory, deadline)
    terms: list[Term] = []
    # Short rules go first: their terms often cover most of what a long one forbids.
    with_labels = [(theory.labels_in(part), part) for part in deadline.timed(parts)]
    for labels, part in sorted(with_labels, key=lambda pair: len(pair[0])):
        known = len(terms)
        with uncovered.assuming(z3.Not(part)):
            while uncovered.allows():
                term = prover.refutation(uncovered.example(labels))
                assert term is not None
                terms.append(term)
                uncovered.add(theory.forbidding(term))
                if len(terms) > MAX_TERMS:
                    raise BenchError(
                        f"{theory.name}: proof tracing needs more than {MAX_TERMS:,} terms. "
                        "Use fewer labels in one rule, or a .rules file with the tnorm compiler."
                    )
        uncovered.add(*map(theory.forbidding, terms[known:]))
    longest_first = sorted(terms, key=in_label_order, reverse=True)
    clauses = [(term, theory.forbidding(term)) for term in longest_first]
    return [term for term, _ in reversed(_needed(theory, Prover(theory, deadline), clauses))]


def _needed(
    theory: Theory, others: Prover, clauses: list[tuple[Term, z3.BoolRef]]
) -> list[tuple[Term, z3.BoolRef]]:
    """Drops, in order, each term that the rest cover. Halving keeps the solver's calls small."""
    if len(clauses) <= 1:
        return [clause for clause in clauses if others.allows(theory.literals(clause[0]))]
    first, second = clauses[: len(clauses) // 2], clauses[len(clauses) // 2 :]
    with others.assuming(*(clause for _, clause in second)):
        first = _needed(theory, others, first)
    with others.assuming(*(clause for _, clause in first)):
        return first + _needed(theory, others, second)
