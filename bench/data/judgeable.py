"""Refuses test samples whose labels do not say when a model is wrong."""

from torch import Tensor

from ..errors import BenchError
from .images.files import ImageFiles
from .labels import UNKNOWN, Labels
from .split import Split


def require_judgeable(test: Split, labels: Labels) -> None:
    main = labels.of_main(test.y)
    fault = "has no known main label, so it could never be wrong. Label it or remove it."
    _refuse_rows((main == UNKNOWN).all(1), fault, test)
    if labels.exclusive:
        fault = "does not have exactly one main label. Mend it, or give --multi-label."
        _refuse_rows((main == 1).sum(1) != 1, fault, test)


def _refuse_rows(bad: Tensor, fault: str, test: Split) -> None:
    if bad.any():
        row = int(test.index[bad][0])
        which = test.source.paths[row] if isinstance(test.source, ImageFiles) else f"Row {row} of y"
        raise BenchError(f"{which} {fault}")
