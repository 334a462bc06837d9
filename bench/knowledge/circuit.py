"""Evaluates the gates of all rules together, in a few tensor operations per level of nesting."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, logsigmoid

from .tnorm import FirstFailure, Gate, Input, Product

# Finite stand-ins for log 0 and for infinite logits: −inf would make gradients NaN.
_LOG_ZERO = -1e30
LARGEST_LOGIT = 1e15

# The rows of the table of values: these two, every p, every 1 − p, then the gates.
_ZERO, _ONE, _FIRST_LABEL = 0, 1, 2


class _Arithmetic(NamedTuple):
    """Plain numbers or their logarithms. Arguments are [inputs, gates, B]."""

    product: Callable[[Tensor], Tensor]
    first_failure: Callable[[Tensor, Tensor], Tensor]


# At an exact 0, the gradients of prod and cumprod take a slow path and make a GPU wait.
def _plain_product(factors: Tensor) -> Tensor:
    return reduce(torch.mul, factors.unbind())


def _plain_first_failure(fails: Tensor, before: Tensor) -> Tensor:
    *earlier, total = fails.unbind()
    for fail, holds in zip(reversed(earlier), reversed(before.unbind()), strict=False):
        total = torch.addcmul(fail, holds, total)
    return total


def _least_first_failure(fails: Tensor, _before: Tensor) -> Tensor:
    """1 − ∏(1 − failsᵢ), which rises with every input, so that lower bounds give a lower bound."""
    return reduce(lambda total, fail: torch.addcmul(total, 1 - total, fail), fails.unbind())


def _log_product(factors: Tensor) -> Tensor:
    return factors.sum(0)


def _log_first_failure(fails: Tensor, before: Tensor) -> Tensor:
    return (fails + before.cumsum(0)).logsumexp(0)


_PLAIN = _Arithmetic(_plain_product, _plain_first_failure)
_LEAST = _Arithmetic(_plain_product, _least_first_failure)
_LOG = _Arithmetic(_log_product, _log_first_failure)


class _Stage(nn.Module):
    """Gates of one kind whose inputs are all known. `wires` holds those inputs' rows."""

    wires: Tensor

    def __init__(self, gates: Sequence[Gate], row: Callable[[Gate], int]) -> None:
        super().__init__()
        chains = [gate for gate in gates if isinstance(gate, FirstFailure)]
        if chains:
            fails = _padded([[*map(row, gate.fails)] for gate in chains], _ZERO)
            before = _padded([[_ONE, *map(row, gate.holds[:-1])] for gate in chains], _ONE)
            wires = torch.stack([fails, before])
        else:
            wires = _padded([[*map(row, _inputs(gate))] for gate in gates], _ONE)
        self.register_buffer("wires", wires, persistent=False)

    def forward(self, values: Tensor, arithmetic: _Arithmetic) -> Tensor:
        # Unlike index_select, embedding has a deterministic gradient on a GPU.
        inputs = embedding(self.wires.to(values.device), values)
        if self.wires.ndim == 3:
            return arithmetic.first_failure(*inputs.unbind())
        return arithmetic.product(inputs)


class Circuit(nn.Module):
    """From [B, labels] to the value of each of `terms`, [B, terms]."""

    def __init__(self, terms: Sequence[Product], labels: int) -> None:
        super().__init__()
        rows: dict[Gate, int] = {
            Input(label, on): _FIRST_LABEL + label + (0 if on else labels)
            for on in (True, False)
            for label in range(labels)
        }
        self.stages = nn.ModuleList()
        for gates in _levels(terms):
            self.stages.append(_Stage(gates, rows.__getitem__))
            rows.update({gate: _FIRST_LABEL + len(rows) + i for i, gate in enumerate(gates)})
        self.last = _Stage(terms, rows.__getitem__)

    def values(self, probabilities: Tensor) -> Tensor:
        p = probabilities.T
        zero = p.new_zeros(1, p.shape[1])
        return self._run(torch.cat([zero, zero + 1, p, 1 - p]), _PLAIN)

    def log_values(self, logits: Tensor) -> Tensor:
        z = logits.T.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
        one = z.new_zeros(1, z.shape[1])
        return self._run(torch.cat([one + _LOG_ZERO, one, logsigmoid(torch.cat([z, -z]))]), _LOG)

    def least_values(self, low: Tensor, high: Tensor) -> Tensor:
        """Lower bounds for logits between `low` and `high`, by interval arithmetic."""
        zero = low.new_zeros(1, len(low))
        return self._run(torch.cat([zero, zero + 1, low.T.sigmoid(), (-high.T).sigmoid()]), _LEAST)

    def _run(self, values: Tensor, arithmetic: _Arithmetic) -> Tensor:
        for stage in self.stages:
            values = torch.cat([values, stage(values, arithmetic)])
        return self.last(values, arithmetic).T


def _inputs(gate: Gate) -> tuple[Gate, ...]:
    if isinstance(gate, FirstFailure):
        return gate.fails + gate.holds[:-1]
    return gate.factors if isinstance(gate, Product) else ()


def _levels(terms: Sequence[Product]) -> list[list[Gate]]:
    """The gates that feed `terms`, in groups of one kind that need only earlier groups."""
    depths: dict[Gate, int] = {}
    pending = [factor for term in terms for factor in term.factors]
    while pending:
        gate = pending[-1]
        if unknown := [part for part in _inputs(gate) if part not in depths]:
            pending += unknown
        else:
            depths[pending.pop()] = 1 + max((depths[part] for part in _inputs(gate)), default=0)
    groups: dict[tuple[int, bool], list[Gate]] = defaultdict(list)
    for gate, depth in depths.items():
        if not isinstance(gate, Input):
            groups[depth, isinstance(gate, Product)].append(gate)
    return [groups[key] for key in sorted(groups)]


def _padded(rows: list[list[int]], filler: int) -> Tensor:
    """[inputs, gates]."""
    width = max([1, *map(len, rows)])
    padded = [row + [filler] * (width - len(row)) for row in rows]
    return torch.tensor(padded, dtype=torch.long).reshape(len(rows), width).T.contiguous()
