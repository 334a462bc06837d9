"""Reads a relation such as `open <= total` or `loans > 0 -> region == "north"`."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain, combinations, pairwise, product
from typing import Any

import numpy as np
from lark import Lark, Tree, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from ...errors import BenchError, suggest
from ...knowledge.label_lookup import LabelIndex
from ...knowledge.rule_reader import MAX_NESTING
from ...knowledge.source_text import is_nested_deeper
from .feature import Feature
from .relations import Clause, Inequality, Relation

MAX_CLAUSES = 500
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.I)
_SIGNS = {"=": "==", "≤": "<=", "≥": ">=", "≠": "!="}
_TRUTHS = {"true": 1.0, "false": 0.0}


def read_relation(text: str, features: Sequence[Feature]) -> Relation:
    text = " ".join(text.split())
    try:
        return Relation(text, tuple(_Reader(features).clauses(_parse(text), True)))
    except BenchError as error:
        raise BenchError(f"in the relation '{text[:80]}', {error}") from None


@cache
def _parser() -> Lark:
    return Lark.open("relations.lark", rel_to=__file__, parser="lalr", lexer="basic")


def _parse(text: str) -> Tree:
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            missing = "a closing bracket" if text.count("(") > text.count(")") else "a feature"
            raise BenchError(f"{missing} is missing at the end.") from None
        rest = text[error.pos_in_stream or 0 :]
        found = error.char if isinstance(error, UnexpectedCharacters) else rest.split()[0]
        raise BenchError(
            f"{found[:30]!r} is unexpected. A relation compares sums with <, <=, ==, !=, >= or >, "
            "and joins them with not, and, or, ->, <-> and exactly_one(a, b). A name with other "
            "signs in it goes in quotes."
        ) from None
    if is_nested_deeper(tree, MAX_NESTING):
        raise BenchError(f"brackets are nested more than {MAX_NESTING} deep. Split it.")
    return tree


def _all(parts: Iterable[list[Clause]]) -> list[Clause]:
    clauses = list(dict.fromkeys(chain(*parts)))
    _limit(len(clauses))
    return clauses


def _any(parts: Iterable[list[Clause]]) -> list[Clause]:
    listed = list(parts)
    _limit(math.prod(map(len, listed)))
    return [tuple(dict.fromkeys(chain(*picked))) for picked in product(*listed)]


def _limit(clauses: int) -> None:
    if clauses > MAX_CLAUSES:
        raise BenchError(f"there are over {MAX_CLAUSES} cases. Split it into several relations.")


class _Reader:
    """A sum is a vector of a weight for each feature, and then a constant."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features, self._index = features, LabelIndex([f.name for f in features])
        self._unit = np.eye(len(features) + 1)
        self.clauses = cache(self._clauses)

    def _clauses(self, tree: Tree, holds: bool) -> list[Clause]:
        """The clauses which say that `tree` holds, or that it does not."""
        parts: list[Any] = tree.children
        both, either, of = *((_all, _any) if holds else (_any, _all)), self.clauses
        match tree.data:
            case "negation":
                return of(parts[0], not holds)
            case "conjunction":
                return both(of(part, holds) for part in parts)
            case "disjunction":
                return either(of(part, holds) for part in parts)
            case "implication":
                return either([of(parts[0], not holds), of(parts[1], holds)])
            case "equivalence":
                return _all(_any([of(parts[0], not a), of(parts[1], a == holds)]) for a in (1, 0))
            case "exactly_one":
                pairs = [either(of(p, not holds) for p in two) for two in combinations(parts, 2)]
                return both([either(of(part, holds) for part in parts), *pairs])
            case "comparison":
                sides = zip(pairwise(parts[::2]), parts[1::2], strict=True)
                return both(self._compared(*two, _SIGNS.get(s, s), holds) for two, s in sides)
        flag = self._feature(tree)
        if flag is None or (self._features[flag].kind, self._features[flag].bounds) != _FLAG:
            raise BenchError("a comparison is missing, as in 'loans > 0'.")
        return [(_below(-self._unit[flag], True) if holds else _below(self._unit[flag], False),)]

    def _compared(self, left: Tree, right: Tree, sign: str, holds: bool) -> list[Clause]:
        difference = self._of_category(left, right, sign)
        if difference is None:
            difference = self._sum(left) - self._sum(right)
        if not difference[:-1].any():
            raise BenchError("a comparison has no feature. Put a name that is a number in quotes.")
        if not np.isfinite(difference).all():
            raise BenchError("a number is too large.")
        if sign in ("==", "!="):
            sides = _below(difference, False), _below(-difference, False)
            equal = holds == (sign == "==")
            return [(one,) for one in sides] if equal else [tuple(s.negated() for s in sides)]
        one = _below(difference if "<" in sign else -difference, "=" not in sign)
        return [(one if holds else one.negated(),)]

    def _of_category(self, left: Tree, right: Tree, sign: str) -> np.ndarray | None:
        for side, other in ((left, right), (right, left)):
            at = self._feature(side)
            if at is None or not (feature := self._features[at]).categories:
                continue
            if sign not in ("==", "!=") or other.data != "name":
                raise _no_number(feature)
            name, names = _name(other), [str(category) for category in feature.categories]
            if (code := LabelIndex(names).find(name)) is not None:
                return self._unit[at] - code * self._unit[-1]
            second = self._feature(other)
            if second is not None and self._features[second].categories == feature.categories:
                return self._unit[at] - self._unit[second]
            raise BenchError(f"{feature.name} has no category '{name}'. {suggest(name, names)}")
        return None

    def _feature(self, tree: Tree) -> int | None:
        if tree.data != "name" or _NUMBER.fullmatch(str(tree.children[0])):
            return None
        return self._index.find(_name(tree))

    def _sum(self, tree: Tree) -> np.ndarray:
        parts: list[Any] = tree.children
        if tree.data == "name":
            return self._term(tree)
        if tree.data == "signed":
            return self._sum(parts[1]) * (1 if parts[0] == "+" else -1)
        if tree.data not in ("sum", "product"):
            raise BenchError("a comparison stands where a number is expected. Use <-> for that.")
        total = self._sum(parts[0])
        for sign, term in zip(parts[1::2], map(self._sum, parts[2::2]), strict=True):
            if tree.data == "sum":
                total = total + term if sign == "+" else total - term
            elif term[:-1].any() and (sign == "/" or total[:-1].any()):
                raise BenchError(
                    "features are multiplied or divided by each other. A relation must be linear: "
                    "write 'a / b <= 0.5' as 'a <= 0.5 * b'."
                )
            elif sign != "/":
                total = total[-1] * term if term[:-1].any() else total * term[-1]
            elif term[-1] == 0:
                raise BenchError("there is a division by 0.")
            else:
                total = total / term[-1]
        return total

    def _term(self, tree: Tree) -> np.ndarray:
        name, at = _name(tree), self._feature(tree)
        if at is not None and self._features[at].categories:
            raise _no_number(self._features[at])
        if at is not None:
            return self._unit[at] + self._features[at].offset * self._unit[-1]
        if _NUMBER.fullmatch(name) or name.lower() in _TRUTHS:
            return np.where(self._unit[-1], float(_TRUTHS.get(name.lower(), name)), 0)
        advice = suggest(name, self._index.names)
        if "-" in name:
            advice += " A minus needs spaces round it."
        raise BenchError(f"there is no feature '{name[:80]}'. {advice}")


_FLAG = ("integer", (0, 1))


def _name(tree: Tree) -> str:
    words: list[Any] = tree.children
    return words[0][1:-1] if words[0].type == "QUOTED" else " ".join(words)


def _below(difference: np.ndarray, strict: bool) -> Inequality:
    if np.count_nonzero(difference[:-1]) == 1:  # a threshold, as the data's float32 holds it
        with np.errstate(over="ignore"):
            difference = (difference / abs(difference[:-1]).max()).astype(np.float32)
    return Inequality(tuple(difference[:-1].tolist()), float(difference[-1]), strict)


def _no_number(feature: Feature) -> BenchError:
    return BenchError(
        f"{feature.name} is a category, so it can only be == or != one of its values, such as "
        f"'{feature.categories[0]}'."
    )
