"""Axioms about a model's outputs, as z3 formulas."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import z3

from ..formula import Formula, Rule

Term: TypeAlias = tuple[tuple[int, bool], ...]
"""Labels in order, each on or off. In the loss it is the product of their p or 1 − p."""


@dataclass(frozen=True, eq=False)
class Axiom:
    name: str
    """Empty for what holds without being written, such as that 1 is not 2."""
    formula: z3.BoolRef
    text: str = ""


@dataclass(frozen=True, eq=False)
class Theory:
    """A set of axioms. Each theory has its own z3 context, so earlier proofs cannot affect it."""

    name: str
    labels: tuple[str, ...]
    outputs: tuple[z3.BoolRef, ...]
    axioms: tuple[Axiom, ...]
    hidden: tuple[str, ...] = ()
    """The predicates that are not outputs."""
    weighted: bool = False
    """Whether the rules that it was made from had weights."""

    @property
    def context(self) -> z3.Context:
        return self.outputs[0].ctx

    def literals(self, term: Term) -> list[z3.BoolRef]:
        return [self.outputs[label] if on else self._negations[label] for label, on in term]

    def forbidding(self, term: Term) -> z3.BoolRef:
        return z3.Not(z3.And(*self.literals(term), self.context))

    def labels_in(self, *formulas: z3.BoolRef) -> list[int]:
        labels = (self._labels_by_id.get(term.get_id()) for term in subterms(*formulas))
        return sorted(label for label in labels if label is not None)

    def hidden_in(self, *formulas: z3.BoolRef) -> list[z3.FuncDeclRef]:
        """The uninterpreted symbols in `formulas` that are not outputs."""
        symbols = (
            term.decl()
            for term in subterms(*formulas)
            if z3.is_app_of(term, z3.Z3_OP_UNINTERPRETED) and not self.is_output(term)
        )
        return list(dict.fromkeys(symbols))

    def is_output(self, term: z3.ExprRef) -> bool:
        return term.get_id() in self._labels_by_id

    @cached_property
    def _negations(self) -> list[z3.BoolRef]:
        return [z3.Not(output) for output in self.outputs]

    @cached_property
    def _labels_by_id(self) -> dict[int, int]:
        return {output.get_id(): label for label, output in enumerate(self.outputs)}


def subterms(*formulas: z3.ExprRef) -> Iterator[z3.ExprRef]:
    """Each distinct subterm once."""
    seen, pending = set(), list(formulas)
    while pending:
        term = pending.pop()
        if term.get_id() not in seen:
            seen.add(term.get_id())
            yield term
            pending += term.children()


def theory_of_rules(
    name: str, rules: Sequence[Rule], labels: tuple[str, ...], timed: Callable[[Iterable], Iterable]
) -> Theory:
    context = z3.Context()
    outputs = tuple(z3.Bool(f"$output {i}", context) for i in range(len(labels)))

    def translated(formula: Formula) -> z3.BoolRef:
        if isinstance(formula, int):
            return outputs[formula]
        parts = [translated(part) for part in formula.parts]
        match formula.operator:
            case "not":
                return z3.Not(parts[0])
            case "and":
                return z3.And(parts)
            case "or":
                return z3.Or(parts)
            case "iff":
                return parts[0] == parts[1]
            case "exactly_one" | "exactly_one_dnf":
                return z3.And(z3.Or(parts), z3.AtMost(*parts, 1))

    axioms = tuple(Axiom(f"line {r.line}", translated(r.formula), r.text) for r in timed(rules))
    return Theory(name, labels, outputs, axioms, weighted=any(r.weight != 1 for r in rules))
