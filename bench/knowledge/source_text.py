"""The text of a rule file or a TPTP theory, and errors that point into it."""

import re
from dataclasses import dataclass
from pathlib import Path

from lark import Tree

from ..errors import BenchError

MAX_BYTES = 5_000_000
_TPTP_SUFFIXES = (".p", ".ax", ".tptp")
_TPTP_STATEMENT = re.compile(
    r"^[^\S\n]*((fof|cnf|tff|thf|tcf|tpi)\s*\([^()]*,|include\s*\(\s*')", re.M
)


@dataclass(frozen=True)
class SourceText:
    text: str
    path: Path | None = None

    @classmethod
    def read(cls, path: Path) -> "SourceText":
        try:
            if path.stat().st_size > MAX_BYTES:
                raise BenchError(
                    f"{path} is larger than {MAX_BYTES // 10**6} MB, the limit for rules. "
                    "Is it the right file?"
                )
            return cls(path.read_text(encoding="utf-8-sig"), path)
        except OSError as error:
            raise BenchError(f"Cannot read the rules in {path}: {error.strerror}.") from None
        except UnicodeDecodeError as error:
            line = error.object[: error.start].count(b"\n") + 1
            raise BenchError(
                f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8."
            ) from None

    @property
    def name(self) -> str:
        return str(self.path or "The rules")

    @property
    def is_tptp(self) -> bool:
        by_suffix = self.path is not None and self.path.suffix.lower() in _TPTP_SUFFIXES
        return by_suffix or _TPTP_STATEMENT.search(self.text) is not None

    def error(self, line: int, message: str) -> BenchError:
        return BenchError(f"{self.name}, line {line}: {message}")


def is_nested_deeper(tree: Tree, limit: int) -> bool:
    """Whether the tree is deeper than the limit. Iterative, since it guards recursive code."""
    level = [tree]
    for _ in range(limit + 1):
        level = [child for node in level for child in node.children if isinstance(child, Tree)]
        if not level:
            return False
    return True
