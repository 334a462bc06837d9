"""A model's several outputs by name, and a module that gives only the chosen ones."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ..errors import BenchError
from ..threat.output import Output

ONLY = ""
"""The name of a tensor that is returned alone."""
_DEEPEST = 3


def named_outputs(returned: Any, depth: int = 0) -> dict[str, Tensor]:
    """Every tensor by its key, field or position. Nested ones have dotted names."""
    if isinstance(returned, Tensor):
        return {ONLY: returned}
    if depth == _DEEPEST:
        return {}
    return {
        f"{key}.{name}" if name else str(key): tensor
        for key, part in _parts(returned).items()
        for name, tensor in named_outputs(part, depth + 1).items()
    }


def _parts(returned: Any) -> Mapping[Any, Any]:
    if isinstance(returned, Mapping):
        return returned
    if isinstance(returned, tuple | list):
        return dict(zip(getattr(returned, "_fields", range(len(returned))), returned, strict=True))
    attributes = getattr(returned, "__dict__", {})
    return {"logits": returned.logits, **attributes} if hasattr(returned, "logits") else attributes


def output_named(typed: str, names: Sequence[str]) -> str | None:
    """The one that the user means: by name, or else by position."""
    if typed not in names and typed.isdecimal() and int(typed) < len(names):
        return names[int(typed)]
    return typed if typed in names else None


class ChosenOutputs(nn.Module):
    def __init__(self, network: nn.Module, scores: str, margin: str | None) -> None:
        super().__init__()
        self.network, self.scores, self.margin = network, scores, margin

    def forward(self, x: Tensor) -> Output:
        outputs = named_outputs(self.network(x))
        if lacking := {self.scores, self.margin} - {None, *outputs}:
            raise BenchError(f"The model must return its output '{lacking.pop()}' on every call.")
        margin = None if self.margin is None else outputs[self.margin].reshape(len(x)).float()
        return Output(outputs[self.scores], margin)


def inner_network(network: nn.Module) -> nn.Module:
    """The user's own module, whose layers have the names that the user knows."""
    return network.network if isinstance(network, ChosenOutputs) else network
