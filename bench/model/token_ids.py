"""Refuses a model that looks its inputs up in a table of embeddings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ..data.dataset import Dataset
from ..data.tabular.domain import TableDomain
from ..data.unsupported import TEXT
from ..errors import BenchError
from .trial_calls import Caller

_SAMPLES = 8


def refuse_token_ids(network: nn.Module, dataset: Dataset, device: torch.device) -> None:
    """A change under 1 reaches no other token, so such a model would look robust.

    Tables of features and images may be embedded: their domain says which values are near.
    """
    domain, x = dataset.domain, dataset.test[:_SAMPLES].inputs()
    is_sequence = x[0].squeeze().ndim <= 1
    is_8_bit = domain.bounds == ((0, 255),) and domain.levels == 256
    if (
        isinstance(domain, TableDomain)
        or is_8_bit
        or not is_sequence
        or x.frac().any()
        or x.max() <= 1
    ):
        return
    if not any(getattr(one, "ndim", 0) == 2 for one in network.state_dict().values()):
        return  # it has no such table, and a query may cost money
    caller = Caller(network, device, batch_size=None)
    with _Lookups(x) as lookups, suppress(BenchError):  # the next call meets it again
        caller.returned(x)
    if lookups.found:
        raise BenchError(
            "The model looks its inputs up in a table of embeddings, as it would token ids. "
            f"{TEXT} If they are the categories of a table, describe them in a features file."
        )


class _Lookups(TorchDispatchMode):
    """Sees the operators of TorchScript and exported programs too."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        self.found, self._first = False, x[0].flatten()

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if str(func).startswith(("aten.embedding", "aten._embedding_bag", "aten.index.")):
            table, indices = args[0], args[1] if isinstance(args[1], Tensor) else args[1][0]
            # A table with one number for each value is a curve, as for gamma correction.
            is_table = table.ndim == 2 and table.shape[1] > 1 and indices is not None
            self.found |= is_table and self._holds_the_input(indices)
        return func(*args, **(kwargs or {}))

    def _holds_the_input(self, indices: Tensor) -> bool:
        """With the batch first or, as for a recurrent layer, second. Tokens may be added to it."""
        rows = [indices.flatten(), *([indices[:, 0]] if indices.ndim == 2 else [])]
        length = len(self._first)
        windows = (row[: 2 * length].unfold(0, length, 1) for row in rows if len(row) >= length)
        return any(bool((some.cpu() == self._first).all(1).any()) for some in windows)
