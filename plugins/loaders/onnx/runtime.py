"""An ONNX model as onnxruntime runs it."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import bench

from ..model_files import in_batches
from .graphs import Graph
from .input_shape import GraphInput
from .labels import Label, as_texts
from .quantisation import DYNAMIC


class Runtime(nn.Module):
    """Gives some of a graph's values, by the keys of `outputs`. Real ones are float32."""

    def __init__(
        self, graph: Graph, inlet: GraphInput, outputs: dict[str, str], label: Label | None = None
    ) -> None:
        """A `label` is given under the key "label", as the position of its class."""
        super().__init__()
        self.inlet, self.label = inlet, label
        self.outputs = outputs | {"label": label.value} if label else outputs
        self.content = graph.serialised(self.outputs.values())
        needed = graph.needed(self.outputs.values())
        self._quantises_dynamically = any(node.op_type in DYNAMIC for node in needed)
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

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        given = self.inlet.shaped(x.detach()).cpu()
        if not self.inlet.dtype.startswith("float"):
            given = given.round()
            if self.inlet.dtype != "bool":  # a probe beyond the bounds must not wrap around
                limits = np.iinfo(self.inlet.dtype)
                given = given.clamp(float(limits.min), float(limits.max))
        run = partial(in_batches, self._run, size=self.inlet.batch)
        # The scale comes from the whole batch, and an evasion must not rest on its neighbours.
        made = in_batches(run, given, 1) if self._quantises_dynamically else run(given)
        return {key: values.to(x.device) for key, values in made.items()}

    def _run(self, x: Tensor) -> dict[str, Tensor]:
        names = list(dict.fromkeys(self.outputs.values()))
        given = {self.inlet.name: np.ascontiguousarray(x.numpy(), self.inlet.dtype)}
        arrays = dict(zip(names, self.session().run(names, given), strict=True))
        if self.label:
            arrays[self.label.value] = _positions(arrays[self.label.value], self.label)
        made = {key: torch.from_numpy(arrays[name]) for key, name in self.outputs.items()}
        return {key: one.float() if one.is_floating_point() else one for key, one in made.items()}


def _positions(said: np.ndarray, label: Label) -> np.ndarray:
    if not label.classes and said.dtype.kind in "biuf":
        return said.astype(np.int64)
    known = {name: position for position, name in enumerate(label.classes)}
    try:
        positions = [known[text] if known else int(text) for text in as_texts(said)]
    except (KeyError, ValueError) as error:
        raise strange_label(label, next(t for t in as_texts(said) if t not in known)) from error
    return np.array(positions, np.int64).reshape(said.shape)


def strange_label(label: Label, said: object) -> bench.BenchError:
    return bench.BenchError(
        f"The model's output '{label.name}' gives '{said}', which belongs to none of its scores. "
        "Export it with a score for each class and, if it rejects inputs, an output 'margin' that "
        "is above 0 where it does."
    )
