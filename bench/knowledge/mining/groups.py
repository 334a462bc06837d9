"""Finds groups of labels of which exactly one holds, and children that cover their parent."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .group_evidence import group_holds
from .mined_rule import Form, MinedRule
from .pairs import Pairs
from .thresholds import Thresholds

_TRIES = 2
"""A label that was in this many failed groups starts no other. It would end in the same one."""
_WORTH_A_TEST = 0.3
"""The largest estimate of E(1 − Σ members)², beyond the tolerance, at which rows are counted.
It is 0 for an exactly-one group, and about 1 for independent labels."""


@dataclass(frozen=True)
class GroupFinder:
    columns: np.ndarray
    """[labels, N] of 1, 0 and −1 for unknown."""
    pairs: Pairs
    labels: np.ndarray
    """The indices of the labels that may be in a group."""
    thresholds: Thresholds

    def finest(self) -> MinedRule | None:
        """`exactly_one` of the labels that no other implies, such as the leaves of a tree."""
        implied = self.pairs.implies[np.ix_(self.labels, self.labels)].any(0)
        return self.tested(Form.EXACTLY_ONE, (), self.labels[~implied], len(self.labels))

    def under_parents(self) -> Iterator[MinedRule]:
        """For each label, the groups of its children that partition it, or else one that covers."""
        for parent in self.labels.tolist():
            inside = (
                self.pairs.within[self.labels, parent] & ~self.pairs.implies[parent, self.labels]
            )
            below = self.labels[inside]
            children = below[~self.pairs.implies[np.ix_(below, below)].any(1)]
            if len(children) < 2:
                continue
            if partitions := list(self._partitions((parent,), below, children.tolist())):
                yield from partitions
                continue
            children = children[self.pairs.supported[children, parent]]
            if cover := self.tested(Form.COVER, (parent,), children, len(below)):
                yield cover

    def at_top(self, grouped: set[int]) -> Iterator[MinedRule]:
        """Groups that partition all rows, each with a label that is not yet `grouped`."""
        seeds = [label for label in self.labels.tolist() if label not in grouped]
        return self._partitions((), self.labels, seeds)

    def tested(
        self, form: Form, parent: tuple[int, ...], members: np.ndarray, choices: int
    ) -> MinedRule | None:
        """The rule, if it holds. Its `members` were chosen among that many `choices`."""
        if len(members) < 2:
            return None
        values = self.columns[members]
        if parent:
            values = values.compress(self.columns[parent[0]] == 1, axis=1)
        log_tries = math.log(len(self.columns) * math.comb(choices, len(members)))
        if not group_holds(values, form is Form.EXACTLY_ONE, log_tries, self.thresholds):
            return None
        return MinedRule(form, parent, tuple(sorted(members.tolist())))

    def _partitions(
        self, parent: tuple[int, ...], candidates: np.ndarray, seeds: Sequence[int]
    ) -> Iterator[MinedRule]:
        size = (self.pairs.given[parent[0]] if parent else self.pairs.size)[candidates]
        # [s, c]: P(s | c), the share of c that lies in s
        overlaps = self.pairs.given[np.ix_(candidates, candidates)].T.copy()
        np.fill_diagonal(overlaps, 0)
        tolerance, seen = self.thresholds.tolerance, set()
        tries: Counter[int] = Counter()
        for seed in sorted(np.searchsorted(candidates, seeds), key=lambda seed: -size[seed]):
            if tries[seed] >= _TRIES:
                continue
            members = _grow(seed, size, overlaps, tolerance)
            overlap = overlaps[np.ix_(members, members)].sum(0)
            misfit = 1 - size[members] @ (1 - overlap)
            rule = None
            if misfit <= _WORTH_A_TEST + tolerance and members.tobytes() not in seen:
                seen.add(members.tobytes())
                rule = self.tested(Form.EXACTLY_ONE, parent, candidates[members], len(candidates))
            tries.update(dict.fromkeys([seed, *members], _TRIES if rule else 1))
            if rule:
                yield rule


def _grow(seed: int, size: np.ndarray, overlaps: np.ndarray, tolerance: float) -> np.ndarray:
    """The members at a local minimum of E(1 − Σ members)², starting from `seed`.

    A label lowers that if less than half of it lies in the members, so it joins or leaves by that
    test. The first to join is the one that avoids the members most clearly.
    """
    member = np.zeros(len(size), bool)
    member[seed] = True
    overlap, covered = overlaps[seed].copy(), size[seed]
    for _ in range(4 * len(size)):  # with unknown labels the estimates disagree, so it may cycle
        label, sign = int(np.where(member, overlap, 0).argmax()), -1
        if not member[label] or overlap[label] <= 0.5:
            free = ~member & (overlap < 0.5)
            if not free.any():
                break
            disjoint = free & (overlap <= min(tolerance, covered / 2) + 1e-9)
            avoided = size * (covered - overlap)
            label = int(np.where(disjoint if disjoint.any() else free, avoided, -np.inf).argmax())
            sign = 1
        member[label] = sign > 0
        overlap += sign * overlaps[label]
        covered += sign * size[label]
    return np.flatnonzero(member)
