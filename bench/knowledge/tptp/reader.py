"""Reads a TPTP theory and ties its atoms to a model's outputs."""

import re
from collections import defaultdict
from collections.abc import Sequence

import z3

from ...errors import BenchError, first_few
from ..label_lookup import LabelIndex, folded, split_names
from ..proof.prover import Deadline
from ..proof.theory import Axiom, Theory, subterms
from ..source_text import SourceText
from .statements import read_statements
from .symbols import Signature
from .to_z3 import Translation

MAX_GUESSED_OUTPUTS = 1000
_APPLICATION = re.compile(r"([^()]+)\((.+)\)\s*")

_Atoms = list[tuple[z3.BoolRef, z3.BoolRef]]
"""Ground atoms, each with the output that it is."""


def read_theory(source: SourceText, labels: Sequence[str] | None, deadline: Deadline) -> Theory:
    """Without `labels`, the outputs are y(0) to y(the largest number), or else all ground atoms."""
    context = z3.Context()
    signature = Signature(context)
    axioms = [
        Axiom(statement.name, formula)
        for statement in deadline.timed(read_statements(source, labels or (), deadline))
        if (formula := Translation(statement, signature).result()) is not None
    ]
    names = tuple(_guessed_labels(signature, axioms) if labels is None else labels)
    outputs = tuple(z3.Bool(f"$output {i}", context) for i in range(len(names)))
    atoms = [(atom, outputs[label]) for atom, label in _atoms(signature, names, deadline)]
    tied = {atom.decl().name() for atom, _ in atoms}
    _refuse_labels_with_arguments(source, signature, names, tied)
    if not atoms:
        raise BenchError(
            f"{source.name}: no atom of the theory is one of the labels ({first_few(names, 5)}). "
            "Name an output by its label, or as y(0), y(1), …"
        )
    if len(signature.objects) > 1:
        axioms.append(Axiom("", z3.Distinct(*signature.objects.values())))
    hidden = tuple(name for name in _predicates(signature) if name not in tied)
    hidden += _stray_atoms(axioms, [atom for atom, _ in atoms])
    return Theory(
        source.name, names, outputs, _in_terms_of_outputs(axioms, atoms, deadline), hidden
    )


def _refuse_labels_with_arguments(
    source: SourceText, signature: Signature, labels: tuple[str, ...], tied: set[str]
) -> None:
    index = LabelIndex(labels)
    for name, predicate in _predicates(signature).items():
        if predicate.arity() and name not in tied and index.find(name) is not None:
            raise BenchError(
                f"{source.name}: '{name}' is a label, which is about the one input at hand. "
                f"Write {name}, not {name}(X)."
            )


def _stray_atoms(axioms: list[Axiom], outputs: list[z3.BoolRef]) -> tuple[str, ...]:
    """Ground atoms of the outputs' predicates that are no output, such as a misspelt one."""
    predicates, known = {atom.decl() for atom in outputs}, {atom.get_id() for atom in outputs}
    strays = {
        _atom_text(term)
        for term in subterms(*(axiom.formula for axiom in axioms))
        if z3.is_app(term) and term.decl() in predicates and term.get_id() not in known
        if _is_ground(term)
    }
    return tuple(sorted(strays))


def _is_ground(atom: z3.ExprRef) -> bool:
    """Whether it is made of constants and the theory's own functions."""
    return all(z3.is_const(t) or z3.is_app_of(t, z3.Z3_OP_UNINTERPRETED) for t in subterms(atom))


def _atom_text(atom: z3.ExprRef) -> str:
    listed = ",".join(
        str(part).removeprefix("$") if z3.is_const(part) else _atom_text(part)
        for part in atom.children()
    )
    return f"{atom.decl().name()}({listed})" if listed else atom.decl().name()


def _predicates(signature: Signature) -> dict[str, z3.FuncDeclRef]:
    return {name: s for name, s in signature.symbols.items() if s.range() == signature.boolean}


def _numbered(signature: Signature) -> z3.FuncDeclRef | None:
    """The predicate `y`, if it takes one number as in `y(3)`."""
    y = _predicates(signature).get("y")
    if y is None or y.arity() != 1:
        return None
    untyped = y.domain(0) == signature.individual and signature.numbers
    return y if untyped or y.domain(0) == signature.integer else None


def _guessed_labels(signature: Signature, axioms: list[Axiom]) -> list[str]:
    if _numbered(signature) is not None:
        numbers = [number for number in signature.numbers if number < MAX_GUESSED_OUTPUTS]
        return [f"y({i})" for i in range(max(numbers, default=0) + 1)]
    predicates = _predicates(signature)
    found: dict[str, list[str]] = {name: [] for name in predicates}
    for term in subterms(*(axiom.formula for axiom in axioms)):
        own = z3.is_app_of(term, z3.Z3_OP_UNINTERPRETED) and term.decl().name() in predicates
        if own and _is_ground(term):
            found[term.decl().name()].append(_atom_text(term))
    return [label for labels in found.values() for label in sorted(labels)]


def _atoms(
    signature: Signature, labels: tuple[str, ...], deadline: Deadline
) -> list[tuple[z3.BoolRef, int]]:
    index, predicates = LabelIndex(labels), _predicates(signature)
    atoms = [
        (predicate(), label)
        for name, predicate in predicates.items()
        if predicate.arity() == 0 and (label := index.find(name)) is not None
    ]
    predicate_index = LabelIndex(list(predicates))
    for label, name in deadline.timed(enumerate(labels)):
        match = _APPLICATION.fullmatch(name)
        if match and (found := predicate_index.find(match[1].strip())) is not None:
            predicate = predicates[predicate_index.names[found]]
            atoms.append((_applied(signature, predicate, name, match[2]), label))
    y = _numbered(signature)
    if y is not None and not any(atom.decl().eq(y) for atom, _ in atoms):
        atoms += [(y(signature.number(i, y.domain(0))), i) for i in range(len(labels))]
    return atoms


def _applied(signature: Signature, symbol: z3.FuncDeclRef, label: str, listed: str) -> z3.ExprRef:
    """`symbol` on the arguments that a label lists for it."""
    sorts, texts = [symbol.domain(i) for i in range(symbol.arity())], split_names(listed)
    terms = [_argument(signature, label, *pair) for pair in zip(texts, sorts, strict=False)]
    if len(texts) != len(sorts) or [term.sort() for term in terms] != sorts:
        takes = ", ".join(map(signature.sort_name, sorts))
        raise BenchError(f"The label '{label}' does not fit the theory's {symbol}({takes}).")
    return symbol(*terms)


def _argument(signature: Signature, label: str, text: str, sort: z3.SortRef) -> z3.ExprRef:
    if re.fullmatch(r"[-+]?[0-9]{1,1000}", text):
        return signature.number(int(text), sort)
    if text.startswith('"'):
        return signature.distinct_object(text)
    match = _APPLICATION.fullmatch(text)
    name = (match[1] if match else text).strip().strip("'")
    symbols = {known: s for known, s in signature.symbols.items() if bool(s.arity()) == bool(match)}
    index = LabelIndex(list(symbols))
    if (found := index.find(name)) is not None:
        return _applied(signature, symbols[index.names[found]], label, match[2] if match else "")
    # A thing that the theory does not name. It cannot stand for a number.
    return z3.Const(folded(text), signature.individual if sort == signature.integer else sort)


def _in_terms_of_outputs(
    axioms: list[Axiom], atoms: _Atoms, deadline: Deadline
) -> tuple[Axiom, ...]:
    """Rewrites the theory so that each predicate is either wholly an output or wholly hidden.

    `y(X)` becomes: output 0 if X = 0, output 1 if X = 1, …, and otherwise a hidden predicate.
    """
    by_predicate: dict[z3.FuncDeclRef, _Atoms] = defaultdict(list)
    for atom, output in atoms:
        if atom.num_args():
            by_predicate[atom.decl()].append((atom, output))
    cases = [(predicate, _by_cases(predicate, own)) for predicate, own in by_predicate.items()]

    def expanded(formula: z3.BoolRef) -> z3.BoolRef:
        return z3.substitute_funs(formula, *cases) if cases else formula

    by_id = {atom.get_id(): (atom, output) for atom, output in atoms}
    rewritten = []
    for axiom in deadline.timed(axioms):
        own = [by_id[term.get_id()] for term in subterms(axiom.formula) if term.get_id() in by_id]
        rewritten.append(Axiom(axiom.name, expanded(z3.substitute(axiom.formula, *own))))
    # Two constants may name one individual, and then their outputs must agree.
    links = [
        z3.simplify(expanded(atom) == output)
        for atom, output in deadline.timed(atoms)
        if atom.num_args()
    ]
    return (*rewritten, *(Axiom("", link) for link in links if not z3.is_true(link)))


def _by_cases(predicate: z3.FuncDeclRef, atoms: _Atoms) -> z3.BoolRef:
    sorts = [predicate.domain(i) for i in range(predicate.arity())]
    variables = [z3.Var(i, sort) for i, sort in enumerate(sorts)]
    body = z3.Function(f"$other {predicate.name()}", *sorts, predicate.range())(*variables)
    for atom, output in reversed(atoms):
        same = [
            variable == value for variable, value in zip(variables, atom.children(), strict=True)
        ]
        body = z3.If(z3.And(same), output, body)
    return body
