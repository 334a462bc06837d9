"""Runs a model whose signature is not settled yet, to learn what it takes and returns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..errors import BenchError
from ..runtime.memory import halving_until_it_fits, suppress_unless_out_of_memory
from ..runtime.seeding import seeded
from ..search.meter import meter_of
from .call_convention import (
    count_scores,
    first_batch,
    refuse_detections,
    refuse_maps,
    resized,
    returned_by,
)
from .copying import private_copy
from .logits import Form, form_of, scores_in
from .named_outputs import ONLY, ChosenOutputs, named_outputs

_FIRST_BATCH = 8
"""Few enough for any memory, and enough to tell the batch axis from the others."""


class Call(NamedTuple):
    """One call of a torch function. A shape is None where there is no tensor."""

    name: str
    given: torch.Size | None
    """The shape of its first argument."""
    made: torch.Size | None


class Calls(TorchFunctionMode):
    """Notes the torch functions that are called inside it, in order."""

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Call] = []

    def to(self, *names: str) -> list[Call]:
        return [call for call in self._calls if call.name in names]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "").partition(".")[0]
        given = args[0] if args else (kwargs or {}).get("input")
        self._calls.append(Call(name, _shape(given), _shape(result)))
        return result


def _shape(value: Any) -> torch.Size | None:
    # A nested tensor, as in a transformer's fast path, has no shape.
    return value.shape if isinstance(value, Tensor) and not value.is_nested else None


class Caller:
    """Makes trial calls to a copy of the module, so that the original stays unchanged."""

    def __init__(self, module: nn.Module, device: torch.device, batch_size: int | None) -> None:
        self.network = private_copy(module, device)
        self._device, self._asked = device, batch_size
        self._size: int | None = None

    def returned(self, x: Tensor) -> Any:
        """What the model returns for one batch that it accepts, made of the inputs `x`."""
        with self._calling():
            return returned_by(self.network, self._batch(x))

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """By name, those with a value or a vector for each input: [len(x), width], on the CPU."""
        with self._calling():
            size = len(self._batch(x))
            parts = [self._outputs(resized(part, size).to(self._device)) for part in x.split(size)]
        always = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: torch.cat([part[name] for part in parts])[: len(x)] for name in always}

    def form(self, x: Tensor, scores: str) -> Form:
        """Whether the output named `scores` holds logits or probabilities."""
        with self._calling():
            return form_of(ChosenOutputs(self.network, scores, None), self._batch(x))

    def _batch(self, x: Tensor) -> Tensor:
        """A batch of the first size that the model has accepted."""
        x = x[: self._size or _FIRST_BATCH].to(self._device)

        def tried(size: int) -> int:
            return len(first_batch(self._outputs, resized(x, size), self._asked)[0])

        if self._size is None:
            most = min(_FIRST_BATCH, self._asked or _FIRST_BATCH)
            self._size = halving_until_it_fits(tried, most)[0]
        return resized(x, self._size)

    def _outputs(self, x: Tensor) -> dict[str, Tensor]:
        returned = returned_by(self.network, x)
        refuse_detections(returned)
        outputs, named = {}, named_outputs(returned)
        for name, values in named.items():
            with suppress(BenchError):  # such as a map of features, or a loss
                width = count_scores(values.float(), x)
                outputs[name] = values.detach().reshape(len(x), width).cpu().clone()
        if not any(values.is_floating_point() for values in outputs.values()):
            if ONLY not in named:
                refuse_maps(named, x)
            count_scores(scores_in(returned), x)  # says what is wrong
        return outputs

    def takes(self, x: Tensor) -> bool:
        meter = meter_of(self.network)
        with (
            suppress_unless_out_of_memory(BenchError),
            meter.in_doubt() if meter else nullcontext(),
        ):
            self.outputs(x)
            return True
        return False

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with seeded(0, self._device), torch.no_grad():
            yield
