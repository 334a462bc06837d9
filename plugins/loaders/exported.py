"""`FILE.pt2`, and the programs that `torch.export` makes."""

import copy
import logging
import warnings
from hashlib import sha256
from typing import Any

import torch
from torch import Tensor, fx, nn

import bench

from .files import SEVERAL_INPUTS, TRAIN_MODE, agree, ends_in, file_named, in_batches, some_inputs

_RESHAPES = ("view", "reshape", "_unsafe_view")


class Program(nn.Module):
    """A graph from samples to scores, on whichever device they are."""

    def __init__(self, graph: fx.GraphModule, batch: int | None, shape: list[int | None]) -> None:
        super().__init__()
        self.graph, self.batch, self.shape = graph, batch, shape

    def forward(self, x: Tensor) -> Tensor:
        given = x.shape[1:]
        pairs = zip(self.shape, given, strict=True)
        if len(given) != len(self.shape) or any(side not in (None, own) for side, own in pairs):
            raise bench.BenchError(
                f"The model was exported for inputs of {_written(self.shape)}, but the data's are "
                f"{_written(given)}. Give it such data; for image files, set --image-size."
            )
        return in_batches(self.graph, x, self.batch)


def _written(shape: Any) -> str:
    return " × ".join(str(side or "any") for side in shape)


def _accepts(source: Any) -> bool:
    return ends_in(".pt2")(source) or isinstance(source, torch.export.ExportedProgram)


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    if isinstance(setup.source, str):
        path = file_named(setup.source)
        name, where, program = path.stem, str(path), _read(path)
    else:
        name, where, program = "model", "The exported program", setup.source
    if len(inputs := program.graph_signature.user_inputs) != 1:
        names = ", ".join(map(str, inputs[:5]))
        raise bench.BenchError(SEVERAL_INPUTS.format(path=where, count=len(inputs), names=names))
    if layer := next(filter(None, map(_in_train_mode, program.graph.nodes)), None):
        raise bench.BenchError(TRAIN_MODE.format(path=where, layer=layer))
    example = next(node for node in program.graph.nodes if node.name == inputs[0]).meta["val"]
    batch, *shape = (side if isinstance(side, int) else None for side in example.shape)
    network = Program(_graph(program, None), batch, shape)
    if batch is not None:
        free = Program(_graph(program, batch), None, shape)
        network = free if agree(network, free, some_inputs(batch + 2, setup.input_shape, setup.dataset.domain)) else network
    parts = [part.code for part in network.modules() if isinstance(part, fx.GraphModule)]
    return bench.Loaded(name=name, judged=network, digest=sha256(str(parts).encode()).hexdigest())


def _read(path: Any) -> torch.export.ExportedProgram:
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)  # torch logs a traceback for a damaged file
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise bench.BenchError(
            f"{path} cannot be read: it is damaged, was not saved by torch.export.save, or needs "
            "a GPU or a newer torch. Export the model again, on the CPU."
        ) from error
    finally:
        logging.disable(level)


def _in_train_mode(node: fx.Node) -> str:
    if (schema := getattr(node.target, "_schema", None)) is None:
        return ""
    given = dict(zip((one.name for one in schema.arguments), node.args, strict=False))
    given |= node.kwargs
    drops = given.get("train") and given.get("p")
    learns = given.get("training") and given.get("running_mean") is not None
    return schema.name.removeprefix("aten::") if drops or learns else ""


def _graph(program: torch.export.ExportedProgram, freed_of: int | None) -> fx.GraphModule:
    """With the scores as its one output, and without the example's device or batch size."""
    with warnings.catch_warnings(action="ignore"):
        module = program.module()
    graph = fx.Graph()
    outputs: Any = graph.graph_copy(module.graph, {})
    graph.output(_scores(torch.utils._pytree.tree_unflatten(outputs, program.call_spec.out_spec)))
    x = next(iter(graph.nodes))
    with graph.inserting_after(x):
        device = graph.call_function(getattr, (x, "device"))
    for node in list(graph.nodes):
        name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
        if name in ("_guards_fn", "_assert_tensor_metadata"):
            graph.erase_node(node)
            continue
        node.args, node.kwargs = fx.node.map_aggregate(
            (node.args, node.kwargs), lambda one: device if isinstance(one, torch.device) else one
        )
        if freed_of and name in _RESHAPES and isinstance(node.args[1], list):
            sides = node.meta["val"].shape
            if len(sides) > 1 and sides[0] == freed_of:
                node.update_arg(1, [-1, *sides[1:]])
        node.meta = {}
    if not device.users:
        graph.erase_node(device)
    return copy.deepcopy(fx.GraphModule(module, graph))


def _scores(returned: Any) -> Any:
    if isinstance(returned, dict):
        if "logits" not in returned and len(returned) > 1:
            raise bench.BenchError(
                f"The model returns the keys {list(returned)}. Name the scores 'logits'."
            )
        return _scores(returned.get("logits", next(iter(returned.values()))))
    if hasattr(returned, "margin"):
        raise bench.BenchError(
            "An exported program cannot reject inputs. Give the module, as FILE.py:FUNCTION."
        )
    if hasattr(returned, "logits"):
        return returned.logits
    return _scores(returned[0]) if isinstance(returned, tuple | list) else returned


EXPORTED = bench.Loader(
    name="pt2", summary="FILE.pt2, from torch.export. It can run code", accepts=_accepts, load=_load
)
