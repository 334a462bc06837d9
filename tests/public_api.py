"""The public names with their parameters and members. As a script, prints them as JSON."""

import dataclasses
import inspect
import json

import bench
import bench.testing


def parameters(function):
    """Each as `name`, with `*` before a keyword-only one and `=` after one with a default."""
    return [
        {p.KEYWORD_ONLY: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        + p.name
        + "=" * (p.default is not p.empty)
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_")
    ]


def public_api():
    api = {}
    exported = {name: getattr(bench, name) for name in dir(bench)}
    exported |= {f"testing.{name}": getattr(bench.testing, name) for name in bench.testing.__all__}
    for name, value in exported.items():
        is_record = dataclasses.is_dataclass(value)
        ours = [c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("bench.")]
        has_own = inspect.isfunction(value) or any("__init__" in vars(c) for c in ours)
        api[name] = parameters(value) if has_own else []
        members = {field.name for field in dataclasses.fields(value)} if is_record else set()
        members |= {member for c in ours for member in vars(c)} | {*getattr(value, "_fields", ())}
        for member in sorted(member for member in members if not member.startswith("_")):
            found = getattr(value, member, None)
            is_method = inspect.isfunction(found) or inspect.ismethod(found)
            api[f"{name}.{member}"] = parameters(found) if is_method else []
    return api


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(own)}" for name, own in public_api().items())
    print("{\n" + ",\n".join(lines) + "\n}")
