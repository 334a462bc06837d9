"""From a matrix of labels to a short list of rules."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from ...errors import BenchError
from .groups import GroupFinder
from .mined_rule import Form, MinedRule
from .pairs import Pairs, find_pairs
from .pruning import Pruner
from .thresholds import Thresholds
from .transitive import direct_pairs

MAX_LABELS = 5000
"""The tables of all pairs take 2 GB at this size."""
_MAX_SINGLE_PAIRS = 2000
"""With more pairs than this, the solver looks at each label's line of them as a whole."""


def mine(
    columns: np.ndarray, thresholds: Thresholds, classes: Sequence[int] = ()
) -> list[MinedRule]:
    """The rules in `columns` [labels, N] of 1, 0 and −1 for unknown.

    `classes` are labels that are said to exclude each other. Their group needs no test against
    chance, and is kept even if it follows from other rules.
    """
    if len(columns) > MAX_LABELS:
        raise BenchError(
            f"{len(columns):,} labels are more than the {MAX_LABELS:,} that can be mined. "
            "Mine a part of the labels at a time."
        )
    pairs = find_pairs(columns, thresholds)
    stated = _stated_group(columns, classes, thresholds)
    groups = _groups(columns, pairs, thresholds, look_for_finest=not stated)
    groups = [group for group in groups if group not in stated]

    has_unseen_class = bool(stated) and not pairs.size[list(classes)].all()

    @cache
    def doubt(rule: MinedRule) -> tuple[bool, bool, float]:
        """By Laplace's rule of succession. A group of all rows has no room for an unseen class."""
        support, exceptions = rule.count(columns)
        too_narrow = has_unseen_class and not rule.left
        return rule not in stated, too_narrow, (exceptions + 1) / (support + exceptions + 2)

    def is_pair(rule: MinedRule) -> bool:
        return rule.form in (Form.IMPLICATION, Form.EXCLUSION)

    pruner = Pruner(len(columns))
    groups = pruner.consistent([*groups, *stated], doubt)
    lines = direct_pairs(pairs, groups)
    if len(lines) > _MAX_SINGLE_PAIRS:
        lines = _merged(lines)
    rules = pruner.consistent([*lines[::-1], *groups], doubt) if lines else groups
    rules = pruner.irredundant([rule for rule in rules if rule not in stated], stated)
    return [*stated, *(r for r in rules if not is_pair(r)), *_merged(filter(is_pair, rules))]


def _stated_group(
    columns: np.ndarray, classes: Sequence[int], thresholds: Thresholds
) -> list[MinedRule]:
    if not classes:
        return []
    rule = MinedRule(Form.EXACTLY_ONE, (), tuple(sorted(classes)))
    support, exceptions = rule.count(columns)
    holds = exceptions <= thresholds.tolerance * (support + exceptions)
    return [rule] if holds and support >= thresholds.support else []


def _groups(
    columns: np.ndarray, pairs: Pairs, thresholds: Thresholds, look_for_finest: bool
) -> list[MinedRule]:
    """Where one rule follows from others, the earlier in this list is dropped."""
    # Of labels that imply each other, the first stands for all in the groups.
    first = np.arange(len(columns))
    for later, earlier in np.argwhere(np.tril(pairs.implies & pairs.implies.T)).tolist():
        if first[later] == later and first[earlier] == earlier:
            first[later] = earlier
    itself = first == np.arange(len(columns))
    equivalences = [
        MinedRule(Form.DEFINITION, (int(first[label]),), (label,))
        for label in np.flatnonzero(~itself).tolist()
    ]

    varying = np.flatnonzero(itself & (pairs.size > 0) & (pairs.size < 1))
    finder = GroupFinder(columns, pairs, varying, thresholds)
    nested = list(finder.under_parents())
    finest = finder.finest() if look_for_finest else None
    top = list(finder.at_top({label for group in nested for label in group.right}))
    partitions = [group for group in nested if group.form is Form.EXACTLY_ONE]
    rules = [*top[::-1], *partitions, *_definitions(nested, pairs), *equivalences]
    return [rule for rule in rules if rule != finest] + ([finest] if finest else [])


def _definitions(groups: Iterable[MinedRule], pairs: Pairs) -> Iterator[MinedRule]:
    """Each parent as the union of its children. A child that is too rare does not imply it."""
    for group in groups:
        supported = pairs.supported[list(group.right), group.left[0]].all()
        yield MinedRule(Form.DEFINITION if supported else Form.COVER, group.left, group.right)


def _merged(rules: Iterable[MinedRule]) -> list[MinedRule]:
    """Implications or exclusions with the same premise as one, then those with the same result."""
    results: dict[tuple[Form, int], list[int]] = defaultdict(list)
    for rule in rules:
        for label in rule.left:
            results[rule.form, label] += rule.right
    premises: dict[tuple[Form, tuple[int, ...]], list[int]] = defaultdict(list)
    for (form, label), right in results.items():
        premises[form, tuple(sorted(right))].append(label)
    return [MinedRule(form, tuple(sorted(left)), right) for (form, right), left in premises.items()]
