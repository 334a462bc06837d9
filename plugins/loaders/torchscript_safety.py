"""Finds anything in a TorchScript file that could run arbitrary code.

Its code is read before torch loads it, since loading already runs each `__setstate__`.
"""

import ast
import io
import pickletools
import re
from collections.abc import Iterator

import torch

from .safe_operators import is_safe

_CLASSES = ("quantized", "rnn", "sparse", "mkldnn", "xnnpack")
"""torch's own classes that only hold packed weights."""
_GLOBALS = re.compile(
    r"__torch__[\w.]* \w+|collections OrderedDict|builtins complex|torch\.jit\._pickle \w+"
    r"|torch (\w+Storage|device|per_\w+_affine\w*)|torch\._utils _rebuild_\w*tensor(_v\d)?"
)
# With any other character, Python and TorchScript might not agree on where a comment ends.
_PLAIN_TEXT = re.compile(rb"[\n -~\x80-\xff]*")
_FLATBUFFER = b"PTMF"


def risks_in(content: bytes) -> Iterator[str]:
    """Read with torch's own reader, so that both see the same members."""
    if not content.startswith(b"PK") or content[4:8] == _FLATBUFFER:
        yield "it is not a plain zip archive"
    archive = torch._C.PyTorchFileReader(io.BytesIO(content))
    for member in archive.get_all_records():
        name = member.lower()  # as the reader looks them up
        if name.endswith(".py"):
            yield from _in_code(archive.get_record(member))
        elif name.endswith(".pkl"):
            yield from _in_pickle(archive.get_record(member))
        elif name == "model.json":
            yield "it is in the format of torch 1.2 or older"


def _in_pickle(data: bytes) -> Iterator[str]:
    for code, argument, _ in pickletools.genops(data):
        if code.name in ("GLOBAL", "STACK_GLOBAL", "INST"):
            name = str(argument).replace(" ", ".")
            if not _GLOBALS.fullmatch(str(argument)) or not _is_safe_class(name):
                yield f"it holds a pickled {name}"


def _is_safe_class(name: str) -> bool:
    parts = name.split(".")
    if parts[:3] != ["__torch__", "torch", "classes"]:
        return True
    return len(parts) > 3 and parts[3] in _CLASSES


def _in_code(source: bytes) -> Iterator[str]:
    if not _PLAIN_TEXT.fullmatch(source):
        yield "its code has control characters"
        return
    try:
        tree = ast.parse(source.decode())
    except (SyntaxError, ValueError):
        yield "its code cannot be checked"
        return
    stems = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    callees = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and not _is_safe_attribute(node.attr):
            yield f"it calls {node.attr}"
        if not isinstance(node, ast.Name | ast.Attribute) or node in stems:
            continue
        name = ast.unparse(node)  # a whole dotted name
        if name == "getattr":
            yield from _in_lookup(callees.get(node))
        elif not _is_safe_name(name):
            yield f"it calls {name[:80]}"


def _in_lookup(call: ast.Call | None) -> Iterator[str]:
    """`getattr` is how the layers of a Sequential are reached."""
    key = call.args[1] if call and len(call.args) > 1 else None
    if not isinstance(key, ast.Constant) or not _is_safe_attribute(str(key.value)):
        yield f"it looks up {ast.unparse(key) if key else 'attributes by name'}"


def _is_safe_attribute(name: str) -> bool:
    """On `torch` or on any value, TorchScript takes it for the operator of that name."""
    return is_safe("aten", name) and is_safe("prim", name)


def _is_safe_name(name: str) -> bool:
    """A package must be followed down to an operator or class, or an alias could hide one."""
    first, *rest = name.split(".")
    if first == "ops":
        return len(rest) == 2 and is_safe(*rest)
    if first == "__torch__":
        return rest not in ([], ["torch"]) and _is_safe_class(name)
    return True
