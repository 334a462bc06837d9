"""Loads a checkpoint into a model. With several sets of weights, the user must choose one."""

import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import BenchError, describe
from .checkpoint_files import RESAVE, file_and_key, read_checkpoint
from .weight_sets import Group, Key, WeightSet, groups_in, key_of, sets_in, trained_parameters

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa)(?![a-z])|EMA|[aA]verag|shadow")
_OF_FIGURES = re.compile(r"loss|acc|metric|precision|recall|score|time", re.IGNORECASE)
# Any other tensor that the model lacks may be part of what was trained, such as a normalisation.
_FOR_TRAINING = re.compile(
    r"(\w*(criteri(on|a)|loss(es)?|metrics?|acc(uracy)?)(_\w+)?\..+|(class|pos)_weights?)$"
)
_OF_AVERAGING = re.compile(r"(^|\.)(n_averaged|num_updates|initted|(ema_)?decay)$")
_COUNT = re.compile(r"(^|[._])(step|epoch|iter|iteration|update)s?$|num_batches_tracked$")
_MISFIT = "{} does not fit the model{}. Give the checkpoint that was saved from this architecture."


def load_weights(module: nn.Module, source: Path | str, flag: str = "--weights") -> None:
    """`source` is `FILE` or `FILE:KEY`, as given to `flag`.

    The weights must match `module`, but for a prefix, counters, and a loss's or metric's tensors.
    """
    path, key = file_and_key(source)
    groups = list(groups_in(read_checkpoint(path)))
    if not groups:
        raise BenchError(f"{path} holds no state_dict. {RESAVE}")
    sets = _usable([one for group in groups for one in sets_in(group, module)], module)
    sets = sets or [WeightSet(groups[0].key, groups[0], {})]
    offered = [one for one in sets if not key or _is_named(one, key_of(key), sets)]
    if not offered:
        raise BenchError(f"{path} has no weights for this model under '{key}'. {_keys(sets)}")
    chosen = max(offered, key=lambda one: (one.by_name, len(one.names)))
    state = _complete_state(chosen, sets, module)
    _fill(module, state, _unmatched_tensors(chosen, sets, key_of(key)), path)

    choose = f"Choose the one that you ship, as in {flag} {path}:{_text(offered[-1].key)}"
    if not all(_same(state, _complete_state(one, sets, module)) for one in offered):
        raise BenchError(f"{path} holds several sets of weights. {_keys(offered)} {choose}")
    if key:
        return
    if not chosen.by_name:
        raise BenchError(f"Only the order and shapes of {path} fit the model, no names. {choose}")
    if others := _unmatched_groups(groups, chosen, sets):
        raise BenchError(
            f"{path} also holds weights under {_some(others)}, which do not fit the model. "
            f"{_keys(sets)} {choose}"
        )


def _usable(found: list[WeightSet], module: nn.Module) -> list[WeightSet]:
    """The sets that have every trained parameter or, failing that, the nearest in each group."""
    own = module.state_dict(keep_vars=True)
    trained = set(map(id, trained_parameters(module).values()))
    whole = [
        one
        for one in found
        if trained <= {id(own[name]) for name in one.names}
        and all(_fits(value, own[name]) for name, value in one.state.items())
    ]
    most = max((len(one.names) for one in found), default=0)
    nearest: dict[int, WeightSet] = {}
    for one in found:
        if len(one.names) == most:
            nearest.setdefault(id(one.group), one)
    return whole or list(nearest.values())


def _fits(saved: Any, own: Any) -> bool:
    """Whether the value can be loaded into the tensor. A buffer may be resized by loading."""
    is_sized = isinstance(own, nn.Parameter) and not nn.parameter.is_lazy(own)
    return not is_sized or getattr(saved, "shape", None) == own.shape


def _is_named(one: WeightSet, key: Key, sets: list[WeightSet]) -> bool:
    """Whether the key names this set, whole or in part: `ema` means `state_dict.ema.module`."""
    if any(other.key == key for other in sets):
        return one.key == key
    return bool(key) and _holds(one.key, key)


def _holds(whole: Key, part: Key) -> bool:
    return any(whole[start : start + len(part)] == part for start in range(len(whole) + 1))


def _complete_state(one: WeightSet, sets: list[WeightSet], module: nn.Module) -> dict[str, Any]:
    """The set's state, plus the buffers and frozen weights that an EMA leaves to the full sets."""
    own, state = module.state_dict(keep_vars=True), one.state
    trained = set(map(id, trained_parameters(module).values()))
    tied = {id(own[name]): value for name, value in state.items() if torch.is_tensor(own[name])}
    fuller = [other.state for other in sets if len(other.names) > len(one.names)]
    for name in own.keys() - state.keys():
        others = [other[name] for other in fuller if name in other]
        if id(own[name]) in tied:
            state[name] = tied[id(own[name])]
        elif others and id(own[name]) not in trained and all(_same(others[0], v) for v in others):
            state[name] = others[0]
    return state


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        names = [n for n in first | second if not str(n).endswith("num_batches_tracked")]
        return all(_same(first.get(name), second.get(name)) for name in names)
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return _same(dict(enumerate(first)), dict(enumerate(second)))
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        return first is second or torch.equal(first, second)
    return type(first) is type(second) and first == second


def _unmatched_tensors(chosen: WeightSet, sets: list[WeightSet], key: Key) -> dict[str, Tensor]:
    """The unmatched tensors, stored with the chosen ones, that may belong to the same model."""
    group = chosen.group
    placed = {name for one in sets if one.group is group for name in one.names.values()}
    left = {name: tensor for name, tensor in group.tensors.items() if name not in placed}
    # A key tells the model from other networks, such as a teacher, but not from its normalisation.
    outside = {name for name in left if not _holds(group.key + key_of(name), key)}
    networks = {name.split(".")[0] for name in outside if name.endswith(".weight")}
    return {
        chosen.unmatched.get(name, name): tensor
        for name, tensor in left.items()
        if not (name in outside and name.split(".")[0] in networks)
        if not (
            _is_bookkeeping(name, tensor) or _FOR_TRAINING.match(chosen.unmatched.get(name, ""))
        )
    }


def _is_bookkeeping(name: str, tensor: Tensor) -> bool:
    if _FOR_TRAINING.match(name):
        return True
    is_count = _COUNT.search(name) and not tensor.is_floating_point()  # a quantiser's step is not
    return tensor.numel() == 1 and bool(is_count or _OF_AVERAGING.search(name))


def _unmatched_groups(groups: list[Group], chosen: WeightSet, sets: list[WeightSet]) -> list[str]:
    """The keys of unmatched groups that may be an EMA in another layout, or part of the model."""
    home, keys = chosen.group.key, []
    for group in groups:
        weights = [t for name, t in group.tensors.items() if not _is_bookkeeping(name, t)]
        if any(one.group is group for one in sets) or not any(map(_may_be_weights, weights)):
            continue
        is_sibling = group.key[:-1] == home[:-1] and len(group.tensors) == len(group.values)
        is_sibling &= "0" not in group.values  # a list, such as each epoch's figures
        is_unclear = bool(home and group.key) and is_sibling and home[-1] not in _USUAL_KEYS
        key = _text(group.key)
        if is_unclear or (_AVERAGED.search(key) and not _OF_FIGURES.search(key)):
            keys.append(key)
    return keys


def _may_be_weights(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.numel() > 1


def _fill(module: nn.Module, state: dict[str, Any], foreign: dict[str, Tensor], path: Path) -> None:
    """Loads the weights. Unmatched tensors are offered too, since the model may know old names."""
    own = module.state_dict()
    offered: Any = OrderedDict(foreign | state)
    if state.keys() == own.keys():
        offered._metadata = getattr(own, "_metadata", None)  # the versions of its layers
    try:
        missing, unexpected = module.load_state_dict(offered, strict=False)
    except (RuntimeError, KeyError, ValueError) as error:
        raise BenchError(_MISFIT.format(path, f" ({describe(error)})")) from error
    unexpected = [*unexpected, *(foreign.keys() & own.keys())]
    faults = [
        f"{fault} {_some(names)}"
        for fault, names in (("it lacks", missing), ("the model has no", unexpected))
        if names
    ]
    if faults:
        raise BenchError(_MISFIT.format(path, f": {'; '.join(faults)}"))


def _text(key: Key) -> str:
    return ".".join(key) or "."


def _keys(sets: list[WeightSet]) -> str:
    return f"Its keys: {', '.join(repr(_text(one.key)) for one in sets)}."


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more
