"""Reads the fitted thresholds out of a defence, for the report."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

from torch import Tensor, nn

from ..evidence.manifest import Threshold
from ..plugin.rejector import Rejector


def thresholds_of(
    parts: Sequence[nn.Module], names: Sequence[str], classifier: nn.Module
) -> list[Threshold]:
    """Those of each part of a stack, in its order. `names` are the parts' own."""
    seen, found = set(classifier.modules()), []
    for part, name in zip(parts, names, strict=True):
        own = [module for module in part.modules() if module not in seen]
        seen |= set(own)  # a later part may hold the earlier ones
        stated: list[Any] = [module.rejects_if for module in own if hasattr(module, "rejects_if")]
        for rule, value in stated or _by_its_name(part):
            found.append(Threshold(defense=name, rule=rule, value=float(value)))
    return found


def _by_its_name(part: nn.Module) -> Iterator[tuple[str, float]]:
    """The `threshold` of a margin that does not say what it is compared with."""
    if isinstance(part, Rejector):
        value = getattr(part.margin, "threshold", None)
        if isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1):
            yield f"{type(part.margin).__name__} is above 0, with its threshold at", float(value)
