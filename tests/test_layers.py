"""The layout of docs/architecture.md: imports only go downwards, annotations included."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    *(
        "errors",
        "entry",
        "cache",
        "runtime",
        "knowledge",
        "data",
        "threat",
        "search",
        "model",
        "plugin",
        "evidence",
    ),
    *(
        "storage",
        "report",
        "gate",
        "training",
        "views",
        "system",
        "run",
        "audit",
        "testing",
        "evaluation",
        "cli",
    ),
    *("__main__", "__init__"),
]


def imports(file):
    return [node for node in ast.walk(ast.parse(file.read_bytes())) if hasattr(node, "level")]


def host_graph():
    def targets(file, node):
        base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
        paths = [base, *(base / alias.name for alias in node.names)]
        return [path.with_suffix(".py") for path in paths if path.with_suffix(".py").is_file()]

    return {
        file: {target for node in imports(file) if node.level for target in targets(file, node)}
        for file in (ROOT / "bench").rglob("*.py")
    }


def layer(file):
    return LAYERS.index(Path(file.relative_to(ROOT / "bench").parts[0]).stem)


def test_no_import_goes_upwards_or_in_a_circle():
    graph = host_graph()
    assert [(a, b) for a in graph for b in graph[a] if layer(b) > layer(a)] == []
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph) > 50


def test_plugins_import_only_the_public_api():
    files = [f for name in ("attacks", "defenses", "plugins") for f in (ROOT / name).rglob("*.py")]
    used = {node.module for file in files for node in imports(file) if not node.level}
    assert {name for name in used if name.startswith("bench.")} <= {"bench.testing"}
