"""Models, plugins and samples as bytes, for a worker in another process or on another machine."""

import copyreg
import io
import sys
import warnings
from typing import Any

import cloudpickle
import torch

from ...errors import explained
from ...plugin.user_files import MODULE_PREFIX


def pack(value: Any) -> bytes:
    """The bytes hold the code of users' files too, since a worker does not have those."""
    for name, module in list(sys.modules.items()):
        if name.startswith(MODULE_PREFIX):
            cloudpickle.register_pickle_by_value(module)
    copyreg.pickle(torch.jit.RecursiveScriptModule, _saved_script)
    failure = "The models or plugins cannot be sent to a worker"
    with explained(failure, "Run without --workers and --scheduler."):
        return bytes(cloudpickle.dumps(value))


def _saved_script(module: Any) -> tuple[Any, tuple[io.BytesIO]]:
    """TorchScript refuses to be pickled, and has a format of its own."""
    return _frozen_script, (io.BytesIO(module.save_to_buffer()),)


def _frozen_script(saved: io.BytesIO) -> Any:
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated the format
        module = torch.jit.load(saved)
    for weights in module.parameters():
        weights.requires_grad_(False)
    return module
