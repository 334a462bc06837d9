"""Drops, with a SAT solver, the rules that forbid a label and those that follow from others."""

from collections.abc import Callable, Sequence
from functools import cache

import z3

from .mined_rule import Form, MinedRule


class Pruner:
    def __init__(self, labels: int) -> None:
        self._context = z3.Context()
        self._labels = [z3.Bool(index, self._context) for index in range(labels)]
        self._formula = cache(self._as_formula)

    def consistent(
        self, rules: Sequence[MinedRule], doubt: Callable[[MinedRule], tuple]
    ) -> list[MinedRule]:
        """Rules under which every label can hold. Of each conflict, that of most `doubt` goes.

        Noise and unknown labels let rules pass one by one that cannot all be true.
        """
        solver = self._solver(rules)
        forbidden = [label for label in self._labels if solver.check(label) == z3.unsat]
        if not forbidden:
            return list(rules)
        solver = z3.Solver(ctx=self._context)
        solver.set("core.minimize", True)
        kept = {z3.Bool(f"rule {at}", self._context): rule for at, rule in enumerate(rules)}
        solver.add(*(z3.Implies(switch, self._formula(rule)) for switch, rule in kept.items()))
        for label in forbidden:
            while solver.check(label, *kept) == z3.unsat:
                core = [switch for switch in solver.unsat_core() if not switch.eq(label)]
                del kept[max(core, key=lambda switch: doubt(kept[switch]))]
        return list(kept.values())

    def irredundant(
        self, rules: Sequence[MinedRule], given: Sequence[MinedRule]
    ) -> list[MinedRule]:
        """Drops in turn each rule that follows from `given` and from those that are left."""
        return self._needed(rules, self._solver(given)) if rules else []

    def _needed(self, rules: Sequence[MinedRule], solver: z3.Solver) -> list[MinedRule]:
        """Halving asserts each rule log n times, where a solver for each test would need n."""
        if len(rules) == 1:
            solver.push()
            solver.add(z3.Not(self._formula(rules[0])))
            follows = solver.check() == z3.unsat
            solver.pop()
            return [] if follows else [rules[0]]

        def given(others: Sequence[MinedRule], part: Sequence[MinedRule]) -> list[MinedRule]:
            solver.push()
            solver.add(*map(self._formula, others))
            needed = self._needed(part, solver)
            solver.pop()
            return needed

        first, second = rules[: len(rules) // 2], rules[len(rules) // 2 :]
        kept = given(second, first)
        return kept + given(kept, second)

    def _solver(self, rules: Sequence[MinedRule]) -> z3.Solver:
        solver = z3.SimpleSolver(ctx=self._context)  # z3's SAT core is ten times slower on these
        solver.add(*map(self._formula, rules))
        return solver

    def _as_formula(self, rule: MinedRule) -> z3.BoolRef:
        right = [self._labels[label] for label in rule.right]
        if rule.form is Form.EXACTLY_ONE:
            then = z3.And(z3.Or(right), z3.AtMost(*right, 1))
        elif rule.form is Form.IMPLICATION:
            then = z3.And(right)
        else:
            then = z3.Not(z3.Or(right)) if rule.form is Form.EXCLUSION else z3.Or(right)
        if not rule.left:
            return then
        left = z3.Or([self._labels[label] for label in rule.left])
        return left == then if rule.form is Form.DEFINITION else z3.Implies(left, then)
