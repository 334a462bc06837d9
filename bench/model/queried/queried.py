"""A function behind its meter, as a torch module that gives scores."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from ...errors import BenchError, NotApplicable
from ...search.claim import is_traced
from ...search.meter import Meter
from .function import Function, as_batch
from .reading import Reading


class Queried(nn.Module):
    """Every copy of a system shares it, so that no query passes by the meter."""

    def __init__(self, function: Function, meter: Meter, reading: Reading) -> None:
        super().__init__()
        # Not as a layer: the log of answers has its own check that the function is unchanged.
        vars(self)["function"] = function
        self.meter, self.reading = meter, reading

    function: Function

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    def user_values(self) -> dict[str, Any]:
        return self.function.user_values if self.meter.limit is None else {}

    def forward(self, x: Tensor) -> Tensor | dict[str, Tensor]:
        if is_traced():
            raise NotApplicable("the model can only be called, so its operations are not known")
        # What the function does in torch, and the way out of torch, are not for stand-ins to see.
        with torch._C.DisableTorchFunction():
            arrays = self.reading(self.meter.ask(as_batch(x), self.reading))
            outputs = {
                name: torch.tensor(values, dtype=torch.float32, device=x.device)
                for name, values in arrays.items()
            }
            if self.function.gradient is not None and self.meter.limit is None:
                outputs = self._with_gradient(x, outputs)
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def _with_gradient(self, x: Tensor, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        if len(outputs) > 1 or self.reading.name is not None:
            raise BenchError("A function with a `gradient` must return one array of scores.")
        return {name: self.function.with_gradient(x, scores) for name, scores in outputs.items()}
