"""From the text of rules or of a theory to the formulas whose falsity is the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import BenchError, suggest
from .formula import Rule
from .rule_reader import read_rules
from .source import SourceText

COMPILERS = ("tnorm", "proof")


@dataclass(frozen=True)
class Compiled:
    source: SourceText
    compiler: str
    labels: tuple[str, ...]
    rules: tuple[Rule, ...]
    notes: tuple[str, ...] = ()


def compile_source(
    source: SourceText, labels: Sequence[str] | None, compiler: str | None
) -> Compiled:
    compiler = compiler or ("proof" if source.is_tptp else "tnorm")
    if compiler not in COMPILERS:
        raise BenchError(f"There is no compiler '{compiler}'. {suggest(compiler, COMPILERS)}")
    rules, names = read_rules(source, labels)
    return Compiled(source, compiler, names, rules)
