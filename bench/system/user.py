"""The user's own model: a function in a file, and a checkpoint."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..cache.store import load_tensors
from ..errors import BenchError, describe, suggest
from ..plugin.files import import_file
from .seeding import seeded

_NESTS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile put into the names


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
        raise BenchError(f"{reference} returned None. {contract}")
    return network


def load_weights(module: nn.Module, path: Path | str) -> None:
    """Fills `module` from a safetensors or torch checkpoint that must match it exactly."""
    path = Path(path)
    own_name = {_plain(name): name for name in module.state_dict()}
    saved = {own_name.get(_plain(name), name): value for name, value in _read(path).items()}
    advice = "Give the checkpoint that was saved from this architecture."
    try:
        missing, unexpected = module.load_state_dict(saved, strict=False)
    except RuntimeError as error:
        raise BenchError(f"{path} does not fit the model ({describe(error)}). {advice}") from error
    faults = [
        f"{fault} {', '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}"
        for fault, names in (("it lacks", missing), ("the model has no", unexpected))
        if names
    ]
    if faults:
        raise BenchError(f"{path} does not fit the model: {'; '.join(faults)}. {advice}")


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _read(path: Path) -> Mapping[str, Tensor]:
    if not path.is_file():
        raise BenchError(f"There is no checkpoint {path}. Check the path.")
    if path.suffix.lower() == ".safetensors":
        return load_tensors(path)
    resave = "Save it again with torch.save(model.state_dict(), FILE), or as .safetensors."
    try:
        saved: Any = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise BenchError(
            f"{path} is not a checkpoint of tensors alone. A pickled model or other object could "
            f"run code, so it is not loaded. {resave}"
        ) from error
    except Exception as error:
        raise BenchError(f"{path} cannot be read ({describe(error)}). {resave}") from error
    while isinstance(saved, Mapping):
        nests = [key for key in _NESTS if isinstance(saved.get(key), Mapping)]
        if not nests:
            if all(isinstance(key, str) and isinstance(v, Tensor) for key, v in saved.items()):
                return saved
            break
        saved = saved[nests[0]]
    raise BenchError(f"{path} holds no state_dict, alone or under {', '.join(_NESTS)}. {resave}")
