"""Checks the types of a TPTP formula and translates it for z3, which itself checks too little."""

import re
from collections.abc import Callable

import z3
from lark import Tree

from ...errors import BenchError
from .arithmetic import ARITHMETIC
from .statements import Statement, unquoted
from .symbols import Signature

_Scope = dict[str, z3.ExprRef]
_CONNECTIVES: dict[str, Callable[[z3.BoolRef, z3.BoolRef], z3.BoolRef]] = {
    "<=>": lambda a, b: a == b,
    "<~>": z3.Xor,
    "=>": z3.Implies,
    "<=": lambda a, b: z3.Implies(b, a),
    "~|": lambda a, b: z3.Not(z3.Or(a, b)),
    "~&": lambda a, b: z3.Not(z3.And(a, b)),
}


class Translation:
    """Translates one statement. `signature` gains the symbols that it declares or first uses."""

    def __init__(self, statement: Statement, signature: Signature) -> None:
        self._statement = statement
        self._signature = signature
        self._line = statement.line

    def result(self) -> z3.BoolRef | None:
        """The closed formula, or None for a declaration."""
        body = self._statement.body
        try:
            if body.data == "typing":
                self._signature.declare(body)
                return None
            if self._statement.dialect != "cnf":
                return self._formula(body, {})
            names = sorted({str(node.children[0]) for node in body.find_data("variable")})
            scope = {name: z3.FreshConst(self._signature.individual, name) for name in names}
            clause = self._formula(body, scope)
            return z3.ForAll(list(scope.values()), clause) if scope else clause
        except BenchError as error:
            raise self._statement.source.error(self._line, str(error)) from None

    def _formula(self, node: Tree, scope: _Scope) -> z3.BoolRef:
        parts = node.children
        match node.data:
            case "negation":
                return z3.Not(self._formula(parts[0], scope))
            case "conjunction":
                return z3.And([self._formula(part, scope) for part in parts])
            case "disjunction":
                return z3.Or([self._formula(part, scope) for part in parts])
            case "binary":
                left, right = self._formula(parts[0], scope), self._formula(parts[2], scope)
                return _CONNECTIVES[str(parts[1])](left, right)
            case "equation":
                left, right = self._alike([parts[0], parts[2]], scope)
                return left == right if parts[1] == "=" else z3.Not(left == right)
            case "quantified":
                bound = dict(map(self._binding, parts[1:-1]))
                quantifier = z3.ForAll if parts[0] == "!" else z3.Exists
                return quantifier(list(bound.values()), self._formula(parts[-1], scope | bound))
        return self._term_of(self._signature.boolean, node, scope)

    def _binding(self, node: Tree) -> tuple[str, z3.ExprRef]:
        self._line = node.meta.line
        name, sort = (*node.children, None)[:2]
        if sort is not None and self._statement.dialect != "tff":
            raise BenchError(f"the variable {name} has a type, which only tff allows. Use tff.")
        if sort == "$o":
            raise BenchError(f"the variable {name} stands for a formula: not first-order.")
        sort_name = "$i" if sort is None else unquoted(sort)
        return str(name), z3.FreshConst(self._signature.sort(sort_name), str(name))

    def _alike(self, nodes: list[Tree], scope: _Scope) -> list[z3.ExprRef]:
        """Translates terms that must have one sort. Numbers take that of the others."""
        first, *others = sorted(nodes, key=lambda node: node.data == "number")
        term = self._term(first, scope, self._signature.individual)
        if term.sort() == self._signature.boolean:
            raise BenchError(f"'{first.children[0]}' is a formula. Compare formulas with <=>.")
        return [term, *(self._term_of(term.sort(), node, scope) for node in others)]

    def _term_of(self, sort: z3.SortRef, node: Tree, scope: _Scope) -> z3.ExprRef:
        term = self._term(node, scope, sort)
        if term.sort() != sort:
            self._line = node.meta.line
            found, needed = map(self._signature.sort_name, (term.sort(), sort))
            raise BenchError(
                f"'{node.children[0]}' has the type {found} where {needed} is needed. What is not "
                "declared is about $i; declare it as in 'tff(name, type, y: $int > $o).' or "
                "'![X: $int]'."
            )
        return term

    def _term(self, node: Tree, scope: _Scope, expected: z3.SortRef) -> z3.ExprRef:
        self._line = node.meta.line
        name, arguments = unquoted(node.children[0]), node.children[1:]
        signature = self._signature
        match node.data:
            case "variable":
                if name not in scope:
                    raise BenchError(
                        f"the variable {name} is not bound. Put '![{name}]:' before a formula in "
                        "brackets; a name that is no variable starts in lower case."
                    )
                return scope[name]
            case "number":
                untyped = self._statement.dialect != "tff" and expected == signature.individual
                return signature.number(_integer(name), expected if untyped else signature.integer)
            case "distinct_object":
                return signature.distinct_object(name)
        if name.startswith("$"):
            return self._defined(name, arguments, scope)
        symbol = signature.symbol(name, len(arguments), predicate=expected == signature.boolean)
        _check_arity(name, symbol.arity(), arguments)
        return symbol(*[self._term_of(symbol.domain(i), a, scope) for i, a in enumerate(arguments)])

    def _defined(self, name: str, arguments: list[Tree], scope: _Scope) -> z3.ExprRef:
        integer = self._signature.integer
        if name in ("$true", "$false"):
            _check_arity(name, 0, arguments)
            return z3.BoolVal(name == "$true", integer.ctx)
        if name == "$distinct":
            _check_arity(name, max(2, len(arguments)), arguments)
            return z3.Distinct(self._alike(arguments, scope))
        if name not in ARITHMETIC:
            known = ["$true", "$false", "$distinct", *ARITHMETIC]
            raise BenchError(f"'{name}' is not supported. These are: {', '.join(known)}.")
        arity, function = ARITHMETIC[name]
        _check_arity(name, arity, arguments)
        return function(*[self._term_of(integer, argument, scope) for argument in arguments])


def _check_arity(name: str, arity: int, arguments: list[Tree]) -> None:
    if len(arguments) != arity:
        raise BenchError(
            f"'{name}' takes {arity} argument{'' if arity == 1 else 's'}, "
            f"but has {len(arguments)} here."
        )


def _integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,1000}", text):
        raise BenchError(f"the number {text[:30]} is not supported. Arithmetic is on $int.")
    return int(text)
