"""Finds and reads a checkpoint, without running any code that the file names."""

import os
import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import torch

from ..cache.store import load_tensors
from ..errors import BenchError, describe
from .keras_files import refuse_keras

_METADATA_TYPES = (
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
    *(f"pathlib{home}.{kind}Path" for home in ("", "._local") for kind in ("Posix", "Windows")),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace", "types.SimpleNamespace"),
    *("datetime.datetime", "datetime.timedelta", "torch.torch_version.TorchVersion"),
)
RESAVE = "Save it again with torch.save(model.state_dict(), FILE), or as .safetensors."


class _Skipped:
    """Replaces any other object that was pickled with the weights, so that its code never runs."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def file_and_key(source: Path | str) -> tuple[Path, str]:
    """The parts of `FILE[:KEY]`. A drive or a name may have a colon too, so a file must exist."""
    text = str(source)
    colons = [place for place, letter in enumerate(text) if letter == ":"]
    for end in (len(text), *reversed(colons)):
        if os.path.isfile(text[:end]):  # noqa: PTH113  (Path.is_file raises on a long text)
            return Path(text[:end]), text[end + 1 :]
    refuse_keras(source)
    raise BenchError(f"There is no checkpoint {source}. Check the path.")


def read_checkpoint(path: Path) -> Any:
    refuse_keras(path)
    if path.suffix.lower() == ".safetensors":
        return load_tensors(path)
    skipped: list[Any] = [(_Skipped, name) for name in _METADATA_TYPES]
    try:
        with torch.serialization.safe_globals(skipped), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        held = f": it holds a {named[1]}" if named else ", or is damaged"
        raise BenchError(
            f"{path} is not a checkpoint of tensors alone{held}. "
            f"A pickled model or other object could run code, so it is not loaded. {RESAVE}"
        ) from error
    except Exception as error:
        if "TorchScript archive" in str(error):
            raise BenchError(f"{path} is a whole TorchScript model. Give it as --model.") from error
        raise BenchError(f"{path} cannot be read ({describe(error)}). {RESAVE}") from error
