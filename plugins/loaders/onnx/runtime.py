"""An ONNX model as onnxruntime runs it."""

import os
from typing import Any

import torch
from torch import Tensor, nn

from ..files import in_batches
from .inlet import Inlet

# Or onnxruntime reports its use to its maker. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class Runtime(nn.Module):
    def __init__(self, content: bytes, inlet: Inlet) -> None:
        super().__init__()
        self.content, self.inlet = content, inlet
        self._session: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_session": None}

    def session(self) -> Any:
        if self._session is None:
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            options.log_severity_level = 4  # errors are raised, so they need no log
            # Threads that spin between calls would take the cores from torch.
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            self._session = onnxruntime.InferenceSession(
                self.content, options, providers=["CPUExecutionProvider"]
            )
        return self._session

    def forward(self, x: Tensor) -> Tensor:
        given = self.inlet.shaped(x.detach()).to("cpu", getattr(torch, self.inlet.dtype))
        return in_batches(self._run, given.contiguous(), self.inlet.batch).to(x.device).float()

    def _run(self, x: Tensor) -> Tensor:
        (scores,) = self.session().run(None, {self.inlet.name: x.numpy()})
        return torch.from_numpy(scores)
