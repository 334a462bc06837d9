"""The minimum cover that Quine–McCluskey would give, without a truth table.

It depends only on what the theory forbids: the fewest terms, then the fewest literals, then the
first terms in label order.
"""

import numpy as np
import z3
from scipy.optimize import Bounds, LinearConstraint, milp

from .irredundant_cover import in_label_order
from .prover import Deadline, Prover
from .theory import Term, Theory

# Counts, not seconds, so that every machine makes the same choice.
MAX_PRIMES = 150
MAX_ROUNDS = 400


class _TooHard(Exception):
    pass


def minimum_cover(theory: Theory, deadline: Deadline, cover: list[Term]) -> list[Term] | None:
    """The minimum cover of what `cover` covers, or None if the theory is too large for that."""
    if not cover:
        return []
    try:
        primes = _all_primes(cover)
        chosen = _CoverSearch(theory, deadline, primes).first_cheapest()
    except _TooHard:
        return None
    return [prime for prime, taken in zip(primes, chosen, strict=True) if taken]


def _all_primes(cover: list[Term]) -> list[Term]:
    """Tison's method: all consensus terms, one label after another."""
    terms = {frozenset(term) for term in cover}
    for label in sorted({label for term in cover for label, _ in term}):
        if len(terms) > 2 * MAX_PRIMES:
            raise _TooHard
        on, off = (label, True), (label, False)
        ons, offs = ([term - {side} for term in terms if side in term] for side in (on, off))
        merged = {a | b for a in ons for b in offs}
        candidates = terms | {term for term in merged if len(dict(term)) == len(term)}
        terms = set()
        for term in sorted(candidates, key=len):
            if not any(shorter <= term for shorter in terms):
                terms.add(term)
            if len(terms) > 2 * MAX_PRIMES:
                raise _TooHard
    if len(terms) > MAX_PRIMES:
        raise _TooHard
    return sorted((tuple(sorted(term)) for term in terms), key=in_label_order)


class _CoverSearch:
    """Set cover by constraint generation: a forbidden vector is added once a solution misses it."""

    def __init__(self, theory: Theory, deadline: Deadline, primes: list[Term]) -> None:
        self._primes = primes
        self._labels = sorted({label for prime in primes for label, _ in prime})
        self._taken = [z3.FreshBool(ctx=theory.context) for _ in primes]
        clauses = [theory.forbidding(prime) for prime in primes]
        self._prover = Prover(theory, deadline, map(z3.Implies, self._taken, clauses))
        self._prover.add(z3.Not(z3.And(clauses)))
        lengths = np.array([len(prime) for prime in primes])
        self._cost = lengths + lengths.sum()
        self._rounds = 0
        self._rows: list[np.ndarray] = []
        # A vector that one prime alone covers makes that prime essential.
        for alone in np.eye(len(primes), dtype=bool):
            if self._missed(~alone) is not None:
                self._rows.append(alone)

    def first_cheapest(self) -> np.ndarray:
        """[primes]: whether each is taken."""
        low, high = np.zeros(len(self._primes)), np.ones(len(self._primes))
        best = self._cheapest(low, high, np.inf)
        assert best is not None
        for prime in range(len(self._primes)):
            low[prime] = 1
            if not best[prime]:
                rival = self._cheapest(low, high, self._cost @ best)
                if rival is None:
                    low[prime] = high[prime] = 0
                else:
                    best = rival
        return best

    def _cheapest(self, low: np.ndarray, high: np.ndarray, limit: float) -> np.ndarray | None:
        """The cheapest cover within the bounds, unless it costs more than `limit`."""
        while self._cost @ low <= limit:
            self._rounds += 1
            result = milp(
                self._cost,
                integrality=np.ones_like(low),
                bounds=Bounds(low, high),
                constraints=LinearConstraint(np.array(self._rows), lb=1) if self._rows else (),
                options={"mip_rel_gap": 0, "node_limit": 100},
            )
            if not result.success or self._rounds > MAX_ROUNDS:
                raise _TooHard
            chosen = result.x > 0.5
            if self._cost @ chosen > limit:
                return None
            if not self._add_rows(chosen):
                return chosen
        return None

    def _add_rows(self, chosen: np.ndarray) -> bool:
        """Adds vectors that `chosen` misses, each covered by few primes. False if there is none."""
        known = len(self._rows)
        while (row := self._missed(chosen)) is not None:
            for prime in np.flatnonzero(row):
                if row[prime]:
                    without = ~row
                    without[prime] = True
                    smaller = self._missed(without)
                    row = row if smaller is None else smaller
            self._rows.append(row)
            chosen = chosen | row
        return len(self._rows) > known

    def _missed(self, chosen: np.ndarray) -> np.ndarray | None:
        """[primes]: those that cover some forbidden vector that `chosen` misses; or None."""
        if not self._prover.allows([self._taken[i] for i in np.flatnonzero(chosen)]):
            return None
        vector = set(self._prover.example(self._labels))
        return np.array([vector.issuperset(prime) for prime in self._primes])
