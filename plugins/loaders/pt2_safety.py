"""Finds anything in a `.pt2` file that could run arbitrary code.

torch unpickles some of its members, evaluates its shapes with sympy, and writes its names into
Python code. So each member, operator and text must be of a kind that is listed here.
"""

import ast
import io
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .pt2_archive import EXAMPLES, PROGRAM, UNUSED
from .safe_operators import is_safe

_PLAIN_MEMBERS = re.compile(
    r"archive_format|archive_version|version|byteorder|\.data/(version|serialization_id)"
    r"|data/weights/weight_\d+|data/constants/tensor_\d+"
)
_CONFIGS = re.compile(r"data/(weights|constants)/model_(weights|constants)_config\.json")
_PICKLES = re.compile(r"data/(weights|constants)/model\.pt|serialized_(state_dict|constants)\.pt")
_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)")
_ON_SIZES = re.compile(
    r"_operator\.(add|sub|mul|floordiv|truediv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_|lshift"
    r"|rshift|getitem)|math\.(trunc|floor|ceil)|torch\._?sym_(max|min|not|float|int|ite|sqrt|sum)"
)
_ON_GRAPHS = re.compile(
    r"torch\.ops\.higher_order\.(cond|while_loop|map_impl|scan|associative_scan"
    r"|wrap_with_set_grad_enabled|wrap_with_autocast|out_dtype)"
)
_FUNCTIONS = """
Abs Add And CeilDiv CeilToInt CleanDiv Eq Equality Float FloatPow FloatTrueDiv FloorDiv FloorToInt
GreaterThan Identity IntTrueDiv Integer LShift LessThan Max Min Mod ModularIndexing Mul Ne Not Or
Pow PowByNatural PythonMod RShift Rational RoundDecimal RoundToInt StrictGreaterThan
StrictLessThan Symbol ToFloat TruncToFloat TruncToInt Unequality Where ceiling false floor oo true
"""
_SYMBOL = re.compile(r"(s|u|zf|zuf)\d+")
_NUMBER = re.compile(r"[\d.e+-]+")
_ARITHMETIC = (
    *(ast.Expression, ast.Load, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Compare),
    *(ast.operator, ast.unaryop, ast.cmpop, ast.Call),
)
_GUARD_NAMES = re.compile(
    r"L|math|torch|max|min|abs|round|int|float|size|stride|storage_offset|floor|ceil|trunc|sqrt"
    r"|_?sym_\w+"
)
_RAW_TENSOR = re.compile(r"(weight|tensor)_\d+")
_NAME = re.compile(r"\w*")
_LAYER_NAME = re.compile(r"[\w./:+ ,()\[\]-]*")
_LAYER_FIELDS = ("parameter_name", "buffer_name", "tensor_constant_name")
_QUOTED_FIELDS = ("as_string", "as_strings", "torch_version")
"""These reach the code only through `repr`, or not at all."""
_MINUS_INFINITY = "-Infinity"
"""JSON has no such number, so torch writes it as text."""
_FLOAT_FIELDS = ("as_float", "as_floats")


def risks_in(members: dict[str, bytes]) -> Iterator[str]:
    """Of a file as it was saved. The program's graph is left to `risks_in_program`."""
    for name, content in members.items():
        if _CONFIGS.fullmatch(name):
            for key, stored in json.loads(content)["config"].items():
                if stored["use_pickle"] or not _RAW_TENSOR.fullmatch(stored["path_name"]):
                    yield f"its '{key}' is a pickled object"
                yield from _in_text("parameter_name", key)
        elif _PICKLES.fullmatch(name) or EXAMPLES.fullmatch(name):
            if content and not _is_only_tensors(content):
                yield f"its {name} is a pickle of more than tensors"
        elif PROGRAM.fullmatch(name):
            for guard in json.loads(content).get("guards_code", ()):
                if not _is_made_of(guard, _is_about_sizes):
                    yield f"it has the guard {guard[:80]!r}"
        elif name.startswith("data/aotinductor/"):
            yield "it holds a compiled library"
        elif not (_PLAIN_MEMBERS.fullmatch(name) or UNUSED.fullmatch(name)):
            yield f"it holds {name[:80]!r}, which is no part of a plain export"


def risks_in_program(part: Any, field: str = "") -> Iterator[str]:
    """Of the program's JSON, as torch will be given it."""
    if isinstance(part, dict):
        for key, value in part.items():
            if key not in ("in_spec", "out_spec") or field != "signature":  # those are our own
                yield from _in_text("expr_str" if field == "range_constraints" else "", key)
                yield from risks_in_program(value, key)
    elif isinstance(part, list):
        for value in part:
            yield from risks_in_program(value, field)
    elif isinstance(part, str):
        yield from _in_text(field, part)


def _in_text(field: str, text: str) -> Iterator[str]:
    if field in ("target", "as_operator"):
        if not _is_safe_target(text):
            yield f"it calls {text[:80]!r}"
    elif field == "expr_str":
        if not _is_made_of(text, _is_arithmetic):
            yield f"it has the shape {text[:80]!r}"
    elif field in _FLOAT_FIELDS and text == _MINUS_INFINITY:
        return
    elif field not in _QUOTED_FIELDS:
        plain = (_LAYER_NAME if field in _LAYER_FIELDS else _NAME).fullmatch(text)
        if not plain or any(re.fullmatch(r"__\w+__", part) for part in text.split(".")):
            yield f"it has the name {text[:80]!r}"


def _is_safe_target(target: str) -> bool:
    if _ON_SIZES.fullmatch(target) or _ON_GRAPHS.fullmatch(target):
        return True
    if (parts := _OPERATOR.fullmatch(target)) is None or not is_safe(parts[1], parts[2]):
        return False
    # torch follows the name attribute by attribute, wherever that leads.
    packet = getattr(getattr(torch.ops, parts[1]), parts[2], None)
    return packet is None or isinstance(getattr(packet, parts[3], None), torch._ops.OpOverload)


def _is_only_tensors(content: bytes) -> bool:
    try:
        torch.load(io.BytesIO(content), map_location="meta", weights_only=True)
    except Exception:  # torch would try again, and then allow anything
        return False
    return True


def _is_made_of(expression: str, is_plain: Callable[[ast.AST], bool]) -> bool:
    # sympy joins lines, so a comment would mean one thing here and another there.
    if not expression.isprintable() or "#" in expression:
        return False
    try:
        return all(map(is_plain, ast.walk(ast.parse(expression, mode="eval"))))
    except SyntaxError:
        return False


def _is_arithmetic(part: ast.AST) -> bool:
    """sympy evaluates a shape, and also any text that one of its functions is given."""
    if isinstance(part, ast.Name):
        return part.id in _FUNCTIONS.split() or bool(_SYMBOL.fullmatch(part.id))
    if isinstance(part, ast.Constant):
        text = str(part.value)
        return isinstance(part.value, int) or any(p.fullmatch(text) for p in (_SYMBOL, _NUMBER))
    return isinstance(part, _ARITHMETIC)


def _is_about_sizes(part: ast.AST) -> bool:
    """No guard is run here, but one that does more than test sizes marks a tampered file."""
    if isinstance(part, ast.Name):
        return bool(_GUARD_NAMES.fullmatch(part.id))
    return not isinstance(part, ast.Attribute) or bool(_GUARD_NAMES.fullmatch(part.attr))
