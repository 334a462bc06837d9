"""The sorts and symbols of a theory, as declared or as first used."""

import z3
from lark import Token, Tree

from ...errors import BenchError, suggest
from .statements import unquoted


class Signature:
    def __init__(self, context: z3.Context) -> None:
        self.individual = z3.DeclareSort("$i", context)
        self.boolean = z3.BoolSort(context)
        self.integer = z3.IntSort(context)
        self.symbols: dict[str, z3.FuncDeclRef] = {}
        self.objects: dict[str, z3.ExprRef] = {}
        """Strings, and the numbers of untyped formulas: individuals that all differ."""
        self.numbers: set[int] = set()
        self._sorts = {"$i": self.individual, "$o": self.boolean, "$int": self.integer}

    def sort(self, name: str) -> z3.SortRef:
        if name in ("$rat", "$real"):
            raise BenchError(f"{name} is not supported. Arithmetic is on $int.")
        if name not in self._sorts:
            raise BenchError(
                f"the sort '{name}' is not declared by 'tff(name, type, {name}: $tType).' "
                + suggest(name, self._sorts)
            )
        return self._sorts[name]

    def sort_name(self, sort: z3.SortRef) -> str:
        return next(name for name, known in self._sorts.items() if known == sort)

    def declare(self, typing: Tree) -> None:
        symbol, *tokens = typing.children
        name = unquoted(symbol)
        if name.startswith("$"):
            raise BenchError(f"'{name}' belongs to TPTP and cannot be declared. Use another name.")
        if tokens == ["$tType"]:
            self._sorts.setdefault(name, z3.DeclareSort(f"${name} sort", self.boolean.ctx))
            return
        signs = [str(token) for token in tokens[1::2]]
        if signs and signs != ["*"] * (len(signs) - 1) + [">"]:
            raise BenchError(f"the type of '{name}' must have the form 'a' or '(a * b) > c'.")
        sorts = [self.sort(unquoted(token)) for token in tokens[::2] if isinstance(token, Token)]
        if any(sort == self.boolean for sort in sorts[:-1]):
            raise BenchError(f"'{name}' takes a formula ($o) as an argument: not first-order.")
        declared = z3.Function(name, *sorts)
        if not self.symbols.setdefault(name, declared).eq(declared):
            raise BenchError(
                f"'{name}' already has another type. Declare it once, before its first use."
            )

    def symbol(self, name: str, arity: int, predicate: bool) -> z3.FuncDeclRef:
        """The declared symbol. As in TPTP, an undeclared one takes individuals."""
        if name not in self.symbols:
            result = self.boolean if predicate else self.individual
            self.symbols[name] = z3.Function(name, *[self.individual] * arity, result)
        return self.symbols[name]

    def distinct_object(self, text: str) -> z3.ExprRef:
        return self.objects.setdefault(text, z3.Const(f"${text}", self.individual))

    def number(self, value: int, sort: z3.SortRef) -> z3.ExprRef:
        self.numbers.add(value)
        if sort == self.individual:
            return self.distinct_object(str(value))
        return z3.IntVal(value, sort.ctx)
