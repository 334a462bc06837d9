"""Any network behind one interface: inputs in [0, 1] to float32 logits."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import BenchError, suggest
from .logits import Form, logits_of, scores_in

_PROBABILITIES = (
    "probabilities",
    "The model returns probabilities, not logits. They were turned back into logits; "
    "remove its last softmax or sigmoid.",
)


class Classifier(nn.Module):
    """Gives float32 logits [B, labels] from `network`, and exposes its layers by name.

    `warnings` holds (code, sentence) pairs about what had to be mended.
    """

    def __init__(
        self,
        network: nn.Module,
        form: Form = "logits",
        *,
        one_logit: bool = False,
        writes_to_input: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.form = form
        self.one_logit = one_logit
        self.writes_to_input = writes_to_input
        self.warnings: tuple[tuple[str, str], ...] = () if form == "logits" else (_PROBABILITIES,)

    def forward(self, x: Tensor) -> Tensor:
        logits = logits_of(self.network, x.clone() if self.writes_to_input else x, self.form)
        return torch.cat([-logits, logits], 1) if self.one_logit else logits

    def layer_names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.network.named_modules() if name)

    def with_layer(self, x: Tensor, name: str | None = None) -> tuple[Tensor, Tensor]:
        """The scores, and the flattened output [B, d] of the layer `name`, from one pass.

        Without a name the features are the input of the last Linear layer that runs.
        """
        seen: list[Tensor] = []

        def keep(_layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            # An in-place activation may be about to overwrite the output.
            seen[:] = inputs[:1] if name is None else [scores_in(output).clone()]

        hooks = [layer.register_forward_hook(keep) for layer in self._layers(name)]
        try:
            scores = self(x)
        finally:
            for hook in hooks:
                hook.remove()
        if not seen or len(seen[0]) != len(x):
            which = "No Linear layer gives" if name is None else f"The layer '{name}' does not give"
            raise BenchError(
                f"{which} features for each input when the model runs. "
                f"Name a layer that does. {suggest('', self.layer_names())}"
            )
        return scores, seen[0].reshape(len(x), -1).float()

    def _layers(self, name: str | None) -> list[nn.Module]:
        if isinstance(self.network, torch.jit.ScriptModule):
            raise BenchError("A TorchScript model hides its layers. Pass the plain module.")
        if name is None:
            return [layer for layer in self.network.modules() if isinstance(layer, nn.Linear)]
        if name not in self.layer_names():
            raise BenchError(
                f"The model has no layer '{name}'. {suggest(name, self.layer_names())}"
            )
        return [self.network.get_submodule(name)]
