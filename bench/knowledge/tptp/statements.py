"""Parses a TPTP file, and the files that it includes, into statements."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from ...errors import BenchError, suggest
from ..label_lookup import LabelIndex
from ..proof.prover import Deadline
from ..source_text import SourceText, is_nested_deeper

MAX_STATEMENTS = 20_000
MAX_NESTING = 150
MAX_INCLUDE_DEPTH = 20

_ROLES = (
    *("axiom", "hypothesis", "definition", "assumption", "lemma", "theorem", "corollary"),
    *("negated_conjecture", "plain", "type"),
)
_SOURCES = ("file", "inference", "introduced", "theory", "creator", "unknown")
_BARE_NAME = re.compile(r"([a-z]\w*|\d+|'(\\.|[^'\\])+')\s*[,)%/]")
_AFTER_A_COMMA = (
    "What follows a formula's comma is only its source, such as file('a.p'). "
    "Join formulas with & or |, and end each with ').'"
)


@dataclass(frozen=True)
class Statement:
    """A formula that is taken as true, or a declaration of a type."""

    source: SourceText
    line: int
    dialect: str
    name: str
    body: Tree
    cited: str | None
    """Its source, if that is a bare name which no formula of its file has."""


def read_statements(
    source: SourceText, labels: Sequence[str], deadline: Deadline
) -> list[Statement]:
    statements = list(islice(_statements(source, (), deadline), MAX_STATEMENTS + 1))
    if len(statements) > MAX_STATEMENTS:
        raise BenchError(f"{source.name}: a theory may have {MAX_STATEMENTS:,} formulas at most.")
    if all(statement.body.data == "typing" for statement in statements):
        raise BenchError(
            f"{source.name}: there is no axiom. Write one as in 'fof(a1, axiom, cat => animal).'"
        )
    if citing := [statement for statement in statements if statement.cited]:
        # In 'cnf(a, axiom, ~cat, animal).' the comma stands for |, and half the rule would be lost.
        words = (s.body.scan_values(lambda token: isinstance(token, Token)) for s in statements)
        symbols, index = {unquoted(word) for own in words for word in own}, LabelIndex(labels)
        for one in citing:
            if one.cited in symbols or index.find(str(one.cited)) is not None:
                raise one.source.error(one.line, f"unexpected {one.cited!r}. {_AFTER_A_COMMA}")
    return statements


def unquoted(token: Token | Tree) -> str:
    """In TPTP, `'cat'` and `cat` are the same word."""
    assert isinstance(token, Token)
    return re.sub(r"\\(.)", r"\1", token[1:-1]) if token.type == "QUOTED" else str(token)


def _statements(
    source: SourceText, including: tuple[Path, ...], deadline: Deadline
) -> Iterator[Statement]:
    nodes = _parse(source, deadline).children
    sources = {*_SOURCES, *(str(node.children[1]) for node in nodes if node.data == "annotated")}
    for node in nodes:
        if node.data == "include":
            yield from _included(source, node, including, deadline)
            continue
        cited = None
        for word in node.children[4:]:
            assert isinstance(word, Token)
            if word not in sources and not word.startswith("["):
                if not _BARE_NAME.match(source.text, word.start_pos or 0):
                    raise source.error(node.meta.line, f"unexpected '{word}'. {_AFTER_A_COMMA}")
                cited = None if word.isdigit() else word.strip("'")
        yield _statement(source, node, cited)


def _statement(source: SourceText, node: Tree, cited: str | None) -> Statement:
    dialect, name, role, body = node.children[:4]
    line = node.meta.line
    if role == "conjecture":
        raise source.error(
            line,
            f"'{name}' is a conjecture, but knowledge is what is taken as true. "
            "Make it an axiom, or remove it.",
        )
    if role not in _ROLES:
        raise source.error(
            line, f"the role '{role}' is not supported. {suggest(str(role), _ROLES)}"
        )
    if (role == "type") != (body.data == "typing") or (role == "type" and dialect != "tff"):
        raise source.error(line, "a type is declared as in 'tff(name, type, y: $int > $o).'")
    if is_nested_deeper(body, MAX_NESTING):
        raise source.error(line, f"the formula is nested more than {MAX_NESTING} deep. Split it.")
    return Statement(source, line, str(dialect), unquoted(name), body, cited)


def _included(
    source: SourceText, node: Tree, including: tuple[Path, ...], deadline: Deadline
) -> Iterator[Statement]:
    _, file, *selected = map(unquoted, node.children)
    line = node.meta.line
    folders = [source.path.parent if source.path else Path(), os.environ.get("TPTP")]
    paths = [Path(folder, file) for folder in folders if folder]
    # Path.is_file raises on a name that is too long.
    path = next((path.resolve() for path in filter(os.path.isfile, paths)), None)
    if path is None:
        raise source.error(line, f"there is no file '{file}' beside this one or under $TPTP.")
    if path in including:
        raise source.error(line, f"'{file}' includes itself. Remove this include.")
    if len(including) >= MAX_INCLUDE_DEPTH:
        raise source.error(line, f"includes are nested more than {MAX_INCLUDE_DEPTH} deep.")
    names = []
    for statement in _statements(SourceText.read(path), (*including, path), deadline):
        names.append(statement.name)
        if not selected or statement.name in selected or statement.body.data == "typing":
            yield statement
    for name in selected:
        if name not in names:
            raise source.error(line, f"'{file}' has no formula '{name}'. {suggest(name, names)}")


@cache
def _parser() -> Lark:
    return Lark.open("tptp.lark", rel_to=__file__, parser="lalr", propagate_positions=True)


def _parse(source: SourceText, deadline: Deadline) -> Tree:
    # z3 cuts a name at a NUL, and cannot take half of a surrogate pair.
    if odd := re.search("[\0\ud800-\udfff]", source.text):
        line = source.text.count("\n", 0, odd.start()) + 1
        raise source.error(line, f"{odd[0]!a} is not text. Save the file as UTF-8.")
    try:
        parser = _parser().parse_interactive(source.text)
        last_token = deque(deadline.timed(parser.iter_parse()), maxlen=1)
        return parser.feed_eof(*last_token)
    except UnexpectedInput as error:
        raise source.error(error.line, _syntax_error(source.text, error)) from None


def _syntax_error(text: str, error: UnexpectedInput) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        return "the file ends inside a formula. Each one ends with ').'"
    start = error.pos_in_stream or 0
    found = text[start : start + 30].partition("\n")[0].strip()
    if found.startswith(("thf", "tcf", "tpi")):
        return f"the dialect '{found[:3]}' is not supported. Use fof, cnf or tff."
    if re.search(r"\$let\b", text[:start].rpartition(").")[2]):
        return "'$let' is not supported. Write the definition out."
    if found.startswith("!>"):
        return "polymorphic types are not supported."
    if found.startswith(("<=", "<~>", "=>", "&", "|", "~|", "~&")):
        fix = "TPTP needs brackets wherever connectives mix, as in '(a & b) => c'."
    elif isinstance(error, UnexpectedToken) and error.expected == {"SOURCE"}:
        fix = _AFTER_A_COMMA
    elif found.startswith(("fof", "cnf", "tff", "include")):
        fix = "The formula before it must end with ').'"
    else:
        fix = (
            "A formula is written as in 'fof(a1, axiom, (a & ~b) => (c | d)).'; % starts a comment."
        )
    return f"unexpected {found!r}. {fix}"
