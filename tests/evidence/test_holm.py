"""Holm's correction, against a worked example and the closed test that it abbreviates."""

from itertools import combinations

import numpy as np
import pytest

import bench


def test_a_worked_example_keeps_its_order_and_skips_a_missing_test():
    corrected = bench.holm([0.01, 0.04, np.nan, 0.03, 0.005])
    assert corrected == pytest.approx([0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True)
    assert bench.holm([]) == []


def test_each_p_is_the_largest_of_bonferronis_over_the_subsets_that_hold_it():
    for p in np.random.default_rng(0).beta(0.4, 2, (30, 6)).round(2):
        subsets = [[*own] for size in range(1, 7) for own in combinations(range(6), size)]
        closed = [max(len(s) * p[s].min() for s in subsets if at in s) for at in range(6)]
        assert bench.holm(p) == pytest.approx(np.minimum(closed, 1))


def test_a_number_that_is_no_probability_is_refused():
    with pytest.raises(bench.BenchError, match="from 0 to 1"):
        bench.holm([0.2, 5])
