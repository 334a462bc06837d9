"""Satisfiability queries to z3. An answer of "unknown" is an error, and never counts as "sat"."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import z3

from ...errors import BenchError
from .theory import Term, Theory

DEFAULT_SECONDS = 60.0

_Item = TypeVar("_Item")


class Deadline:
    """One time limit for all the work on the theory called `name`."""

    def __init__(self, name: str, seconds: float = DEFAULT_SECONDS) -> None:
        self._name, self._seconds, self._end = name, seconds, time.monotonic() + seconds

    def left(self) -> float:
        """The seconds that are left. Raises if there are none."""
        if not (left := self._end - time.monotonic()) > 0:
            raise self.missed()
        return left

    def timed(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """Checks the deadline in a long loop that does not call the prover."""
        return (item for item in items if self.left())

    def missed(self) -> BenchError:
        return BenchError(
            f"{self._name}: the prover ran out of time after {self._seconds:g} seconds, so what "
            "the theory allows is not known. Simplify it, or give 'bench rules' a longer "
            "--timeout: runs with the same labels use what 'bench rules compile' has cached."
        )


class Prover:
    def __init__(
        self, theory: Theory, deadline: Deadline, formulas: Iterable[z3.BoolRef] = ()
    ) -> None:
        self._theory = theory
        self._deadline = deadline
        self._solver = z3.SimpleSolver(theory.context)
        self._timeout = float("inf")
        self.add(*formulas)

    def add(self, *formulas: z3.BoolRef) -> None:
        for formula in self._deadline.timed(formulas):
            self._solver.add(formula)

    @contextmanager
    def assuming(self, *formulas: z3.BoolRef) -> Iterator[None]:
        """Adds `formulas` for the block. They and all later additions are then removed."""
        self._solver.push()
        self.add(*formulas)
        yield
        self._solver.pop()

    def allows(self, assumptions: Sequence[z3.BoolRef] = ()) -> bool:
        """Whether the formulas and the literals in `assumptions` can all hold."""
        left = self._deadline.left()
        if abs(left - self._timeout) > 1:  # setting it costs more than an easy question
            self._timeout = left
            self._solver.set(timeout=int(min(left * 1000 + 1, 2**31)))
        answer = self._solver.check(*assumptions)
        if answer == z3.unknown:
            raise self._undecided()
        return answer == z3.sat

    def model(self) -> z3.ModelRef:
        return self._solver.model()

    def example(self, labels: Iterable[int]) -> Term:
        """The values of `labels` in the model that `allows` has just found."""
        model, outputs = self.model(), self._theory.outputs
        return tuple((label, z3.is_true(model.eval(outputs[label], True))) for label in labels)

    def contradiction(self, assumptions: Sequence[z3.BoolRef]) -> list[int] | None:
        """The positions of a minimal unsatisfiable core of the assumptions, or None."""
        if self.allows(assumptions):
            return None
        ids = [assumption.get_id() for assumption in assumptions]
        needed: list[int] = []
        untried = self._in_core(range(len(ids)), ids)
        while untried:
            last = untried.pop()
            if self.allows([assumptions[i] for i in untried + needed]):
                needed.insert(0, last)
            else:
                untried = self._in_core(untried, ids)
        return needed

    def refutation(self, term: Term) -> Term | None:
        """A minimal part of `term` that contradicts the formulas, or None."""
        positions = self.contradiction(self._theory.literals(term))
        return None if positions is None else tuple(term[i] for i in positions)

    def _in_core(self, positions: Iterable[int], ids: list[int]) -> list[int]:
        core = {literal.get_id() for literal in self._solver.unsat_core()}
        return [i for i in positions if ids[i] in core]

    def _undecided(self) -> BaseException:
        reason = self._solver.reason_unknown()
        if "keyboard" in reason:
            return KeyboardInterrupt()
        if reason in ("timeout", "canceled") or self._deadline.left() < 0.01:
            return self._deadline.missed()
        return BenchError(
            f"{self._theory.name}: the prover answered 'unknown' ({reason.strip('()')}), so what "
            "the theory allows is not known. Bound the quantifiers and avoid products of variables."
        )
