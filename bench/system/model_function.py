"""The user's own model: a function in a file."""

from pathlib import Path
from typing import Any

from torch import nn

from ..errors import BenchError, describe, suggest
from ..plugin.user_files import import_file
from ..runtime.seeding import seeded


def load_function(reference: str) -> Any:
    """What the function that `FILE.py:FUNCTION` names returns."""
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
    contract = "It must be a function that takes no arguments and returns the model."
    if isinstance(function, nn.Module):
        raise BenchError(f"{reference} is a model itself. {contract}")
    try:
        with seeded(0):
            network = function()
    except (Exception, SystemExit) as error:
        raise BenchError(f"{reference} failed ({describe(error)}). {contract}") from error
    if network is None:
        raise BenchError(f"{reference} returned NoneType. {contract}")
    return network
