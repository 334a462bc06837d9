"""An exported program as a module that takes any batch, on any device."""

import copy
import warnings
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any, Self

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

import bench

from .model_files import in_batches

_RESHAPES = ("view", "reshape", "_unsafe_view")


class Program(nn.Module):
    """`batch` and `shape` are the example's, with None for what the export left open.

    With `free`, its reshapes follow the batch that it is given. That may change its answers.
    """

    def __init__(
        self,
        program: torch.export.ExportedProgram,
        batch: int | None,
        shape: list[int | None],
        free: bool = False,
    ) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore"):
            module = program.module()
        graph = fx.Graph()
        outputs: Any = graph.graph_copy(module.graph, {})
        outputs, structure = tree_flatten(
            _plain(tree_unflatten(outputs, program.call_spec.out_spec))
        )
        # Batches are joined before a last squash, or the host would not find the logits.
        self.squashes = [_squash_in(output) for output in outputs]
        pairs = zip(outputs, self.squashes, strict=True)
        graph.output(tree_unflatten([o.args[0] if last else o for o, last in pairs], structure))
        _generalise(graph, batch if free else None)
        self.graph = copy.deepcopy(fx.GraphModule(module, graph))
        for part in self.graph.modules():
            if isinstance(part, fx.GraphModule):
                _branch_in_python(part)
        self.batch, self.shape = None if free else batch, shape
        (given,) = (node for node in module.graph.nodes if node.op == "placeholder")
        self._takes_doubles = given.meta["val"].dtype == torch.float64

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """A graph that casts to float64 on its way needs its float64 weights to stay so."""

        def applied(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            stays = tensor.dtype == torch.float64 and not self._takes_doubles
            return tensor.to(changed.device) if stays else changed

        return super()._apply(applied, recurse)

    def forward(self, x: Tensor) -> Any:
        given = x.shape[1:]
        pairs = zip(self.shape, given, strict=True)
        if len(given) != len(self.shape) or any(side not in (None, own) for side, own in pairs):
            raise bench.BenchError(
                f"The model was exported for inputs of {_sides(self.shape)}, but the data's are "
                f"{_sides(given)}. Give it such data; for image files, set --image-size."
            )
        outputs, structure = tree_flatten(in_batches(self.graph, x, self.batch))
        return tree_unflatten(map(_squashed, outputs, self.squashes), structure)


def name_of(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target)).partition(".")[0]


def _sides(shape: Any) -> str:
    return " × ".join(str(side or "any") for side in shape)


def _squash_in(output: Any) -> str:
    """The sigmoid or softmax over each input's scores that gives this output, if one does."""
    if not isinstance(output, fx.Node) or len(output.all_input_nodes) != 1:
        return ""
    name = name_of(output).removeprefix("_")
    if name not in ("sigmoid", "softmax", "log_softmax"):
        return ""
    scores, logits = output.meta["val"], output.all_input_nodes[0].meta["val"]
    if scores.dtype != logits.dtype:
        return ""
    return name if name == "sigmoid" or (scores.ndim == 2 and output.args[1] in (1, -1)) else ""


def _squashed(logits: Any, squash: str) -> Any:
    if not squash:
        return logits
    return logits.sigmoid() if squash == "sigmoid" else getattr(logits, squash)(1)


def _generalise(graph: fx.Graph, freed_of: int | None) -> None:
    """Takes out the example's device, and its batch size if that is given."""
    x = next(iter(graph.nodes))
    with graph.inserting_after(x):
        device = graph.call_function(getattr, (x, "device"))
    for node in list(graph.nodes):
        name = name_of(node)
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


def _branch_in_python(module: fx.GraphModule) -> None:
    """`torch.cond` takes milliseconds for a call, and stand-ins do not see into its branches."""
    for node in module.graph.nodes:
        if node.target is torch.ops.higher_order.cond:
            node.target = _branch
            module.recompile()


def _branch(condition: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if condition else if_false)(*operands)


def _plain(returned: Any) -> Any:
    """In dicts and tuples, which a graph can return. Empty fields are left out."""
    if isinstance(returned, tuple) and hasattr(returned, "_asdict"):
        returned = returned._asdict()
    elif is_dataclass(returned) and not isinstance(returned, Mapping):
        returned = vars(returned)
    if isinstance(returned, Mapping):
        return {str(key): _plain(part) for key, part in returned.items() if part is not None}
    return tuple(map(_plain, returned)) if isinstance(returned, tuple | list) else returned
