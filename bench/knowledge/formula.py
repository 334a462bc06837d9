"""Propositional formulas over a model's outputs."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Operator: TypeAlias = Literal["not", "and", "or", "iff", "exactly_one", "exactly_one_dnf"]


@dataclass(frozen=True)
class Compound:
    operator: Operator
    parts: tuple["Formula", ...]


Formula: TypeAlias = Compound | int
"""An int is the label with that index."""


@dataclass(frozen=True)
class Rule:
    """A formula whose falsity is one part of the loss."""

    text: str
    formula: Formula
    weight: float = 1.0
    line: int = 0


def negated(formula: Formula) -> Compound:
    return Compound("not", (formula,))
