"""Tells which outputs are a graph's decision, where their names do not say so.

A threshold on the scores is one. A threshold on a confidence or on another head may be a rejection
flag instead. That stays among the outputs, where the host asks for `--margin`.
"""

import re

import bench

from .final_activation import RISING, SELECTIONS
from .graphs import RESHAPES, Graph
from .labels import COMPARISONS, is_named, sides_of
from .reading import ModelFile
from .runtime import Runtime

_REJECTS = re.compile("margin|reject|abstain", re.IGNORECASE)


def unnamed_decisions(file: ModelFile, shape: tuple[int, ...], count: int) -> list[str]:
    """`shape` is that of one input, and `count` is how many labels the data has."""
    graph = file.graph
    discrete = [name for name, value in file.outputs.items() if _is_discrete(graph, value)]
    if not discrete:
        return []
    seen = Runtime(graph, file.inlet, file.outputs)(x := file.inlet.zeros(shape))
    widths = {name: values.numel() // len(x) for name, values in seen.items()}
    reals = [name for name in seen if name not in discrete and seen[name].is_floating_point()]
    reals = [name for name in reals if name != "margin"]
    exact = [name for name in reals if widths[name] == count or (widths[name], count) == (1, 2)]
    fitting = exact or [name for name in reals if widths[name] > count]
    heads = {file.outputs[name]: widths[name] for name in fitting}
    return [name for name in discrete if _decides(file, name, widths[name], heads)]


def _decides(file: ModelFile, name: str, width: int, heads: dict[str, int]) -> bool:
    """`heads` has the width of each value that may be the scores."""
    graph = file.graph
    if width == 1:
        if not heads or _REJECTS.search(name) or any(map(is_named, file.labels)):
            return False
        return _may_replace_a_class(graph, name) or all(
            own <= 2 and _is_threshold(graph, name, scores, own, width)
            for scores, own in heads.items()
        )
    read = {value for node in graph.needed([name]) for value in node.input}
    sources = [one for one, own in heads.items() if own == width and _base(graph, one) in read]
    if sources and not any(_is_threshold(graph, name, one, width, width) for one in sources):
        raise bench.BenchError(
            f"{file.path}: its output '{name}' is made from its scores, and could be its decision "
            "or a rejection. Name it 'labels' if it decides. If it rejects, export one number for "
            "each input instead, and give --margin. Otherwise export the model without it."
        )
    return bool(sources)


def _is_discrete(graph: Graph, value: str) -> bool:
    """Whether a comparison or a choice of class gives it."""
    value = graph.before(value, *RESHAPES, "Cast")
    if graph.producer(value, *COMPARISONS, "Not", "And", "Or", "Xor"):
        return True
    return sides_of(graph, value) is not None or _may_replace_a_class(graph, value)


def _may_replace_a_class(graph: Graph, value: str) -> bool:
    """As in where(sure, argmax(scores), -1)."""
    node = graph.producer(graph.before(value, *RESHAPES, "Cast"), "Where")
    branches = [graph.before(one, *RESHAPES, "Cast") for one in node.input[1:]] if node else []
    return any(
        graph.producer(one, "ArgMax") or _may_replace_a_class(graph, one) for one in branches
    )


def _base(graph: Graph, value: str) -> str:
    return graph.before(value, *RISING)


def _is_threshold(graph: Graph, output: str, scores: str, count: int, width: int) -> bool:
    """Whether its `width` values are 1 above a constant, for each score or the second of two."""
    sides = sides_of(graph, output)
    if sides is None or sides[1] is None:
        return False
    high, base = _base(graph, sides[0]), _base(graph, scores)
    if high == base:
        return count == width
    node = graph.producer(high, *SELECTIONS)
    if node is None or width != 1 or _base(graph, node.input[0]) != base:
        return False
    column = graph.constant(node.input[1]) if node.input[1:] else None
    return count == 1 or (column is not None and column.ravel()[-1] in (1, -1))
