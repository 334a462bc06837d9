"""`FILE.pt2`, and the programs that `torch.export` makes."""

import logging
import warnings
from hashlib import sha256
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx
from torch.utils._pytree import tree_leaves

import bench

from .exported_system import with_metadata
from .integer_inputs import MOVES, taking_integers
from .model_files import (
    SEVERAL_INPUTS,
    TRAIN_MODE,
    agree,
    ends_in,
    file_named,
    some_inputs,
    untrusted,
)
from .pt2_archive import archive_of, members_of, plain_program
from .pt2_graph import Program, name_of
from .pt2_safety import risks_in, risks_in_program

_INDEXING = ("embedding", "gather", "index", "index_select", "take")
_METADATA = "extra/bench.json"


def _accepts(source: Any) -> bool:
    return ends_in(".pt2")(source) or isinstance(source, torch.export.ExportedProgram)


def _load(setup: bench.LoaderSetup) -> bench.Loaded:
    if not isinstance(setup.source, str):
        return _loaded(setup.source, "model", "The exported program", setup)
    path = file_named(setup.source)
    program, metadata = _read(path, setup.trusted)
    loaded = _loaded(program, path.stem, str(path), setup)
    return with_metadata(loaded, metadata, path, setup.dataset)


def _loaded(
    program: torch.export.ExportedProgram, name: str, where: str, setup: bench.LoaderSetup
) -> bench.Loaded:
    if len(inputs := program.graph_signature.user_inputs) != 1:
        names = ", ".join(map(str, inputs[:5]))
        raise bench.BenchError(SEVERAL_INPUTS.format(path=where, count=len(inputs), names=names))
    if layer := next(filter(None, map(_in_train_mode, program.graph.nodes)), None):
        raise bench.BenchError(TRAIN_MODE.format(path=where, layer=layer))
    given = next(node for node in program.graph.nodes if node.name == inputs[0])
    batch, *shape = (side if isinstance(side, int) else None for side in given.meta["val"].shape)
    dtype = given.meta["val"].dtype
    network = Program(program, batch, shape)
    if batch is not None and not any(map(_joins_the_batch, program.graph.nodes)):
        free = Program(program, batch, shape, free=True)
        sides = [side for side in shape if side] if all(shape) else setup.input_shape
        x = some_inputs(batch + 2, sides, setup.dataset.domain)
        if agree(network, free, x if dtype.is_floating_point else x.to(dtype)):
            network = free
    parts = [part.code for part in network.modules() if isinstance(part, fx.GraphModule)]
    digest = sha256(str([parts, network.squashes]).encode()).hexdigest()
    loaded = bench.Loaded(name=name, judged=network, digest=digest)
    if dtype.is_floating_point:
        return loaded
    return taking_integers(loaded, dtype, _on_integers(given))


def _joins_the_batch(node: fx.Node) -> bool:
    """Whether it makes one number or one decision for all inputs. Trials seldom show that."""
    if name_of(node) in ("cond", "while_loop"):
        return True
    made, *given = (one.meta.get("val") for one in (node, *node.all_input_nodes))
    reduces = any(isinstance(one, Tensor) and one.ndim for one in given)
    return isinstance(made, Tensor) and made.ndim == 0 and reduces


def _on_integers(whole: fx.Node) -> str:
    """An operation on integer inputs that floats would not reproduce, such as overflow."""
    for node in whole.users:
        results = [one for one in tree_leaves(node.meta.get("val")) if isinstance(one, Tensor)]
        name = name_of(node)
        if name in MOVES.split():
            if name := _on_integers(node):
                return name
        elif name in _INDEXING or any(not one.is_floating_point() for one in results):
            return name
    return ""


def _read(path: Path, trusted: bool) -> tuple[torch.export.ExportedProgram, bytes | None]:
    """The program, and its metadata if bench exported it."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)  # torch logs a traceback for a damaged file
    try:
        with warnings.catch_warnings(action="ignore"):
            members = members_of(path)
            if not trusted and (risk := next(risks_in(members), None)):
                raise untrusted(path, risk)
            program = plain_program(members)
            if not trusted and (risk := next(risks_in_program(program), None)):
                raise untrusted(path, risk)
            return torch.export.load(archive_of(members, program)), members.get(_METADATA)
    except bench.BenchError:
        raise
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


EXPORTED = bench.Loader(
    name="pt2", summary="FILE.pt2, from torch.export", accepts=_accepts, load=_load
)
