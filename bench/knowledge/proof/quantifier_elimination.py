"""Eliminates quantifiers and hidden symbols, leaving what a theory says about the outputs.

A vector of outputs that the prover refutes yields a term. One that it allows comes with a model,
and every other vector that the same model allows is settled with it: that is what avoids asking
about 2ⁿ vectors.
"""

from collections.abc import Hashable, Iterator

import z3
from scipy.cluster.hierarchy import DisjointSet

from .prover import Deadline, Prover
from .theory import Term, Theory, subterms


def propositional_parts(theory: Theory, deadline: Deadline) -> list[z3.BoolRef]:
    """Formulas over the outputs that allow the same vectors as the theory."""
    parts: list[z3.BoolRef] = []
    first_order: list[z3.BoolRef] = []
    for formula in deadline.timed(_without_definitions(theory, deadline)):
        plain = all(_is_propositional(theory, term) for term in subterms(formula))
        (parts if plain else first_order).append(formula)
    unsettled = Prover(theory, deadline, parts)
    for group in _independent_groups(theory, first_order):
        with unsettled.assuming():
            found = [theory.forbidding(t) for t in _refuted(theory, deadline, group, unsettled)]
        unsettled.add(*found)
        parts += found
    return parts


def _is_propositional(theory: Theory, term: z3.ExprRef) -> bool:
    if not z3.is_app(term) or not z3.is_bool(term):
        return False
    return theory.is_output(term) or term.decl().kind() != z3.Z3_OP_UNINTERPRETED


def _without_definitions(theory: Theory, deadline: Deadline) -> list[z3.BoolRef]:
    """Inlines each hidden atom that an axiom defines as equivalent to a formula."""
    formulas = [axiom.formula for axiom in theory.axioms]
    for position in deadline.timed(range(len(formulas))):
        sides = formulas[position].children() if z3.is_eq(formulas[position]) else []
        for atom, meaning in zip(sides, reversed(sides), strict=True):
            hidden = z3.is_bool(atom) and z3.is_const(atom) and theory.hidden_in(atom)
            if hidden and not any(map(atom.eq, subterms(meaning))):
                formulas = [z3.substitute(formula, (atom, meaning)) for formula in formulas]
                formulas[position] = z3.BoolVal(True, theory.context)
                break
    return formulas


def _independent_groups(theory: Theory, formulas: list[z3.BoolRef]) -> list[list[z3.BoolRef]]:
    """Groups of formulas that share only outputs, and so can be projected separately."""
    linked = DisjointSet(range(len(formulas)))
    first_user: dict[Hashable, int] = {}
    for position, formula in enumerate(formulas):
        for shared in _open_meanings(theory, formula):
            linked.merge(position, first_user.setdefault(shared, position))
    return [[formulas[i] for i in group] for group in sorted(map(sorted, linked.subsets()))]


def _open_meanings(theory: Theory, formula: z3.BoolRef) -> Iterator[Hashable]:
    yield from (symbol.get_id() for symbol in theory.hidden_in(formula))
    for term in subterms(formula):
        if term.sort().kind() == z3.Z3_UNINTERPRETED_SORT:
            yield term.sort().name()  # how many individuals there are
        elif z3.is_idiv(term) or z3.is_mod(term):
            yield "division by zero"


def _refuted(
    theory: Theory, deadline: Deadline, group: list[z3.BoolRef], unsettled: Prover
) -> Iterator[Term]:
    """Terms that cover each vector that `group` refutes and `unsettled` still allows."""
    universal, _ = _skolemised(theory, z3.And(group))
    prover = Prover(theory, deadline, [universal])
    failure = _Failure(theory, universal)
    labels = theory.labels_in(*group)
    while unsettled.allows():
        vector = unsettled.example(labels)
        term = prover.refutation(vector)
        if term is None:
            unsettled.add(theory.forbidding(vector), failure.of(prover.model()))
        else:
            unsettled.add(theory.forbidding(term))
            yield term


def _skolemised(theory: Theory, formula: z3.BoolRef) -> tuple[z3.BoolRef, list[z3.FuncDeclRef]]:
    """`formula` with a Skolem function for each existential quantifier, and those functions."""
    result = z3.Tactic("snf", theory.context)(formula).as_expr()
    known, functions = set(theory.hidden_in(formula)), []
    for skolem in theory.hidden_in(result):
        if skolem not in known:  # z3 leaves its own Skolem functions out of its models
            sorts = [skolem.domain(i) for i in range(skolem.arity())]
            functions.append(z3.FreshFunction(*sorts, skolem.range()))
            call = functions[-1](*(z3.Var(i, sort) for i, sort in enumerate(sorts)))
            result = z3.substitute_funs(result, (skolem, call))
    return result, functions


class _Failure:
    """The outputs on which a universal formula fails, with the hidden symbols as in a model."""

    def __init__(self, theory: Theory, universal: z3.BoolRef) -> None:
        self._hidden = theory.hidden_in(universal)
        negation, witnesses = _skolemised(theory, z3.Not(universal))
        self._witnesses = [witness() for witness in witnesses]
        # The model has values for the outputs, but none for copies of them.
        outputs = [theory.outputs[label] for label in theory.labels_in(universal)]
        self._outputs = [(z3.FreshBool(ctx=theory.context), output) for output in outputs]
        self._negation = z3.substitute(negation, *[(b, a) for a, b in self._outputs])

    def of(self, model: z3.ModelRef) -> z3.BoolRef:
        for symbol in self._hidden:  # gives a meaning to those that the model left open
            arguments = [z3.FreshConst(symbol.domain(i)) for i in range(symbol.arity())]
            model.eval(symbol(*arguments), model_completion=True)
        fresh = [(witness, z3.FreshConst(witness.sort())) for witness in self._witnesses]
        conditions = [z3.substitute(model.eval(self._negation), *self._outputs, *fresh)]
        for sort in model.sorts():
            individuals = list(model.get_universe(sort))
            conditions.append(z3.Distinct(individuals))
            conditions += [
                z3.Or([witness == individual for individual in individuals])
                for _, witness in fresh
                if witness.sort() == sort
            ]
        return z3.And(conditions)
