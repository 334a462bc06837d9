"""Rewrites a `.pt2` file with only its graph and weights, so that torch can load it safely.

torch then reads the very bytes that were checked, and needs none of the exporter's classes.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

PROGRAM = re.compile(r"models/model\.json|serialized_exported_program\.json")
EXAMPLES = re.compile(r"data/sample_inputs/model\.pt|serialized_example_inputs\.pt")
UNUSED = re.compile(r"extra(_files)?/.*")

_TUPLE, _DICT = "builtins.tuple", "builtins.dict"
_LEAF: dict[str, Any] = {"type": None, "context": None, "children_spec": []}


def members_of(path: Path) -> dict[str, bytes]:
    """By their names under the archive's one folder, which torch 2.7 and older leave out."""
    with zipfile.ZipFile(path) as archive:
        members = {
            one.filename: archive.read(one) for one in archive.infolist() if not one.is_dir()
        }
    if "version" not in members:
        members = {name.partition("/")[2]: content for name, content in members.items()}
    # In a file that is cut short, zipfile finds one of the archives that are inside it.
    if not any(map(PROGRAM.fullmatch, members)):
        raise zipfile.BadZipFile("it holds no program")
    return members


def plain_program(members: dict[str, bytes]) -> Any:
    """Its JSON without guards and metadata. It takes a tuple, and returns dicts and tuples."""
    (content,) = (content for name, content in members.items() if PROGRAM.fullmatch(name))
    program = json.loads(content, object_hook=_without_metadata)
    module = program["graph_module"]
    fields = module.pop("treespec_namedtuple_fields", {})
    own = module["module_call_graph"][0]["signature"]
    inputs = _spec(_TUPLE, None, [_LEAF] * _leaves(json.loads(own["in_spec"])[1]))
    call = _spec(_TUPLE, None, [inputs, _spec(_DICT, [], [])])
    signature = {
        "inputs": [],
        "outputs": [],
        "in_spec": json.dumps([1, call]),
        "out_spec": json.dumps([1, _plain_spec(json.loads(own["out_spec"])[1], fields)]),
    }
    module["module_call_graph"] = [{"fqn": "", "signature": signature}]
    program.pop("guards_code", None)
    return program


def archive_of(members: dict[str, bytes], program: Any) -> io.BytesIO:
    folder, buffer = "" if "version" in members else "archive/", io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            if PROGRAM.fullmatch(name):
                archive.writestr(folder + name, json.dumps(program))
            elif not (UNUSED.fullmatch(name) or name.startswith("data/aotinductor/")):
                archive.writestr(folder + name, b"" if EXAMPLES.fullmatch(name) else content)
    buffer.seek(0)
    return buffer


def _without_metadata(part: dict[str, Any]) -> dict[str, Any]:
    is_node, is_module = isinstance(part.get("target"), str), "module_call_graph" in part
    return part | {"metadata": {}} if is_node or is_module else part


def _spec(kind: str, context: Any, children: list[Any]) -> dict[str, Any]:
    return {"type": kind, "context": json.dumps(context), "children_spec": children}


def _leaves(spec: dict[str, Any]) -> int:
    return 1 if spec["type"] is None else sum(map(_leaves, spec["children_spec"]))


def _plain_spec(spec: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Whatever names its parts becomes a dict: a named tuple, a dataclass, transformers' output."""
    if spec["type"] is None:
        return _LEAF
    children, context = [_plain_spec(one, fields) for one in spec["children_spec"]], spec["context"]
    if spec["type"] == "collections.namedtuple":
        names = fields.get(context, {}).get("field_names")
    elif spec["type"] == "collections.defaultdict":
        names = context["dict_context"]
    else:
        names = json.loads(context) if isinstance(context, str) else None
        if isinstance(names, list) and names and isinstance(names[0], list):
            names = names[0]  # a dataclass also lists the fields that are None
    if not isinstance(names, list) or len(names) != len(children):
        return _spec(_TUPLE, None, children)
    # The key of an enum is stored as a dict, from which torch would import its module.
    keys = [str(name["name"] if isinstance(name, dict) else name) for name in names]
    return _spec(_DICT, keys, children)
