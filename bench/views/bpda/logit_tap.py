"""The logits before a tail that flattens or distorts them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .operations import Watcher

_LEAST_AGREEMENT = 0.6


class LogitTap(Watcher):
    """Collects each linear layer's output that has `width` scores for each of `rows` inputs."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self._rows, self._width = rows, width
        self.found: list[Tensor] = []

    def call(self, name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if name == "linear" and result.is_floating_point():
            logits = result
            if logits.shape[-1:] == (1,) and self._width == 2:
                logits = torch.cat([-logits, logits], -1)
            copies, rest = divmod(logits.numel(), self._rows * self._width)
            if logits.shape[-1:] == (self._width,) and copies and not rest:
                self.found.append(self._mean_of_copies(logits.float().reshape(-1, self._width)))
        return result

    def mean(self, places: Sequence[int], classes: bool) -> Tensor | None:
        """The mean of those outputs. `classes` averages log-probabilities, so all must agree."""
        chosen = [self.found[place] for place in places if place < len(self.found)]
        chosen = [logits.log_softmax(1) for logits in chosen] if classes else chosen
        return torch.stack(chosen).mean(0) if chosen else None

    def agreeing(self, scores: Tensor, exclusive: bool) -> tuple[int, ...]:
        """The places of the outputs that mostly predict what the scores do."""

        def agreement(logits: Tensor) -> Tensor:
            if exclusive:
                return (logits.argmax(1) == scores.argmax(1)).float().mean()
            return ((logits > 0) == (scores > 0)).all(1).float().mean()

        return tuple(at for at, z in enumerate(self.found) if agreement(z) >= _LEAST_AGREEMENT)

    def _mean_of_copies(self, logits: Tensor) -> Tensor:
        """Noisy copies come batch by batch or input by input. One input's copies are alike."""
        if len(logits) == self._rows:
            return logits.clone()  # the tail may work in place
        layouts = (
            logits.view(-1, self._rows, self._width),
            logits.view(self._rows, -1, self._width).transpose(0, 1),
        )
        return min(layouts, key=lambda copies: float(copies.detach().var(0).sum())).mean(0)
