"""From a matrix of labels to a short list of rules."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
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
"""The tables of all pairs take about 3 GB at this size."""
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
    groups = _groups(columns, pairs, thresholds, stated)

    @cache
    def doubt(rule: MinedRule) -> tuple[bool, float]:
        """The chance that the next row breaks it, by Laplace's rule of succession."""
        support, exceptions = rule.count(columns)
        return rule not in stated, (exceptions + 1) / (support + exceptions + 2)

    def is_pair(rule: MinedRule) -> bool:
        return rule.form in (Form.IMPLICATION, Form.EXCLUSION)

    pruner = Pruner(len(columns))
    groups = pruner.consistent(groups, doubt)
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
    columns: np.ndarray, pairs: Pairs, thresholds: Thresholds, stated: list[MinedRule]
) -> list[MinedRule]:
    """With the `stated` group. Of rules that follow from each other, the earlier is dropped."""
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
    nested = sorted(finder.under_parents(), key=lambda group: pairs.size[group.left[0]])
    finest = stated[0] if stated else finder.finest()
    unions, partitions = _unions(first[list(finest.right)].tolist() if finest else [], nested)
    top = list(finder.at_top(unions.union(*(group.right for group in nested))))
    rules = [*top[::-1], *partitions, *(_definition(one, finder) for one in nested), *equivalences]
    return [rule for rule in rules if rule != finest] + ([finest] if finest else [])


def _unions(finest: list[int], nested: list[MinedRule]) -> tuple[set[int], list[MinedRule]]:
    """The labels that are unions of the `finest`, and the `nested` partitions that say more.

    What excludes what among such unions needs no other group. Small parents must come first.
    """
    leaves, partitions = {label: {label} for label in finest}, []
    for group in nested:
        follows = False
        if all(child in leaves for child in group.right):
            below = [leaf for child in group.right for leaf in leaves[child]]
            leaves[group.left[0]] = set(below)
            follows = len(set(below)) == len(below)
        if group.form is Form.EXACTLY_ONE and not follows:
            partitions.append(group)
    return set(leaves), partitions


def _definition(group: MinedRule, finder: GroupFinder) -> MinedRule:
    """The parent as the union of its children, if they all have the support to imply it."""
    definition = replace(group, form=Form.DEFINITION)
    support, exceptions = definition.count(finder.columns)
    holds = exceptions <= finder.thresholds.tolerance * (support + exceptions)
    if holds and finder.pairs.supported[list(group.right), group.left[0]].all():
        return definition
    return replace(group, form=Form.COVER)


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
