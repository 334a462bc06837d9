"""Fills a model from a checkpoint, without running any code that the file names."""

import pickle
import re
import warnings
from collections.abc import Collection, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..cache.store import load_tensors
from ..errors import BenchError, describe

_NESTS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and torch.compile put into the names
_BESIDE_THE_WEIGHTS = (
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
    *(f"pathlib{home}.{kind}Path" for home in ("", "._local") for kind in ("Posix", "Windows")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace", "types.SimpleNamespace"),
    *("datetime.datetime", "datetime.timedelta", "torch.torch_version.TorchVersion"),
)
# Any other tensor that the model lacks may be part of what was trained, such as a normalisation.
_FOR_TRAINING = re.compile(
    r"(\w*(criteri(on|a)|loss(es)?|metrics?|acc(uracy)?)(_\w+)?\..+|(class|pos)_weights?)$"
)
_RESAVE = "Save it again with torch.save(model.state_dict(), FILE), or as .safetensors."


class _Skipped:
    """Takes the place of what people save beside the weights, so that not even its code runs."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def load_weights(module: nn.Module, path: Path | str) -> None:
    """The checkpoint must match `module`, but for a prefix and the tensors of a loss or metric."""
    path = Path(path)
    saved = {_plain(name): value for name, value in _read(path).items()}
    own = {_plain(name): name for name in module.state_dict()}
    shared = [prefix for prefix in _prefixes(own) if len(_under(prefix, own)) == len(own)]
    theirs, ours = max(
        product(_prefixes(saved), shared),
        key=lambda pair: sum(pair[1] + name in own for name in _under(pair[0], saved)),
    )
    outside = [name for name in saved if not name.startswith(theirs)]
    saved = {ours + name: value for name, value in _under(theirs, saved).items()}
    advice = "Give the checkpoint that was saved from this architecture."
    try:
        renamed = {own.get(name, name): value for name, value in saved.items()}
        missing, unexpected = module.load_state_dict(renamed, strict=False)
    except RuntimeError as error:
        raise BenchError(f"{path} does not fit the model ({describe(error)}). {advice}") from error
    foreign = [name for name in (*unexpected, *outside) if not _FOR_TRAINING.match(name)]
    faults = [
        f"{fault} {', '.join(names[:3])}{f' and {len(names) - 3} more' * (len(names) > 3)}"
        for fault, names in (("it lacks", missing), ("the model has no", foreign))
        if names
    ]
    if faults:
        raise BenchError(f"{path} does not fit the model: {'; '.join(faults)}. {advice}")


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _prefixes(names: Collection[str]) -> list[str]:
    """Shortest first."""
    found = {name[: dot.end()] for name in names for dot in re.finditer(r"\.", name)}
    return ["", *sorted(found, key=lambda prefix: (len(prefix), prefix))]


def _under(prefix: str, named: dict[str, Any]) -> dict[str, Any]:
    return {name[len(prefix) :]: value for name, value in named.items() if name.startswith(prefix)}


def _read(path: Path) -> Mapping[str, Tensor]:
    if not path.is_file():
        raise BenchError(f"There is no checkpoint {path}. Check the path.")
    if path.suffix.lower() == ".safetensors":
        return load_tensors(path)
    saved = _unpickled(path)
    while isinstance(saved, Mapping):
        nests = [key for key in _NESTS if isinstance(saved.get(key), Mapping)]
        nests = nests[:1] or [key for key, value in saved.items() if _is_state_dict(value)]
        if len(nests) > 1:
            raise BenchError(
                f"{path} holds several state dicts: {', '.join(map(str, nests[:5]))}. "
                "Save the one to test by itself."
            )
        if not nests:
            tensors = {str(key): value for key, value in saved.items() if isinstance(value, Tensor)}
            if tensors:
                return tensors
            break
        saved = saved[nests[0]]
    raise BenchError(f"{path} holds no state_dict. {_RESAVE}")


def _is_state_dict(value: Any) -> bool:
    is_full = isinstance(value, Mapping) and len(value) > 0
    return is_full and all(isinstance(tensor, Tensor) for tensor in value.values())


def _unpickled(path: Path) -> Any:
    skipped: list[Any] = [(_Skipped, name) for name in _BESIDE_THE_WEIGHTS]
    try:
        with torch.serialization.safe_globals(skipped), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        held = f": it holds a {named[1]}" if named else ", or is damaged"
        raise BenchError(
            f"{path} is not a checkpoint of tensors alone{held}. "
            f"A pickled model or other object could run code, so it is not loaded. {_RESAVE}"
        ) from error
    except Exception as error:
        if "TorchScript archive" in str(error):
            raise BenchError(f"{path} is a whole TorchScript model. Give it as --model.") from error
        raise BenchError(f"{path} cannot be read ({describe(error)}). {_RESAVE}") from error
