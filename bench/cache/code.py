"""Hashes of code."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .digests import digest


def source_digest(*paths: Path) -> str:
    """A hash of Python files, or of all the Python files under folders."""
    files = [file for path in paths for file in ([path] if path.is_file() else path.rglob("*.py"))]
    return digest(*(file.read_bytes().replace(b"\r\n", b"\n") for file in sorted(files)))


@cache
def host_digest() -> str:
    """A hash of the part of bench that decides what goes into the records."""
    host = Path(__file__).parent.parent
    return source_digest(
        *(host / name for name in ("data", "knowledge", "threat", "plugin", "system", "run"))
    )


def code_digest(function: Callable[..., Any], nearest: bool = False) -> str:
    """A hash of the top package that defines a function or class, or else of its file.

    With `nearest`, only of the subpackage: the top one may be all of torch.
    """
    while isinstance(function, partial):
        function = function.func
    module = sys.modules.get(function.__module__)
    file = getattr(module, "__file__", None)
    if module is None or file is None or not Path(file).is_file():  # typed into a notebook
        parts = vars(function).values() if inspect.isclass(function) else [function]
        return digest([_compiled(part.__code__) for part in parts if inspect.isfunction(part)])
    if module.__package__:
        return source_digest(Path(file).parents[0 if nearest else module.__package__.count(".")])
    return file_digest(module)


def file_digest(module: ModuleType) -> str:
    """A hash of a module's file, and of the files in or under its folder that it imports."""
    reached = [Path(str(module.__file__))]
    for importer in reached:
        reached += sorted({*_imported(importer, reached[0].parent)} - {*reached})
    return source_digest(*reached)


def _imported(file: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                path = file.parents[min(level, len(file.parents)) - 1] if level else root
                for part in filter(None, f"{package}.{alias.name}".split(".")):
                    path /= part
                    yield from filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))


def _compiled(code: CodeType) -> list[Any]:
    constants = [_compiled(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]
