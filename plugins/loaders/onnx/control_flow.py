"""ONNX's If and Loop. Each graph in an attribute comes as a function that returns a tuple."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .values import as_tensor, ints

Body = Callable[..., tuple[Any, ...]]


def branch(condition: Any, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return then_branch() if condition else else_branch()


def loop(limit: Any, condition: Any, *carried: Any, body: Body) -> tuple[Any, ...]:
    """The last carried values, and then each further output of the body, stacked over the turns."""
    going, count, turns = np.array(True) if condition is None else condition, len(carried), []
    for turn in itertools.count() if limit is None else range(ints(limit)[0]):
        if not going:
            break
        going, *made = body(np.array(turn), going, *carried)
        carried = tuple(made[:count])
        turns.append(list(map(as_tensor, made[count:])))
    return *carried, *map(torch.stack, zip(*turns, strict=True))
