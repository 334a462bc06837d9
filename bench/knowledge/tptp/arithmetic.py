"""TPTP's functions and predicates on `$int`."""

import operator
from collections.abc import Callable

from z3 import ArithRef, BoolVal, ExprRef, If


def _floored(a: ArithRef, b: ArithRef) -> ArithRef:
    # z3's division is Euclidean, which rounds down only for a positive divisor.
    return If(b < 0, -a / -b, a / b)


def _truncated(a: ArithRef, b: ArithRef) -> ArithRef:
    return If(a < 0, -(-a / b), a / b)


ARITHMETIC: dict[str, tuple[int, Callable[..., ExprRef]]] = {
    "$less": (2, operator.lt),
    "$lesseq": (2, operator.le),
    "$greater": (2, operator.gt),
    "$greatereq": (2, operator.ge),
    "$is_int": (1, lambda a: BoolVal(True, a.ctx)),
    "$is_rat": (1, lambda a: BoolVal(True, a.ctx)),
    "$uminus": (1, operator.neg),
    "$abs": (1, lambda a: If(a < 0, -a, a)),
    "$sum": (2, operator.add),
    "$difference": (2, operator.sub),
    "$product": (2, operator.mul),
    "$quotient_e": (2, operator.truediv),
    "$quotient_f": (2, _floored),
    "$quotient_t": (2, _truncated),
    "$remainder_e": (2, operator.mod),
    "$remainder_f": (2, lambda a, b: a - b * _floored(a, b)),
    "$remainder_t": (2, lambda a, b: a - b * _truncated(a, b)),
    **dict.fromkeys(("$floor", "$ceiling", "$truncate", "$round", "$to_int"), (1, operator.pos)),
}
"""Each symbol's number of arguments and its meaning."""
