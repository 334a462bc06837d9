"""The two compilers, t-norm and proof tracing, from rules or a theory to the loss's formulas."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import BenchError, first_few, suggest
from .formula import Compound, Rule, negated
from .proof.prover import Deadline
from .proof.theory import Term, Theory, theory_of_rules
from .proof.tracing import Cover, trace
from .rule_reader import read_rules
from .source_text import SourceText
from .tptp.reader import read_theory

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
    if compiler == "proof":
        deadline = Deadline(source.name)
        theory = as_theory(source, labels, deadline)
        cover = trace(theory, deadline)
        rules = tuple(_forbidding(term, theory.labels) for term in cover.terms)
        return Compiled(source, compiler, theory.labels, rules, proof_notes(theory, cover))
    if source.is_tptp:
        raise BenchError(f"{source.name}: TPTP needs the compiler 'proof', not 'tnorm'.")
    rules, names = read_rules(source, labels)
    return Compiled(source, compiler, names, rules)


def as_theory(source: SourceText, labels: Sequence[str] | None, deadline: Deadline) -> Theory:
    if source.is_tptp:
        return read_theory(source, labels, deadline)
    return theory_of_rules(source.name, *read_rules(source, labels, deadline.timed), deadline.timed)


def proof_notes(theory: Theory, cover: Cover) -> tuple[str, ...]:
    kind = "the exact minimum cover" if cover.exact else "an irredundant cover, maybe not minimum"
    count = f"{len(cover.terms)} term{'' if len(cover.terms) == 1 else 's'}"
    notes = [f"Proof tracing gave {count}: {kind}."]
    if theory.weighted:
        notes.append("Proof tracing does not use the rules' weights.")
    if theory.hidden:
        shown = first_few(theory.hidden, 12)
        notes.append(f"These predicates are no labels, so they are hidden: {shown}.")
    return tuple(notes)


def term_text(term: Term, labels: Sequence[str]) -> str:
    return " and ".join(labels[label] if on else f"not {labels[label]}" for label, on in term)


def _forbidding(term: Term, labels: Sequence[str]) -> Rule:
    """The rule that forbids `term`. Its t-norm loss is the term's product."""
    literals = tuple(label if on else negated(label) for label, on in term)
    return Rule(f"not ({term_text(term, labels)})", negated(Compound("and", literals)))
