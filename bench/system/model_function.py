"""The user's own function: one that returns the model, or one that is the model."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from ..data.unsupported import SEVERAL_INPUTS
from ..errors import BenchError, describe, suggest
from ..model.queried.function import Function
from ..plugin.user_files import import_file
from ..runtime.seeding import seeded


def load_function(reference: str) -> Any:
    """The model that `FILE.py:FUNCTION` names: the function itself if it takes a batch."""
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise BenchError(f"'{reference}' names no function. Write FILE.py:FUNCTION.")
    # Seeded, so that every process builds the same model even where no checkpoint fills it.
    with seeded(0):
        module = import_file(Path(file).expanduser())
    function = getattr(module, name, None)
    if function is None:
        defined = [key for key, value in vars(module).items() if callable(value)]
        raise BenchError(f"{file} has no function '{name}'. {suggest(name, defined)}")
    if isinstance(function, Function):
        return function
    contract = (
        "It must be a function that takes no arguments and returns the model, or one that takes "
        "a numpy batch and returns its scores."
    )
    if isinstance(function, nn.Module):
        raise BenchError(f"{reference} is a model itself. {contract}")
    if callable(function) and not isinstance(function, type) and _takes_a_batch(function):
        return function
    try:
        with seeded(0):
            network = function()
    except (Exception, SystemExit) as error:
        raise BenchError(f"{reference} failed ({describe(error)}). {contract}") from error
    if network is None:
        raise BenchError(f"{reference} returned NoneType. {contract}")
    return network


def as_function(source: Callable[..., Any]) -> Function:
    name = getattr(source, "__name__", type(source).__name__)
    if isinstance(source, type) or (_takes(source, 0) and not _takes(source, 1)):
        raise BenchError(f"{name} makes a model. Call it, and give what it returns.")
    if not _takes(source, 1):
        raise BenchError(
            f"{name} needs several arguments, but a model takes the batch alone. Supply the "
            f"others with functools.partial. {SEVERAL_INPUTS}"
        )
    return Function(source)


def _takes_a_batch(function: Callable[..., Any]) -> bool:
    """An object such as a Keras model is called with any arguments, and has a `predict`."""
    return hasattr(function, "predict") or not _takes(function, 0)


def _takes(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with so many arguments. True if it does not say."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        return True
    return True
