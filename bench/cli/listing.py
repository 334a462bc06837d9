"""`bench list`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from . import options

if TYPE_CHECKING:
    from ..entry import Entry


@options.with_options("plugin")
def list_plugins(
    name: Annotated[str | None, Argument(help="Show this entry's parameters in full.")] = None,
    **flags: Any,
) -> None:
    """Show the installed attacks, searches, defences, models and other plugins' entries."""
    from tabulate import tabulate

    from ..errors import BenchError, suggest
    from ..plugin.registry import Registry

    registry = Registry(options.settings_of(flags).plugin or ())
    for problem in registry.problems:
        print(f"warning: {problem}", file=sys.stderr)
    if name is None:
        for catalog in registry.catalogs:
            rows = [
                (_typed(entry), entry.version, catalog.origins[entry.name], _described(entry))
                for entry in catalog
            ]
            if rows:
                headers = (catalog.kind, "version", "from", "")
                widths = [None, None, 18, 50]
                print(tabulate(rows, headers, maxcolwidths=widths, disable_numparse=True) + "\n")
        return
    entries = registry.named(name)
    if not entries:
        raise BenchError(f"Nothing is registered as '{name}'. {suggest(name, registry.names)}")
    for entry in entries:
        kind = f" ({type(entry).__name__.lower()})" if len(entries) > 1 else ""
        print(f"{entry.name} {entry.version}{kind}: {entry.summary}\n")
        fields = [
            (key, _type_name(field.annotation), _default(field), field.description or "")
            for key, field in entry.params.model_fields.items()
        ]
        if fields:
            headers = ("parameter", "type", "default", "")
            print(tabulate(fields, headers, maxcolwidths=[None, 22, 16, 40], disable_numparse=True))
            print(end="" if entry is entries[-1] else "\n")


def _typed(entry: "Entry") -> str:
    return f"{entry.name}:NAME" if entry.variant else entry.name


def _described(entry: "Entry") -> str:
    values = ", ".join(f"{key}={_default(f)}" for key, f in entry.params.model_fields.items())
    return " ".join(filter(None, (entry.summary, values and f"({values})", entry.missing)))


def _default(field: Any) -> str:
    return "required" if field.is_required() else str(field.get_default(call_default_factory=True))


def _type_name(annotation: Any) -> str:
    return (
        annotation.__name__ if type(annotation) is type else str(annotation).replace("typing.", "")
    )
