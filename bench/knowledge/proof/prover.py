"""Questions to z3. Any answer but yes or no is an error, and never passes for consistency."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import z3

from ...errors import BenchError
from .theory import Term, Theory

DEFAULT_SECONDS = 60.0


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.restart()

    def restart(self) -> None:
        self._end = time.monotonic() + self.seconds

    def left(self) -> float:
        return self._end - time.monotonic()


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
        self._solver.add(*formulas)

    @contextmanager
    def assuming(self, *formulas: z3.BoolRef) -> Iterator[None]:
        """Afterwards `formulas`, and all that was added meanwhile, are forgotten."""
        self._solver.push()
        self.add(*formulas)
        yield
        self._solver.pop()

    def allows(self, assumptions: Sequence[z3.BoolRef] = ()) -> bool:
        """Whether the formulas and the literals in `assumptions` can all hold."""
        left = self._deadline.left()
        if (
            left > 0 and abs(left - self._timeout) > 1
        ):  # setting it costs more than an easy question
            self._timeout = left
            self._solver.set(timeout=int(min(left * 1000 + 1, 2**31)))
        answer = self._solver.check(*assumptions) if left > 0 else z3.unknown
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
        """The positions of assumptions that cannot all hold, none of them spare; or None."""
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
        """A part of `term` that contradicts the formulas and has no literal to spare, or None."""
        positions = self.contradiction(self._theory.literals(term))
        return None if positions is None else tuple(term[i] for i in positions)

    def _in_core(self, positions: Iterable[int], ids: list[int]) -> list[int]:
        core = {literal.get_id() for literal in self._solver.unsat_core()}
        return [i for i in positions if ids[i] in core]

    def _undecided(self) -> BaseException:
        reason = self._solver.reason_unknown()
        if "keyboard" in reason:
            return KeyboardInterrupt()
        if self._deadline.left() <= 0 or reason == "timeout":
            return BenchError(
                f"{self._theory.name}: the prover ran out of time after "
                f"{self._deadline.seconds:g} seconds, so what the theory allows is not known. "
                "Simplify it, or run 'bench rules compile' with a longer --timeout: "
                "later runs with the same labels use its cached result."
            )
        return BenchError(
            f"{self._theory.name}: the prover answered 'unknown' ({reason.strip('()')}), so what "
            "the theory allows is not known. Bound the quantifiers and avoid products of variables."
        )
