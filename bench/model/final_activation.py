"""Finds the logits behind a final softmax, log-softmax or sigmoid, however it is written."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..search.claim import is_shipped, is_traced

Squash = Literal["softmax", "log-softmax", "sigmoid"]

_WHOLE = {"softmax", "log_softmax", "sigmoid", "expit"}
# With these, one is written by hand: exp(z - max) / sum, z - logsumexp(z), or 1 / (1 + exp(-z)).
_FIRST_STEPS = {"exp", "logsumexp", "max", "amax"}
_LATER_STEPS = {"sum", "log", "sub", "add", "div", "truediv", "mul"}
_INVERTING = {"reciprocal", "rdiv", "rtruediv"}
_ACROSS_LABELS = {"softmax", "log_softmax", "sum", "logsumexp"}
_SHAPES = {"view", "reshape", "flatten", "squeeze", "unsqueeze", "expand", "expand_as", "getitem"}
_COPIES = {"contiguous", "clone", "detach", "alias", "select", "unsafe_view"}
_CASTS = {"to", "float", "double", "type_as", "to_copy"}
_STEPS = _FIRST_STEPS | _LATER_STEPS | _INVERTING | _SHAPES | _COPIES | _CASTS
_FOLLOWED = _WHOLE | _STEPS | {"neg"}
_IN_PLACE = {"itruediv": "div", "idiv": "div", "isub": "sub"}
_REMEMBERED = 12
"""How many tensors are tracked, so that a network of many sigmoids does not keep them all."""
_SATURATION_LEAD = 1e-3


class FinalActivationTracker(TorchFunctionMode):
    """Tracks which tensors derive from one set of logits by the steps of an activation alone.

    An ensemble's mean has several sources, so it has none here. `activation_of` then checks that
    the steps add up to a squash.
    """

    def __init__(self) -> None:
        super().__init__()
        self._sources: deque[tuple[Tensor, int, Tensor]] = deque(maxlen=_REMEMBERED)
        self._shifted: Tensor | None = None
        """The latest z - max(z), which has the same softmax as z."""
        self._negated: tuple[Tensor, Tensor] | None = None
        """The latest -z, and z."""
        self._normalised: Tensor | None = None
        """The latest logits that were reduced across labels, which a sigmoid never does."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, source = _name_of(func), None
        if name in _WHOLE or name in _STEPS:
            given = [one for one in (*args, *(kwargs or {}).values()) if isinstance(one, Tensor)]
            source = self._source_for(name, given[:1] if name in _CASTS else given)
        result = func(*args, **(kwargs or {}))
        if name == "neg" and args:
            self._negated = result, args[0]
        if name in _ACROSS_LABELS and source is not None:
            self._normalised = source
        made = result[0] if isinstance(result, tuple) and result else result
        if source is not None and isinstance(made, Tensor) and made is not source:
            self._sources.append((made, _version(made), source))
            if name == "sub" and args[0] is source:
                self._shifted = made
        return result

    def _source_for(self, step: str, given: list[Tensor]) -> Tensor | None:
        if step.endswith("softmax") and given[0] is self._shifted:
            return self.logits_of(given[0])
        if step in _WHOLE:
            return given[0]
        known = [source for source in map(self.logits_of, given) if source is not None]
        if not known:
            return given[0] if step in _FIRST_STEPS and len(given) == 1 else None
        source = known[0]
        if not all(one is source or self.logits_of(one) is source for one in given):
            return None
        if step in _INVERTING and self._negated and source is self._negated[0]:
            return self._negated[1]
        return source

    def logits_of(self, scores: Tensor) -> Tensor | None:
        """The logits that `scores` derive from. None if unknown, or since modified in place."""
        for made, version, source in self._sources:
            if made is scores and version == _version(scores):
                return source
        return None

    def activation_of(self, scores: Tensor) -> Squash | None:
        """The activation that turned the logits into `scores` [B, outputs], if any."""
        source = self.logits_of(scores)
        if source is None or source.numel() != scores.numel():
            return None
        logits = source.reshape(scores.shape).float()
        # Once saturated, a softmax and sigmoids may give the same values.
        if source is not self._normalised and scores.allclose(logits.sigmoid(), atol=1e-6):
            return "sigmoid"
        if scores.allclose(logits.softmax(1), atol=1e-6):
            return "softmax"
        return "log-softmax" if scores.exp().allclose(logits.softmax(1), atol=1e-6) else None


def is_step(function: Callable[..., Any]) -> bool:
    """Whether the function may be a softmax or a sigmoid, or a step of one."""
    return _name_of(function) in _FOLLOWED


def _name_of(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "").partition(".")[0].strip("_").removeprefix("special_")
    return _IN_PLACE.get(name, name)


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def as_highest_sigmoid(logits: Tensor, main: Sequence[int]) -> Tensor:
    """Logits whose highest among `main` is the argmax of their float32 sigmoids.

    Saturated sigmoids tie, and the first of them then wins.
    """
    if is_traced() and not is_shipped():
        # Up to 6, sigmoids tie only for logits within 5e-5 of each other. The detour over 128
        # makes a certifier's bound on float32's rounding ask for a larger lead than that.
        return logits.clamp(-80, 6) + 128 - 128
    with torch._C.DisableTorchFunction():  # these steps are not the model's, and need no stand-in
        own = logits.detach()[:, main]
        winner = own.sigmoid().argmax(1, keepdim=True)
        behind = own.amax(1, keepdim=True) - own.gather(1, winner)
        lead = _SATURATION_LEAD * own.abs().amax(1, keepdim=True)
        lift = torch.where(behind > 0, behind + lead, 0)
    return logits.scatter_add(1, torch.tensor(main, device=logits.device)[winner], lift)
