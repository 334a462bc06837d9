"""Hashes of code, and of the code that it reaches."""

import ast
import inspect
import os
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from torch import Tensor, nn

from .data_hash import digest

_LIBRARIES = {Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")}
_HASHED_OTHERWISE = {"torch", "builtins", "bench"}


def source_digest(*paths: Path) -> str:
    """A hash of Python files, or of all the Python files under folders."""
    files = {file for path in paths for file in ([path] if path.is_file() else path.rglob("*.py"))}
    return digest(*sorted(file.read_bytes().replace(b"\r\n", b"\n") for file in files))


@cache
def host_digest() -> str:
    """A hash of the host's code that can affect a run's records."""
    host = Path(__file__).parent.parent
    folders = ["runtime", "knowledge", "data", "threat", "search", "model", "plugin", "training"]
    folders += ["views", "system", "run"]
    return source_digest(*(host / name for name in folders), host / "evidence" / "records.py")


def code_digest(*functions: Callable[..., Any], whole_packages: bool = True) -> str:
    """A hash of the files that define these functions or classes, and of those that they import.

    Without `whole_packages`, the other files of their packages are left out.
    """
    typed_in: dict[int, Any] = {}
    modules: set[ModuleType] = set()
    for function in functions:
        _follow(function, typed_in, modules)
    paths = [path for module in modules for path in _reached(module, whole_packages)]
    return digest(list(typed_in.values()), source_digest(*dict.fromkeys(paths)))


def layers_digest(network: nn.Module, without: nn.Module | None = None) -> str:
    """A hash of each layer's class, functions, hooks and plain attributes, but not its weights.

    A layer's `derived_buffers` are left out. They are computed from what its loader's digest
    covers, with a rounding that depends on the machine.
    """
    code, settings, left_out = [], [], set(() if without is None else without.modules())
    for layer in (layer for layer in network.modules() if layer not in left_out):
        hooks = (layer._forward_pre_hooks, layer._forward_hooks, layer._backward_hooks)
        held = [value for table in (vars(layer), *hooks) for value in table.values()]
        code += [*type(layer).__mro__, *filter(_is_code, held)]
        names = layer._non_persistent_buffers_set - set(getattr(layer, "derived_buffers", ()))
        unsaved = {name: layer._buffers[name] for name in sorted(names)}
        for name, value in (vars(layer) | unsaved).items() if package_of(layer) != "bench" else ():
            if name != "training" and (isinstance(value, Tensor) or _is_plain(value)):
                settings += [name, value]
    foreign = [part for part in code if package_of(part) not in _HASHED_OTHERWISE]
    return digest(code_digest(*foreign), *settings)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str)


def file_digest(module: ModuleType) -> str:
    """A hash of a module's file, and of the files in or under its folder that it imports."""
    return source_digest(*_reached(module, whole_package=False))


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or inspect.isclass(value) or isinstance(value, partial)


def package_of(code: Any) -> str:
    return str(getattr(code, "__module__", None) or "builtins").partition(".")[0]


def _follow(code: Any, typed_in: dict[int, Any], modules: set[ModuleType]) -> None:
    """Finds the module of `code` or, in a script or notebook, describes it and what it uses."""
    while isinstance(code, partial):
        code = code.func
    code = getattr(code, "__func__", code)
    code = code if _is_code(code) or inspect.ismodule(code) else type(code)
    module = code if inspect.ismodule(code) else sys.modules.get(code.__module__ or "")
    file = getattr(module, "__file__", None)
    if module and file and module.__name__ != "__main__" and Path(file).is_file():
        modules.add(module)
    elif id(code) not in typed_in:
        typed_in[id(code)] = None
        used = _used_by(code)
        constants = [repr(value) for value in used if isinstance(value, int | float | str)]
        typed_in[id(code)] = [
            compiled(code.__code__) if inspect.isfunction(code) else [],
            constants,
        ]
        for value in used:
            if (_is_code(value) or inspect.ismodule(value)) and not is_library(value):
                _follow(value, typed_in, modules)


def _used_by(code: Any) -> list[Any]:
    if inspect.isclass(code):
        own = [value for name, value in vars(code).items() if name != "__firstlineno__"]
        return [*code.__bases__, *(getattr(value, "fget", value) for value in own)]
    if not inspect.isfunction(code):
        return []
    used = [code.__globals__[name] for name in _names(code.__code__) if name in code.__globals__]
    for cell in code.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            used.append(cell.cell_contents)
    return [*used, *(code.__defaults__ or ())]


def _names(code: CodeType) -> list[str]:
    inner = [name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part)]
    return [*code.co_names, *inner]


def compiled(code: CodeType) -> list[Any]:
    constants = [
        compiled(c)
        if isinstance(c, CodeType)
        else sorted(map(repr, c))
        if isinstance(c, frozenset)
        else repr(c)
        for c in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


def is_library(code: Any) -> bool:
    module = code if inspect.ismodule(code) else sys.modules.get(code.__module__ or "builtins")
    if module is None or module.__name__ == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return file is None or module.__name__.partition(".")[0] == "bench" or is_installed(Path(file))


@lru_cache(maxsize=4096)
def is_installed(path: Path) -> bool:
    return any(map(path.is_relative_to, _LIBRARIES))


def _reached(module: ModuleType, whole_package: bool) -> list[Path]:
    """The module's file, and the files that it imports from its own package or folder."""
    file = Path(str(module.__file__))
    package = (module.__package__ or "").split(".")
    top = file.parents[len(package) - 1] if package[0] else None
    beside = (top or file).parent
    if file.suffix != ".py" or (top and whole_package and is_installed(file)):
        return [top or file]

    homes = _Homes(package[0], top, None if is_installed(beside) else beside)
    reached, tried = [file], {str(file)}
    for importer in reached:
        untried = _candidates(importer, importer.read_bytes(), homes) - tried
        tried |= untried
        reached += sorted(map(Path, filter(os.path.isfile, untried)))
    return [*reached, top] if top and whole_package else reached


class _Homes(NamedTuple):
    """Where absolute imports lead."""

    package: str
    top: Path | None
    """That package's folder."""
    others: Path | None
    """The folder of any other package or module that counts."""

    def of(self, name: str) -> Path | None:
        if name == self.package:
            return self.top
        return None if name == "bench" or self.others is None else self.others / name


@lru_cache(maxsize=512)
def _candidates(file: Path, source: bytes, homes: _Homes) -> frozenset[str]:
    """The files that its imports may name. Which of them exist may change, so it is not cached."""
    found: list[Path] = []
    for level, name in _imports(source):
        first, *rest = parts = name.split(".")
        path = file.parents[min(level, len(file.parents)) - 1] if level else homes.of(first)
        for part in ("", *(parts if level else rest)) if path else ():
            assert path is not None
            path /= part
            found += path.with_suffix(".py"), path / "__init__.py"
    return frozenset(map(str, found))


@lru_cache(maxsize=512)
def _imports(source: bytes) -> list[tuple[int, str]]:
    """Each import's number of leading dots, and its dotted name."""
    return [
        (
            getattr(node, "level", 0),
            f"{getattr(node, 'module', None) or ''}.{alias.name}".strip("."),
        )
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
