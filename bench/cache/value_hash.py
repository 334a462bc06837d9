"""Hashes of the Python values that code can reach: attributes, closures, defaults and globals."""

import dis
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, timedelta
from enum import Enum
from functools import cached_property, lru_cache, partial
from numbers import Number
from pathlib import Path, PurePath
from re import Pattern
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .code_hash import compiled, is_library, package_of
from .data_hash import digest

Parts = dict[str, Any]

_SHOWN_BY_REPR = (
    *(str, Number, Enum, PurePath, Pattern, date, timedelta),
    *(range, slice, np.generic, np.dtype, torch.dtype),
)
# Their objects are machinery, which changes as a process runs. Those of bench have their own hash.
_MACHINERY = {
    *("bench", "torch", "os", "logging", "socket"),
    *("threading", "multiprocessing", "concurrent", "asyncio", "queue"),
}
_SHIPPED = ("bench_attacks", "bench_defenses", "bench_plugins")
"""The packages of bench itself. Their globals are constants, which the code hash covers."""
_TORCHS_BOOKKEEPING = frozenset(vars(nn.Module()))
_CACHED_FUNCTION = type(lru_cache(len))
_MOST_NAMED_KEYS = 32
"""A larger dictionary is data, and one hash stands for all of it."""
_DEEPEST = 64


def value_digests(roots: Iterable[Any], without: nn.Module | None = None) -> dict[str, str]:
    """A hash of each value that the functions, classes or networks reach, by a name for it.

    The weights of a network among the `roots` are left out, as are the layers of `without`.
    """
    roots = list(roots)
    called = [root.func if isinstance(root, partial) else root for root in roots]
    walk = _Walk({package_of(code) for code in called if not isinstance(code, nn.Module)})
    for layer in () if without is None else without.modules():
        walk.seen[id(layer)] = layer
    for network in (root for root in roots if isinstance(root, nn.Module)):
        walk.weights |= {id(tensor) for tensor in (*network.parameters(), *network.buffers())}
    for root in roots:
        walk.record(root.__qualname__ if _is_code(root) else "self", root, 0)
    return {name: digest(described) for name, described in walk.found.items()}


class _Walk:
    """Walks an object graph, and hashes each of the user's fields under a name of its own."""

    def __init__(self, packages: set[str]) -> None:
        self.packages = packages - _MACHINERY
        """Installed packages whose code is followed. The user's own code always is."""
        self.found: dict[str, list[Any]] = {}
        self.seen: dict[int, Any] = {}
        """Keeps the visited values alive, so that no `id` is reused."""
        self.weights: set[int] = set()

    def record(self, name: str, value: Any, depth: int) -> None:
        described = self.describe(name, value, depth + 1, named=True)
        self.found.setdefault(name, []).append(described)

    def describe(self, name: str, value: Any, depth: int, named: bool) -> Any:
        """A description of `value` that JSON can hold. Named parts are recorded separately."""
        if value is None or isinstance(value, _SHOWN_BY_REPR):
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return digest(bytes(value))
        if id(value) in self.weights or depth > _DEEPEST:
            return ""
        if isinstance(value, tuple | list | deque):
            return [self.describe(name, item, depth + 1, named=False) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(str(self.describe(name, item, depth + 1, named=False)) for item in value)
        if isinstance(value, Tensor):
            has_values = type(value) in (Tensor, nn.Parameter) and not value.is_meta
            return digest(value) if has_values else ""
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, digest(value.tobytes())]
        is_named = isinstance(value, FunctionType | BuiltinFunctionType | type | np.ufunc)
        kind = value.__name__ if is_named else type(value).__name__
        if id(value) in self.seen:
            return kind
        self.seen[id(value)] = value
        if isinstance(value, FunctionType):
            return [kind, self._function(value, depth)]
        if _has_remembered_result(value) and self._follows(value):
            self.record(f"{value.__qualname__}()", value(), depth)
        if inspect.isclass(value):
            self._class(value, depth, built=False)
            return kind
        if self._follows(type(value)):
            self._class(type(value), depth, built=True)
            named = True
        elif not isinstance(value, dict):
            named = False
        parts = _parts(value, private=self._follows(type(value)))
        if isinstance(value, Mapping) and len(parts) > _MOST_NAMED_KEYS:
            named = False
        return [kind, self._fields(name, parts, depth, named)]

    def _fields(self, name: str, parts: Parts, depth: int, named: bool) -> Any:
        if not named:
            return {
                key: self.describe(f"{name}.{key}", part, depth + 1, named=False)
                for key, part in parts.items()
            }
        for key, part in parts.items():
            self.record(f"{name}.{key}", part, depth)
        return list(parts)

    def _function(self, function: FunctionType, depth: int) -> Any:
        code = function.__code__
        held = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        parts = {key: cell.cell_contents for key, cell in held.items() if _is_filled(cell)}
        parts.pop("__class__", None)  # what `super()` needs
        if not self._follows(function):
            # A library's decorator or factory may still hold the user's function.
            inner = {key: part for key, part in parts.items() if _is_code(part)}
            return self._fields(function.__qualname__, inner, depth, named=False)
        if defaults := [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]:
            parts["defaults"] = defaults
        self._fields(function.__qualname__, parts, depth, named=True)
        self._globals(function.__globals__, *_names(code), depth)
        return digest(compiled(code))

    def _globals(
        self, space: Parts, names: Iterable[str], attributes: tuple[str, ...], depth: int
    ) -> None:
        file = Path(space.get("__file__") or "main").stem
        for name in (name for name in names if name in space):
            value = space[name]
            if not isinstance(value, ModuleType):
                self._member(file, name, value, depth)
            elif self._follows(value) and depth < _DEEPEST:  # as in `settings.LIMIT`
                rest = tuple(other for other in attributes if other != name)
                self._globals(vars(value), rest, rest, depth + 1)

    def _class(self, cls: type, depth: int, built: bool) -> None:
        """Visits a class and its bases. With `built`, it skips what only `__init__` reads."""
        for base in filter(self._follows, cls.__mro__):
            if id(base.__mro__) in self.seen:
                continue
            self.seen[id(base.__mro__)] = base.__mro__
            for key, member in vars(base).items():
                if isinstance(member, property | cached_property):
                    member = member.fget if isinstance(member, property) else member.func
                is_method = isinstance(member, FunctionType | staticmethod | classmethod)
                if key.startswith(("__", "_abc_")) and not is_method:
                    continue
                if not (built and key == "__init__"):
                    self._member(base.__qualname__, key, member, depth)

    def _member(self, owner: str, key: str, value: Any, depth: int) -> None:
        if isinstance(value, staticmethod | classmethod):
            value = value.__func__
        if _is_code(value) and value.__name__ == key:  # a definition, which its code's hash covers
            self.describe(key, value, depth + 1, named=True)
        else:
            self.record(f"{owner}.{key}", value, depth)

    def _follows(self, code: Any) -> bool:
        package = code.__name__.partition(".")[0] if inspect.ismodule(code) else package_of(code)
        return package not in _SHIPPED and (package in self.packages or not is_library(code))


def _is_code(value: Any) -> bool:
    return isinstance(value, FunctionType | type)


def _has_remembered_result(value: Any) -> bool:
    """Whether it is a cached function that has been called, so that a new call runs no code."""
    if not (isinstance(value, _CACHED_FUNCTION) and value.cache_info().currsize):
        return False
    return isinstance(value.__wrapped__, FunctionType) and not inspect.signature(value).parameters


def _is_filled(cell: Any) -> bool:
    with suppress(ValueError):
        return cell.cell_contents is cell.cell_contents
    return False


def _parts(value: Any, private: bool) -> Parts:
    """An object's state. A library keeps caches and handles in its `private` attributes."""
    if isinstance(value, partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    if inspect.ismethod(value):
        return {"func": value.__func__, "self": value.__self__}
    if isinstance(value, nn.Module):
        return _layer_parts(value, private)
    if package_of(type(value)) in _MACHINERY or isinstance(value, ModuleType):
        return {}
    if isinstance(value, np.ndarray):
        return {"items": value.tolist()}
    if type(value) in _frame_types():
        return {"table": value.to_csv()}
    slots = [key for base in type(value).__mro__ for key in _slots(base)]
    parts = {key: getattr(value, key, None) for key in slots} | getattr(value, "__dict__", {})
    parts = {
        key: part
        for key, part in parts.items()
        if key == "__wrapped__" or not key.startswith("__" if private else "_")
    }
    if isinstance(value, Mapping):
        for number, key in enumerate(list(value)):
            label = str(key) if isinstance(key, (*_SHOWN_BY_REPR, tuple)) else str(number)
            parts[label] = None
            with suppress(Exception):  # a config library raises on an entry that is left unset
                parts[label] = value[key]
    return parts


def _layer_parts(layer: nn.Module, private: bool) -> Parts:
    hooks = (layer._forward_pre_hooks, layer._forward_hooks, layer._backward_hooks)
    parts: Parts = dict(layer.named_children())
    parts["weights"] = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    parts["hooks"] = [hook for table in hooks for hook in table.values()]
    if package_of(layer) == "bench":  # a wrapper names what it holds of the user's
        parts |= getattr(layer, "user_values", {})
    elif not isinstance(layer, torch.fx.GraphModule):
        for key, part in vars(layer).items():
            if key not in _TORCHS_BOOKKEEPING and (private or not key.startswith("_")):
                parts[key] = part
    return {key: part for key, part in parts.items() if not (type(part) is list and not part)}


def _slots(cls: type) -> Iterator[str]:
    return (key for key, member in vars(cls).items() if inspect.ismemberdescriptor(member))


def _frame_types() -> tuple[type, ...]:
    pandas = sys.modules.get("pandas")
    return (pandas.DataFrame, pandas.Series) if pandas else ()


@lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals that the code reads, and all the names that it uses, attributes included."""
    read = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    every = list(code.co_names)
    for inner in (part for part in code.co_consts if isinstance(part, CodeType)):
        read += _names(inner)[0]
        every += _names(inner)[1]
    return tuple(dict.fromkeys(read)), tuple(dict.fromkeys(every))
