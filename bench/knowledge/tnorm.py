"""The product t-norm (Melacci et al., Section 2) as sums and products of p and 1 − p.

Nothing is ever subtracted: a formula's truth and its falsity are each built from the truths and
falsities of its parts. So a tiny loss keeps its digits, and the same gates can run on logarithms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .formula import Formula

FAN_IN = 12
"""A wider gate is cut into blocks, because gates that run together are padded to the widest."""


@dataclass(frozen=True)
class Input:
    """p of a label if `on`, else 1 − p."""

    label: int
    on: bool


@dataclass(frozen=True, eq=False)
class Product:
    factors: tuple["Gate", ...]


@dataclass(frozen=True, eq=False)
class FirstFailure:
    """Σᵢ failsᵢ ∏_{j<i} holdsⱼ, which equals 1 − ∏ holdsᵢ."""

    fails: tuple["Gate", ...]
    holds: tuple["Gate", ...]


Gate: TypeAlias = Input | Product | FirstFailure


class _Degree(NamedTuple):
    truth: Gate
    falsity: Gate

    def __invert__(self) -> "_Degree":
        return _Degree(self.falsity, self.truth)


def loss_terms(formula: Formula) -> list[Product]:
    """Products that add up to the loss of a rule: 1 − truth, for each formula of Eq. 13 apart."""
    if not isinstance(formula, int) and formula.operator == "exactly_one":
        degrees = _exclusion([_degree(part) for part in formula.parts])
    else:
        degrees = [_degree(formula)]
    return [_product([degree.falsity]) for degree in degrees]


def _degree(formula: Formula) -> _Degree:
    if isinstance(formula, int):
        return _Degree(Input(formula, True), Input(formula, False))
    parts = [_degree(part) for part in formula.parts]
    match formula.operator:
        case "not":
            return ~parts[0]
        case "and":
            return _all(parts)
        case "or":
            return _any(parts)
        case "iff":
            return _all([_any([~parts[0], parts[1]]), _any([~parts[1], parts[0]])])
        case "exactly_one":
            return _all(_exclusion(parts))
        case "exactly_one_dnf":  # Eq. 12
            alone = _all_but_each([~part for part in parts])
            return _any([_all(pair) for pair in zip(parts, alone, strict=True)])


def _exclusion(parts: list[_Degree]) -> list[_Degree]:
    """Eq. 13: some part holds, and each implies that no other does."""
    alone = _all_but_each([~part for part in parts])
    return [_any(parts), *(_any([~part, rest]) for part, rest in zip(parts, alone, strict=True))]


def _all(parts: Sequence[_Degree]) -> _Degree:
    if len(parts) == 1:
        return parts[0]
    if len(parts) > FAN_IN:
        return _all([_all(block) for block in _blocks(parts)])
    holds = tuple(part.truth for part in parts)
    return _Degree(_product(holds), FirstFailure(tuple(part.falsity for part in parts), holds))


def _any(parts: Sequence[_Degree]) -> _Degree:
    return ~_all([~part for part in parts])


def _all_but_each(parts: Sequence[_Degree]) -> list[_Degree]:
    """For each part, the conjunction of the others. Blocks are shared, so the size is linear."""
    if len(parts) <= FAN_IN:
        return [_all([*parts[:i], *parts[i + 1 :]]) for i in range(len(parts))]
    blocks = _blocks(parts)
    outside = _all_but_each([_all(block) for block in blocks])
    return [
        _all([*block[:i], *block[i + 1 :], rest])
        for block, rest in zip(blocks, outside, strict=True)
        for i in range(len(block))
    ]


def _blocks(parts: Sequence[_Degree]) -> list[Sequence[_Degree]]:
    return [parts[start : start + FAN_IN] for start in range(0, len(parts), FAN_IN)]


def _product(factors: Sequence[Gate]) -> Product:
    """Inner products are merged while they fit, so that most rules are a single gate."""
    merged = tuple(
        inner
        for factor in factors
        for inner in (factor.factors if isinstance(factor, Product) else (factor,))
    )
    return Product(merged if len(merged) <= FAN_IN else tuple(factors))
