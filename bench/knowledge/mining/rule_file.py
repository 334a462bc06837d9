"""Writes mined rules as a `.rules` file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from ...errors import BenchError
from ..label_lookup import LabelIndex
from ..rule_reader import MAX_RULE_LENGTH, MAX_RULES, quoted
from ..source_text import MAX_BYTES
from .mined_rule import Form, MinedRule
from .miner import mine
from .thresholds import Thresholds

MAIN_WEIGHT = 10
"""Of `exactly_one` over the main classes, as in Melacci et al. It rejects less well at 1."""
_HEADINGS = (
    "Exactly one of each group holds.",
    "A parent holds with one of its children.",
    "Equivalent labels.",
    "Implications.",
    "Exclusions.",
)


@dataclass(frozen=True)
class RuleFile:
    text: str
    rules: int
    rows: int
    """Those with a known label."""


def mine_rule_file(
    y: np.ndarray,
    names: Sequence[str],
    origin: str,
    thresholds: Thresholds,
    main: Sequence[int] = (),
    exclusive: bool = False,
) -> RuleFile:
    """From `y` [N, labels] of 1, 0 and −1 for unknown. `origin` says in words what its rows are."""
    columns = np.ascontiguousarray(y[(y >= 0).any(1)].T, np.int8)
    rows = columns.shape[1]
    rules = mine(columns, thresholds, main if exclusive else ())
    if not rules:
        raise BenchError(
            f"No rule was found in the labels of {rows:,} {origin}, at a support of "
            f"{thresholds.support} and a tolerance of {thresholds.tolerance:g}. The labels may be "
            "independent, or too few to tell a rule from chance. If they are noisy, try "
            "`bench rules mine` with a higher --tolerance."
        )
    lines = [
        f"# Mined from {rows:,} {' '.join(origin.split())}, with --support {thresholds.support} "
        f"--tolerance {thresholds.tolerance:g}.",
        "# A rule's support is the rows that bear it out, and its exceptions those that break it.",
        *_sections(rules, columns, names, tuple(sorted(main))),
    ]
    text = "\n".join(lines) + "\n"
    if (
        len(rules) > MAX_RULES
        or max(map(len, lines)) > MAX_RULE_LENGTH
        or len(text.encode()) > MAX_BYTES
    ):
        raise BenchError(
            f"The {len(rules):,} mined rules are too long for a rule file. Shorten the labels' "
            "names, or try `bench rules mine` with a higher --support."
        )
    return RuleFile(text, len(rules), rows)


def _sections(
    rules: Sequence[MinedRule], columns: np.ndarray, names: Sequence[str], main: tuple[int, ...]
) -> list[str]:
    index = LabelIndex(names)
    spelling = cache(lambda label: _spelling(label, index))
    lines, section = [], None
    for rule in sorted(rules, key=lambda rule: (_section(rule), rule.left, rule.right)):
        if _section(rule) != section:
            section = _section(rule)
            lines += ["", f"# {_HEADINGS[section]}"]
        text = _text(rule.form, [*map(spelling, rule.left)], [*map(spelling, rule.right)])
        if rule == MinedRule(Form.EXACTLY_ONE, (), main):
            text = f"{MAIN_WEIGHT}: {text}"
        support, exceptions = rule.count(columns)
        lines.append(f"{text}  # support {support}, exceptions {exceptions}")
    return lines


def _section(rule: MinedRule) -> int:
    if not rule.left:
        return 0
    if rule.form is Form.DEFINITION and len(rule.right) == 1:
        return 2
    return {Form.IMPLICATION: 3, Form.EXCLUSION: 4}.get(rule.form, 1)


def _text(form: Form, left: list[str], right: list[str]) -> str:
    premise, some = " or ".join(left), " or ".join(right)
    match form:
        case Form.EXACTLY_ONE:
            group = f"exactly_one({', '.join(right)})"
            return f"{premise} -> {group}" if left else group
        case Form.DEFINITION:
            return f"{premise} <-> {some}"
        case Form.COVER:
            return f"{premise} -> {some}"
        case Form.IMPLICATION:
            return f"{premise} -> {' and '.join(right)}"
        case Form.EXCLUSION:
            return f"{premise} -> not {some if len(right) == 1 else f'({some})'}"


def _spelling(label: int, index: LabelIndex) -> str:
    """The label as a rule must name it."""
    name = index.names[label]
    is_word = re.fullmatch(r"\w+", name, re.ASCII)
    if is_word and name.lower() not in ("and", "or", "not", "forall"):
        return name
    return quoted(name, index)
