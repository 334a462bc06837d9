"""Relations between features, as clauses over linear inequalities."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .feature import Feature

_ROUNDING = 2.0**-22
"""What float32 may add to a sum of real values, relative to their sizes."""
_EXACT = 1e-12
_INSIDE = 2e-6
"""How far a search keeps from the edge of a strict inequality, relative to its terms."""


@dataclass(frozen=True)
class Inequality:
    """`weights · values + offset` is at most 0 or, if strict, below it."""

    weights: tuple[float, ...]
    offset: float
    strict: bool

    def negated(self) -> "Inequality":
        return Inequality(tuple(-w for w in self.weights), -self.offset, not self.strict)


Clause = tuple[Inequality, ...]
"""At least one of them holds."""


@dataclass(frozen=True)
class Relation:
    text: str
    clauses: tuple[Clause, ...]


@dataclass(frozen=True)
class Relations:
    """All of a table's relations. `values` is [..., features] in float64, on the CPU."""

    features: tuple[Feature, ...]
    stated: tuple[Relation, ...]

    @cached_property
    def inequalities(self) -> list[Inequality]:
        return list(dict.fromkeys(one for clause in self._clauses for one in clause))

    @cached_property
    def weights(self) -> Tensor:
        """[inequalities, features]"""
        return _doubles([one.weights for one in self.inequalities]).reshape(-1, len(self.features))

    @cached_property
    def clauses(self) -> Tensor:
        """[clauses, longest]: positions in `inequalities`. A short clause repeats its first."""
        place = {one: at for at, one in enumerate(self.inequalities)}
        longest = max(map(len, self._clauses), default=1)
        padded = [[*clause, *clause[:1] * (longest - len(clause))] for clause in self._clauses]
        return torch.tensor([[place[one] for one in c] for c in padded]).long().view(-1, longest)

    @cached_property
    def involved(self) -> Tensor:
        """[clauses, features]: which features each clause involves."""
        return (self.weights != 0)[self.clauses].any(1)

    @cached_property
    def limits(self) -> Tensor:
        """[inequalities]: what a search keeps `weights · values` at or below."""
        inside = _INSIDE * (self.weights.abs() @ self._sizes)
        return self._stepped(-self._offsets, -self._offsets - self._strict * inside)

    @cached_property
    def outer_limits(self) -> Tensor:
        """[inequalities]: above which `weights · values` surely fails. A proof goes by these."""
        highest = -self._offsets + 2 * self._sizes @ self._rounding
        return self._stepped(torch.where(self._strict, -self._offsets, highest), highest)

    def failing(self, values: Tensor) -> Tensor:
        """[..., inequalities]: which do not hold."""
        sums = values @ self.weights.T + self._offsets
        room = self.leeway(values)
        failing = torch.where(self._strict, sums >= -room, sums > room)
        return failing & ~self.undecided(values) if self._floors.isfinite().any() else failing

    def leeway(self, values: Tensor) -> Tensor:
        """[..., inequalities]: by how much a sum may pass its limit, for rounding."""
        return values.abs() @ self._rounding

    def undecided(self, values: Tensor) -> Tensor:
        """[..., inequalities]: which involve a missing value. Those count as holding."""
        return (values < self._floors).double() @ self.weights.abs().T > 0

    def broken(self, values: Tensor) -> Tensor:
        """[..., clauses]: which do not hold."""
        return self.failing(values)[..., self.clauses].all(-1)

    def penalty(self, values: Tensor) -> Tensor:
        """[...]: 0 where all hold. "And" adds, and "or" is the least (Simonetto et al.)."""
        excess = (values @ self.weights.T - self.limits).clamp_min(0) / self._steepness
        return ((excess + _EXACT) * self.failing(values))[..., self.clauses].amin(-1).sum(-1)

    def text_of(self, clause: int) -> str:
        return [relation.text for relation in self.stated for _ in relation.clauses][clause]

    def _stepped(self, limits: Tensor, otherwise: Tensor) -> Tensor:
        """The highest whole sums within `limits`, where every sum is whole."""
        whole = ~((self.weights != 0) & (self._real | (self.weights % 1 != 0))).any(1)
        stepped = torch.where(self._strict, limits.ceil() - 1, limits.floor())
        return torch.where(whole, stepped, otherwise)

    @cached_property
    def _sizes(self) -> Tensor:
        return _doubles([max(map(abs, feature.bounds)) for feature in self.features])

    @cached_property
    def _clauses(self) -> list[Clause]:
        return [clause for relation in self.stated for clause in relation.clauses]

    @cached_property
    def _offsets(self) -> Tensor:
        return _doubles([one.offset for one in self.inequalities])

    @cached_property
    def _floors(self) -> Tensor:
        return _doubles([feature.floor for feature in self.features])

    @cached_property
    def _strict(self) -> Tensor:
        return torch.tensor([one.strict for one in self.inequalities], dtype=torch.bool)

    @cached_property
    def _real(self) -> Tensor:
        return torch.tensor([feature.kind == "real" for feature in self.features])

    @cached_property
    def _rounding(self) -> Tensor:
        """[features, inequalities]. `a <= 5` and `a <= b` survive rounding, and so are exact."""
        terms = (self.weights != 0).sum(1)
        plain = (terms == 1) | ((terms == 2) & (self.weights.sum(1) == 0) & (self._offsets == 0))
        return (self.weights.abs() * (_ROUNDING * self._real * ~plain[:, None] + _EXACT)).T

    @cached_property
    def _steepness(self) -> Tensor:
        return (self.weights.abs() * _doubles([f.span for f in self.features])).amax(1)


def _doubles(numbers: list) -> Tensor:
    return torch.tensor(numbers, dtype=torch.float64)
