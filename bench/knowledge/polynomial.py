"""A small loss expanded into monomials, so that it takes only a few tensor operations."""

from collections.abc import Sequence
from itertools import chain, product
from math import prod

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from .circuit import LARGEST_LOGIT
from .tnorm import FirstFailure, Gate, Input, Product

_MOST_MONOMIALS = 512
"""Beyond this the gates are faster, and some rules have exponentially many."""
_NEARLY_ZERO = 1e-11
"""Added to p and to 1 − p, so that both have a logarithm. Too small to affect float32 gradients."""
_NEGLIGIBLE = -60.0
"""An exponential of less is slow to compute, and adds nothing to a sum."""

_Monomial = tuple[Input, ...]


class Polynomial:
    """A weighted sum of products of p and 1 − p, for float32 on the CPU."""

    def __init__(self, monomials: Sequence[tuple[float, _Monomial]], labels: int) -> None:
        powers = torch.zeros(2 * labels, len(monomials), dtype=torch.float32)
        for column, (_, factors) in enumerate(monomials):
            for factor in factors:
                powers[factor.label + (0 if factor.on else labels), column] += 1
        powers, same = powers.unique(dim=1, return_inverse=True)
        weights = torch.tensor([weight for weight, _ in monomials], dtype=torch.float64)
        log_weights = same.bincount(weights).log()
        self._single, self._double = (log_weights.float(), powers), (log_weights, powers.double())

    @classmethod
    def of(cls, terms: Sequence[tuple[float, Product]], labels: int) -> "Polynomial | None":
        """None if the weighted terms make too many monomials."""
        counts: dict[Gate, int] = {}
        try:
            if not 0 < sum(_count(term, counts) for _, term in terms) <= _MOST_MONOMIALS:
                return None
            monomials = [(w, one) for w, term in terms if w > 0 for one in _multiplied_out(term)]
        except RecursionError:
            return None
        return cls(monomials, labels) if monomials else None

    def log_value(self, logits: Tensor) -> Tensor:
        z, (log_weights, powers) = logits.clamp(-LARGEST_LOGIT, LARGEST_LOGIT), self._single
        logs = torch.addmm(log_weights, logsigmoid(torch.cat([z, -z], 1)), powers)
        top = logs.detach().amax(1, keepdim=True)
        logs.sub_(top).detach().clamp_min_(_NEGLIGIBLE)  # unseen by autograd, which would mask it
        return (logs.exp_().sum(1, keepdim=True).log() + top)[:, 0]

    def slope(self, probabilities: Tensor) -> Tensor:
        """[B, labels]: the gradient. In float64, since its own gradient is a small difference."""
        p, (log_weights, powers) = probabilities.double(), self._double
        both = torch.cat([p, 1 - p], 1).clamp_min(0) + _NEARLY_ZERO
        monomials = torch.addmm(log_weights, both.log(), powers).exp_()
        on, off = (monomials @ powers.T / both).chunk(2, 1)
        return (on - off).float()


def _sum_of_products(gate: Product | FirstFailure) -> list[tuple[Gate, ...]]:
    if isinstance(gate, Product):
        return [gate.factors]
    return [(fail, *gate.holds[:at]) for at, fail in enumerate(gate.fails)]


def _count(gate: Gate, known: dict[Gate, int]) -> int:
    if isinstance(gate, Input):
        return 1
    if gate not in known:
        products = (prod(_count(one, known) for one in part) for part in _sum_of_products(gate))
        known[gate] = min(sum(products), _MOST_MONOMIALS + 1)
    return known[gate]


def _multiplied_out(gate: Gate) -> list[_Monomial]:
    if isinstance(gate, Input):
        return [(gate,)]
    return [
        tuple(chain(*choice))
        for part in _sum_of_products(gate)
        for choice in product(*map(_multiplied_out, part))
    ]
