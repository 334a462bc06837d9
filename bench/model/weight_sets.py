"""The sets of weights that a checkpoint holds for one model, such as the last and their EMA."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from torch import Tensor, nn

Key = tuple[str, ...]
"""A place in a checkpoint: the keys that lead there, and the parts of a dotted name."""

_WRAPPERS = ("module", "_orig_mod")  # what DataParallel, AveragedModel and torch.compile put in
_DEEPEST = 12
"""Far more than any trainer nests."""


@dataclass(frozen=True)
class Group:
    """One dict or list of the checkpoint that has tensors directly in it."""

    key: Key
    values: dict[str, Any]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.values.items() if isinstance(value, Tensor)}


@dataclass(frozen=True, eq=False)
class WeightSet:
    key: Key
    group: Group
    names: dict[str, str]
    """The group's name for each of the model's tensors that it has."""
    unmatched: dict[str, str] = field(default_factory=dict)
    """The group's other names with the same prefix, and what the model would call each."""
    by_name: bool = True
    """Whether tensors match by name. Otherwise only by order and shape, as shadow weights do."""

    @property
    def state(self) -> dict[str, Any]:
        return {own: self.group.values[saved] for own, saved in self.names.items()}


def key_of(text: object) -> Key:
    """Normalises a key, dropping characters that a shell or a list of files would split at."""
    parts = (re.sub(r"[^\w+=-]+", "_", part) for part in re.split(r"[./\\]", str(text)))
    return tuple(part for part in parts if part)


def groups_in(saved: Any, key: Key = (), above: tuple[int, ...] = ()) -> Iterator[Group]:
    if id(saved) in above or len(above) > _DEEPEST:
        return
    above += (id(saved),)
    if isinstance(saved, list | tuple) and saved and not isinstance(saved[0], int | float | str):
        saved = dict(enumerate(saved))
    if not isinstance(saved, Mapping):
        return
    group = Group(key, {str(name): value for name, value in saved.items()})
    if group.tensors:
        yield group
    for name, value in group.values.items():
        # An optimiser's moments have the shapes of the weights.
        if not (name == "state" and "param_groups" in saved):
            yield from groups_in(value, key + key_of(name), above)


def trained_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    """The trainable parameters, or all of them if the whole model was frozen for inference."""
    parameters = dict(module.named_parameters())
    return {name: value for name, value in parameters.items() if value.requires_grad} or parameters


def sets_in(group: Group, module: nn.Module) -> list[WeightSet]:
    """The disjoint sets of weights for the model. Those that match most names come first."""
    own = module.state_dict()
    shared = _shared_prefix([_plain(name.split(".")) for name in own])
    by_ending = {_plain(name.split("."))[len(shared) :]: name for name in own}
    sets, left = [], list(group.values)
    while matches := _matches(left, by_ending):
        prefix = max(matches, key=lambda start: (len(matches[start]), len(start)))
        names, taken = matches[prefix], set(matches[prefix].values())
        left = [name for name in left if name not in taken]
        unmatched = {
            name: ".".join(shared + _plain(parts[len(prefix) :]))
            for name in left
            if tuple((parts := name.split("."))[: len(prefix)]) == prefix
        }
        if shared and prefix[-len(shared) :] == shared:
            prefix = prefix[: -len(shared)]
        sets.append(WeightSet(group.key + key_of(".".join(prefix)), group, names, unmatched))
    sets = [one for one in sets if any(isinstance(v, Tensor) for v in one.state.values())]
    if max((len(one.names) for one in sets), default=0) < len(own):
        in_order = _in_order(group, module)
        if in_order and all(len(one.names) < len(in_order.names) for one in sets):
            return [in_order, *sets]
    return sets


def _plain(parts: list[str]) -> Key:
    return tuple(part for part in parts if part not in _WRAPPERS)


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name)


def _shared_prefix(names: list[Key]) -> Key:
    columns = zip(*(name[:-1] for name in names), strict=False)
    return tuple(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))


def _matches(saved: list[str], by_ending: dict[Key, str]) -> dict[Key, dict[str, str]]:
    """For each prefix, the model's names that stand behind it."""
    matches: dict[Key, dict[str, str]] = defaultdict(dict)
    for name in saved:
        parts = name.split(".")
        for cut in range(len(parts)):
            if own := by_ending.get(_plain(parts[cut:])):
                matches[tuple(parts[:cut])].setdefault(own, name)
    return matches


def _in_order(group: Group, module: nn.Module) -> WeightSet | None:
    """torch_ema and diffusers keep a list, of all the parameters or of those that are trained.

    A dict in their order counts only if its names are theirs without the dots.
    """
    parameters = dict(module.named_parameters())
    if any(map(nn.parameter.is_lazy, parameters.values())):
        return None
    shapes = [tensor.shape for tensor in group.tensors.values()]
    for own in (module.state_dict(), parameters, trained_parameters(module)):
        if shapes == [getattr(value, "shape", None) for value in own.values()]:
            names = dict(zip(own, group.tensors, strict=True))
            if all(saved.isdigit() or _bare(saved) == _bare(name) for name, saved in names.items()):
                return WeightSet(group.key, group, names, by_name=False)
    return None
