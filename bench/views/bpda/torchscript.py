"""Runs TorchScript in Python, one operation at a time, so that stand-ins can act on it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch
from torch.utils._pytree import tree_map_only

from ...runtime.memory import suppress_unless_out_of_memory
from ...runtime.seeding import seeded
from .operations import unwatched, watchers

_Values = dict[int, Any]
"""By the number of each value in the graph."""
_Block = Callable[[_Values, Sequence[Any]], list[Any]]

# The steps that torch has no operator for, or whose operator would work on a copy of a list.
_IN_PYTHON: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *parts: list(parts),
    "prim::TupleConstruct": lambda *parts: parts,
    "prim::DictConstruct": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "prim::TupleIndex": lambda parts, at: parts[at],
    "prim::unchecked_cast": lambda value: value,
    "prim::CreateObject": SimpleNamespace,
    "aten::__getitem__": lambda parts, at: parts[at],
    "aten::_set_item": lambda parts, at, value: parts.__setitem__(at, value),
    "aten::append": lambda parts, value: parts.append(value),
    "aten::extend": lambda parts, more: parts.extend(more),
    "aten::len": len,
    "aten::__is__": lambda one, other: one is other,
    "aten::__isnot__": lambda one, other: one is not other,
    "aten::format": lambda text, *values: text.format(*values),
    # The one context manager that a script has is `no_grad`, which a stand-in ignores anyway.
    **dict.fromkeys(("prim::Enter", "prim::Exit", "prim::Uninitialized"), lambda *_: None),
    **dict.fromkeys(("aten::warn", "prim::Print"), lambda *_: None),
}
_ARITHMETIC = ("aten::add", "aten::sub", "aten::mul", "aten::div")
_Program = Callable[[Sequence[Any]], Any]
_programs: WeakKeyDictionary[Any, _Program | None] = WeakKeyDictionary()
"""For each scripted function or method. None where Python does not give its answers."""


def graph_of(script: Any) -> Any:
    """With every call inlined. Once a script has run unoptimised, one pass no longer does that."""
    graph, before = script.inlined_graph, ""
    while (now := str(graph)) != before and "prim::Call" in now:
        torch._C._jit_pass_inline(graph)
        before = now
    return graph


@contextmanager
def interpreted() -> Iterator[None]:
    """Scripted functions and modules run in Python wherever a watcher is on."""
    with ExitStack() as stack:
        for kind in torch.ScriptFunction, torch.ScriptMethod:
            stack.enter_context(patch.object(kind, "__call__", _in_place_of(kind.__call__)))
        yield


def _in_place_of(usual: Callable[..., Any]) -> Callable[..., Any]:
    def call(script: Any, *args: Any, **kwargs: Any) -> Any:
        if not (watching := watchers()):
            return usual(script, *args, **kwargs)
        owner = [script.owner] if isinstance(script, torch.ScriptMethod) else []
        left_out = script.schema.arguments[len(owner) + len(args) :]
        given = [*args, *(kwargs.get(one.name, one.default_value) for one in left_out)]
        if script not in _programs:
            _programs[script] = _checked(_compiled(graph_of(script)), owner, given, usual, script)
        if (program := _programs[script]) is not None:
            return program(given)
        for watcher in watching:
            watcher.missed_some = True
        return usual(script, *given)

    return call


def _checked(
    run: _Block, owner: list[Any], given: list[Any], usual: Callable[..., Any], script: Any
) -> _Program | None:
    """The graph as a function, if it answers as TorchScript does."""

    def tried(function: _Program) -> Any:
        with unwatched(), torch.no_grad(), seeded(0):
            return function(tree_map_only(torch.Tensor, torch.clone, given))

    expected = tried(lambda inputs: usual(script, *inputs))
    kind = type(expected)  # a graph does not tell the names in a named tuple

    def program(inputs: Sequence[Any]) -> Any:
        (answer,) = run({}, [*owner, *inputs])
        return kind(*answer) if hasattr(kind, "_fields") else answer

    with suppress_unless_out_of_memory(Exception):
        torch.testing.assert_close(tried(program), expected, rtol=1e-3, atol=1e-3, equal_nan=True)
        return program
    return None


def _compiled(block: Any) -> _Block:
    inputs, outputs = _numbers(block.inputs()), _numbers(block.outputs())
    steps = [
        (_step(node), _numbers(node.inputs()), _numbers(node.outputs())) for node in block.nodes()
    ]

    def run(values: _Values, given: Sequence[Any]) -> list[Any]:
        values.update(zip(inputs, given, strict=True))
        for step, takes, gives in steps:
            values.update(zip(gives, step(values, [values[at] for at in takes]), strict=False))
        return [values[at] for at in outputs]

    return run


def _numbers(values: Iterable[Any]) -> list[int]:
    return [value.unique() for value in values]


def _step(node: Any) -> _Block:
    kind, blocks = node.kind(), [_compiled(block) for block in node.blocks()]
    if kind == "prim::If":
        return lambda values, given: blocks[0 if given[0] else 1](values, [])
    if kind == "prim::Loop":
        return partial(_loop, blocks[0])
    if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
        return lambda _, given: list(given[0])
    function = _function(node)
    if node.outputsSize() > 1:
        return lambda _, given: list(function(*given))
    return lambda _, given: [function(*given)]


def _loop(body: _Block, values: _Values, given: Sequence[Any]) -> list[Any]:
    most, goes_on, *carried = given
    for turn in range(most):
        if not goes_on:
            break
        goes_on, *carried = body(values, [turn, *carried])
    return carried


def _function(node: Any) -> Callable[..., Any]:
    kind = node.kind()
    if kind == "prim::Constant":
        constant = node.output().toIValue()
        if _is_a_traced_number(node, constant):
            constant = constant.item()
        return lambda: list(constant) if isinstance(constant, list) else constant
    if kind == "prim::GetAttr":
        return partial(_attribute, node.s("name"), {})
    if kind == "prim::SetAttr":
        name = node.s("name")
        return lambda owner, value: setattr(owner, name, value)
    if kind in _IN_PYTHON:
        return _IN_PYTHON[kind]
    if node.schema() == "(no schema)" or kind == "prim::RaiseException":
        return partial(_fail, kind)
    schema = torch._C.parse_schema(node.schema())
    space, _, name = schema.name.partition("::")
    keywords = [one.name for one in schema.arguments if one.kwarg_only]
    return partial(_operator, space, name, schema.overload_name or "default", keywords)


def _is_a_traced_number(node: Any, constant: Any) -> bool:
    """Tracing makes a tensor of the 2 in `x * 2`."""
    uses = [(use.user.kind(), use.offset) for use in node.output().uses()]
    in_arithmetic = all(kind in _ARITHMETIC and offset == 1 for kind, offset in uses)
    return isinstance(constant, torch.Tensor) and constant.ndim == 0 and in_arithmetic


def _operator(space: str, name: str, overload: str, keywords: list[str], *given: Any) -> Any:
    operator = getattr(getattr(getattr(torch.ops, space), name), overload)
    positional = len(given) - len(keywords)
    return operator(*given[:positional], **dict(zip(keywords, given[positional:], strict=True)))


def _attribute(name: str, packed: dict[str, Any], owner: Any) -> Any:
    """Packed weights stay one Python object, by which a float copy remembers them."""
    if name in packed:
        return packed[name]
    value = getattr(owner, name) if isinstance(owner, SimpleNamespace) else owner.getattr(name)
    if isinstance(value, torch.ScriptObject) and not isinstance(value, torch._C.ScriptModule):
        packed[name] = value
    return value


def _fail(kind: str, *given: Any) -> None:
    raise RuntimeError(f"{kind} {' '.join(part for part in given if isinstance(part, str))}")
