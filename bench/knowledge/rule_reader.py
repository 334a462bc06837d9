"""Reads the `.rules` language."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import cast

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from ..errors import BenchError, suggest
from .formula import Compound, Formula, Operator, Rule, negated
from .label_lookup import INVISIBLE, LabelIndex, folded
from .source_text import SourceText, is_nested_deeper

MAX_RULES = 20_000
MAX_NESTING = 50
MAX_RULE_LENGTH = 200_000

_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|“[^“”]*”|(?<!\w)'[^']*'|[^#])*""")
_WEIGHT = re.compile(r"([-+−]?[\d.,][\d.,eE+-]*)\s*:\s*")


def read_rules(
    source: SourceText, labels: Sequence[str] | None, timed: Callable[[list], Iterable] = iter
) -> tuple[tuple[Rule, ...], tuple[str, ...]]:
    """The rules and the labels. Without `labels`, every name is one, in order of appearance."""
    parsed = []
    for line, text in timed(_lines(source)):
        try:
            weight, text = _split_weight(text)
            parsed.append((line, weight, text, _parse(text)))
        except BenchError as error:
            raise source.error(line, str(error)) from None

    index = LabelIndex(_names_in([tree for *_, tree in parsed]) if labels is None else labels)
    rules = []
    for line, weight, text, tree in timed(parsed):
        try:
            rules.append(Rule(text, _formula(tree, index), weight, line))
        except BenchError as error:
            raise source.error(line, str(error)) from None
    return tuple(rules), index.names


def quoted(name: str, index: LabelIndex) -> str:
    """The label `name` in quotes. Raises if a rule could not tell it from another label."""
    text = " ".join(_visible(name).split()) or " "
    if (found := index.find(text)) is None or index.names[found] != name:
        raise BenchError(f"No rule can name the label {name!r}. Give it a plainer name.")
    return '"' + text.replace('"', '""') + '"'


def _visible(text: str) -> str:
    return unicodedata.normalize("NFC", text).translate(INVISIBLE)


def _lines(source: SourceText) -> list[tuple[int, str]]:
    """The number and the text of each line that has a rule."""
    lines = []
    for number, line in enumerate(re.split(r"\r\n?|\n", _visible(source.text)), 1):
        if len(line) > MAX_RULE_LENGTH:
            raise source.error(number, f"a line may have {MAX_RULE_LENGTH:,} characters. Split it.")
        if line and (text := " ".join(_BEFORE_COMMENT.findall(line)[0].split())):
            lines.append((number, text))
    if not lines:
        raise BenchError(
            f"{source.name}: there is no rule. Write one a line, as in 'cat -> animal'."
        )
    if len(lines) > MAX_RULES:
        raise BenchError(
            f"{source.name}: {len(lines):,} rules are more than the limit of {MAX_RULES:,}. "
            "One exactly_one(…) can replace many pairwise exclusions."
        )
    return lines


def _split_weight(text: str) -> tuple[float, str]:
    match = _WEIGHT.match(text)
    if match is None:
        return 1.0, text
    try:
        weight = float(match[1])
    except ValueError:
        weight = math.nan
    if not 0 < weight < 1e30:
        raise BenchError(f"the weight '{match[1]}' must be a positive number such as 10 or 0.5.")
    return weight, text[match.end() :]


@cache
def _parser() -> Lark:
    return Lark.open("rules.lark", rel_to=__file__, parser="lalr", lexer="basic")


def _parse(text: str) -> Tree:
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        raise BenchError(_syntax_error(text, error)) from None
    if is_nested_deeper(tree, MAX_NESTING):
        raise BenchError(f"the rule is nested more than {MAX_NESTING} deep. Split it into several.")
    return tree


def _syntax_error(text: str, error: UnexpectedInput) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        missing = "a closing bracket" if text.count("(") > text.count(")") else "a label"
        return f"the rule ends where {missing} is expected. Keep each rule whole on one line."
    start = error.pos_in_stream or 0
    found = error.char if isinstance(error, UnexpectedCharacters) else text[start:].split()[0]
    return (
        f"unexpected {found[:30]!r} in '{text[max(0, start - 30) : start + 30]}'. A rule joins "
        "labels with not, and, or, ->, <->, brackets and exactly_one(a, b); a comment starts "
        "with #, and a label with other signs in it goes in quotes."
    )


def _spellings(label: Tree) -> list[str]:
    """The names that refer to each label: `HAIR(x)` means `HAIR`, unless it is a label itself."""
    *words, argument = label.children
    first = words[0]
    assert isinstance(first, Token)
    name = first[1:-1] if first.type == "QUOTED" else " ".join(map(str, words))
    if first.startswith('"'):
        name = name.replace('""', '"')
    if argument is None:
        return [name]
    is_variable = re.fullmatch("[a-zA-Z]", str(argument))
    return [f"{name}({argument})", name] if is_variable else [f"{name}({argument})"]


def _names_in(trees: list[Tree]) -> list[str]:
    names: dict[str, str] = {}
    for tree in trees:
        for node in tree.iter_subtrees_topdown():
            if node.data == "label":
                name = _spellings(node)[-1]
                names.setdefault(folded(name), name)
    return list(names.values())


def _formula(tree: Tree, index: LabelIndex) -> Formula:
    if tree.data == "label":
        for name in _spellings(tree):
            if (found := index.find(name)) is not None:
                return found
        raise BenchError(f"there is no label '{name[:80]}'. {suggest(name[:80], index.names)}")
    listed = tree.data.startswith("exactly_one")
    parts = tuple(
        _formula(child, index)
        for child in (tree.children[0] if listed else tree).children
        if child is not None
    )
    if tree.data == "implication":
        return Compound("or", (negated(parts[0]), parts[1]))
    if listed and len(set(parts)) < len(parts):
        twice = Counter(parts).most_common(1)[0][0]
        what = f"'{index.names[twice]}'" if isinstance(twice, int) else "a formula"
        raise BenchError(f"{what} stands twice in {tree.data}(…), which forbids it. Remove one.")
    return Compound(cast(Operator, str(tree.data)), parts)
