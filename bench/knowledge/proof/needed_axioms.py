"""Names the axioms that a proof needs."""

from collections.abc import Iterator

import z3

from .prover import Deadline, Prover
from .theory import Axiom, Term, Theory


class Explainer:
    def __init__(self, theory: Theory, deadline: Deadline) -> None:
        self._theory = theory
        unwritten = [axiom.formula for axiom in theory.axioms if not axiom.name]
        self._prover = Prover(theory, deadline, unwritten)
        self._used = {a: z3.FreshBool(ctx=theory.context) for a in theory.axioms if a.name}
        self._prover.add(*(z3.Implies(used, axiom.formula) for axiom, used in self._used.items()))

    def conflict(self, term: Term = ()) -> list[Axiom] | None:
        """A minimal set of axioms that contradicts `term`, or None if the theory allows it."""
        return next(self.conflicts(term), None)

    def conflicts(self, term: Term) -> Iterator[list[Axiom]]:
        """Disjoint minimal sets of that kind, until the remaining axioms allow `term`."""
        axioms = list(self._used)
        while True:
            with self._prover.assuming(*self._theory.literals(term)):
                positions = self._prover.contradiction([self._used[axiom] for axiom in axioms])
            if positions is None:
                return
            conflict = [axioms[position] for position in positions]
            yield conflict
            if not conflict:  # the outputs contradict each other, whatever the axioms say
                return
            spent = set(conflict)
            axioms = [axiom for axiom in axioms if axiom not in spent]
