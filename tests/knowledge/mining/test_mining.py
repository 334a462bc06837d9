"""The mined file is read back, and checked against all label vectors or against unseen rows."""

from itertools import permutations, product

import numpy as np
import pytest
import torch
from scipy.stats import fisher_exact

from bench import BenchError, Knowledge
from bench.knowledge.mining import miner
from bench.knowledge.mining.rule_file import mine_rule_file
from bench.knowledge.mining.thresholds import Thresholds

NAMES = "abcdefg"
VECTORS = np.array(list(product((0, 1), repeat=len(NAMES))))


def mined(y, names=None, main=(), exclusive=False, **thresholds):
    names = list(names or (f"y{at}" for at in range(y.shape[1])))
    text = mine_rule_file(y, names, "rows", Thresholds(**thresholds), main, exclusive).text
    return Knowledge.from_text(text, names)


def broken(knowledge, y):
    """[rows, rules]"""
    logits = torch.tensor(np.where(y == 1, 50.0, -50.0))
    return knowledge.rule_losses_from_logits(logits).numpy() > 0.5


def world(seed, rows=600):
    """Rows drawn from a few random label vectors."""
    random = np.random.default_rng(seed)
    kinds = random.random((random.integers(3, 9), len(NAMES))) < random.uniform(0.2, 0.6)
    return kinds[random.integers(len(kinds), size=rows)].astype(np.int8), random


def spoilt(y, random, noise=0.0, unknown=0.0):
    y = y ^ (random.random(y.shape) < noise)
    return np.where(random.random(y.shape) < unknown, -1, y).astype(np.int8)


def one_of(random, rows, classes):
    return np.eye(classes, dtype=np.int8)[random.integers(classes, size=rows)]


@pytest.mark.parametrize("single_pairs", [2000, 0])
def test_exact_rules_are_sound_complete_for_pairs_and_irredundant(single_pairs, monkeypatch):
    monkeypatch.setattr(miner, "_MAX_SINGLE_PAIRS", single_pairs)
    for seed in range(25):
        y, _ = world(seed)
        knowledge = mined(y, NAMES, tolerance=0)
        assert not broken(knowledge, y).any(), seed

        faults = broken(knowledge, VECTORS)
        allowed = VECTORS[~faults.any(1)]
        for (a, b), value in product(permutations(range(len(NAMES)), 2), (0, 1)):
            table = np.bincount(2 * y[:, a] + y[:, b], minlength=4).reshape(2, 2)
            if table[1, value] == 0 and fisher_exact(table).pvalue < 1e-7:
                assert not ((allowed[:, a] == 1) & (allowed[:, b] == value)).any(), seed
        assert faults[faults.sum(1) == 1].any(0).all(), seed  # each alone forbids some vector


def test_under_noise_and_unknown_labels_every_label_stays_possible():
    for seed in range(25):
        y, random = world(seed, rows=2000)
        knowledge = mined(spoilt(y, random, noise=0.02, unknown=0.4), NAMES, tolerance=0.3)
        faults = broken(knowledge, VECTORS)
        assert VECTORS[~faults.any(1)].any(0).all(), seed
        assert faults[faults.sum(1) == 1].any(0).all(), seed


def test_of_rules_that_together_forbid_a_label_the_weakest_goes():
    def pair(both, first, second, neither):
        return np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [both, first, second, neither], 0)

    y = np.full((4, 400, 4), -1)  # each row shows only two labels
    y[0][:, [0, 1]], y[1][:, [0, 2]] = pair(100, 0, 100, 200), pair(30, 0, 100, 270)
    y[2][:, [1, 3]], y[3][:, [2, 3]] = pair(100, 0, 100, 200), pair(0, 150, 150, 100)
    assert mined(y.reshape(-1, 4), "abcd").rules == ("a -> b", "b -> d", "c -> not d")


@pytest.mark.parametrize("unknown", [0, 0.5])
@pytest.mark.parametrize("rows", [50, 3000])
def test_independent_labels_give_no_rule_though_rare_ones_never_meet(rows, unknown):
    random = np.random.default_rng(0)
    y = (random.random((rows, 60)) < np.geomspace(0.003, 0.995, 60)).astype(np.int8)
    assert (y.T.astype(int) @ y == 0).sum() > 100
    with pytest.raises(BenchError, match="No rule was found"):
        mined(spoilt(y, random, unknown=unknown), tolerance=0.05)


def test_unknown_labels_do_not_make_a_group_of_labels_that_leave_rows_empty():
    random = np.random.default_rng(0)
    y = spoilt(one_of(random, 4000, 50), random, unknown=0.3)
    assert not (y[:, :40] == 0).all(1).any()  # no row is seen to have none of the 40
    assert mined(y).rules[0].count(",") == 49
    with pytest.raises(BenchError, match="No rule was found"):
        mined(y[:, :40])


TREE = ("pet", "car", "cat", "dog", "van", "cab", "taxi")
TREE_ROWS = np.array([[1, 0, 1, 0, 0, 0, 0], [1, 0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 1, 0, 0]])
TREE_ROWS = np.vstack([TREE_ROWS, [0, 1, 0, 0, 0, 1, 1]]).astype(np.int8)


@pytest.mark.parametrize(("noise", "unknown"), [(0, 0), (0, 0.5), (0.005, 0), (0.005, 0.3)])
def test_a_hierarchy_reads_as_one(noise, unknown):
    y = spoilt(TREE_ROWS.repeat(1000, 0), np.random.default_rng(0), noise, unknown)
    assert mined(y, TREE, tolerance=0.05).rules == (
        "exactly_one(cat, dog, van, cab)",
        "pet <-> cat or dog",
        "car <-> van or cab",
        "cab <-> taxi",
    )


def test_children_may_overlap_or_exclude_each_other_within_their_parent():
    random = np.random.default_rng(0)
    overlapping = random.random((2000, 3)) < 0.2
    exclusive = one_of(random, 2000, 3) * (random.random((2000, 1)) < 0.3)
    y = np.column_stack([overlapping.any(1), overlapping, exclusive.any(1), exclusive])
    assert set(mined(y, "pabcqdef").rules) == {
        "p <-> a or b or c",
        "q <-> d or e or f",
        "q -> exactly_one(d, e, f)",
    }


def test_several_groups_are_told_apart_from_each_other_and_from_free_labels():
    random = np.random.default_rng(0)
    groups = [one_of(random, 3000, size) for size in (2, 30, 40)]
    y, order = np.hstack([*groups, random.random((3000, 30)) < 0.02]), random.permutation(102)
    found = mined(y[:, order], [f"y{at}" for at in order]).rules
    members = {frozenset(rule[len("exactly_one(") : -1].split(", ")) for rule in found}
    assert members == {frozenset(f"y{at}" for at in range(*r)) for r in ((2,), (2, 32), (32, 72))}


def test_the_thresholds_hold_to_the_row():
    y = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [98, 2, 100, 800], 0)
    assert mined(y, "ab", support=98, tolerance=0.02).rules == ("a -> b",)
    assert "a -> b  # support 98, exceptions 2\n" in (
        mine_rule_file(y, "ab", "rows", Thresholds(tolerance=0.02)).text
    )
    for too_strict in ({"support": 99, "tolerance": 0.02}, {"tolerance": 0.019}):
        with pytest.raises(BenchError, match="No rule was found"):
            mined(y, "ab", **too_strict)


def test_a_child_below_the_support_is_allowed_but_implies_nothing():
    y = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 1], [0, 0, 0, 0]], [50, 50, 2, 200], 0)
    rules = mined(y, "pabc").rules
    assert rules == ("p -> exactly_one(a, b, c)", "a or b -> p")


def test_a_rare_child_is_not_taken_for_noise_in_its_parent():
    y = np.repeat([[1, 1, 0], [1, 0, 1], [0, 0, 0]], [1000, 20, 1000], 0)
    assert set(mined(y, "pab", tolerance=0.05).rules) == {"p <-> a or b", "p -> exactly_one(a, b)"}


def test_children_seen_once_leave_the_parent_open_for_others():
    children = np.eye(6, dtype=np.int8)[[0, 1] * 30 + [2, 3, 4, 5]]
    y = np.vstack([np.column_stack([[1] * 64, children]), np.zeros((200, 7), np.int8)])
    assert not broken(mined(y), np.eye(7)[:1]).any()


def test_the_main_classes_weigh_ten_and_one_that_was_never_seen_stays_possible():
    y = np.column_stack([TREE_ROWS[:, :6], [0] * 4]).repeat(100, 0)
    knowledge = mined(y, (*TREE[:6], "fox"), main=(2, 3, 4, 5, 6), exclusive=True)
    assert knowledge.loss([[0] * 7, [0] * 6 + [1]]).tolist() == [10, 0]
    assert "pet <-> cat or dog" in knowledge.rules


ODD_NAMES = [
    *("and", "OR", "Not", "forall", "x", "exactly_one", "10", "1:", "a # b", "a -> b", "y(3)", "y"),
    *('5" nail', '""', "it's", "“both” ‘kinds’ \"of' quote", "two\nlines", "c  ++", " pad ", ""),
    *("Cat", "cat", "a b", "a_b", "e\u0301", "soft\xadhyphen", "猫", "fof(a,", "end.", "\\", "∀x"),
]


def test_any_names_are_read_back_as_the_same_labels():
    random = np.random.default_rng(0)
    classes = one_of(random, 2000, 16)
    y = np.hstack([classes, classes[:, :-1] | classes[:, 1:]])
    for shift in (0, 16):  # on either side of a rule
        names = ODD_NAMES[shift:] + ODD_NAMES[:shift]
        vectors = random.random((20, len(names)))
        assert torch.allclose(mined(y, names).loss(vectors), mined(y).loss(vectors))


def test_labels_that_no_rule_can_tell_apart_are_refused():
    with pytest.raises(BenchError, match="distinct names"):
        mined(one_of(np.random.default_rng(0), 200, 2), ["a\tb", "a\nb"])


def test_rules_from_imclef07a_entail_its_hierarchy_and_hold_on_its_test_rows(real_data):
    data = np.load(real_data("multilabel") / "imclef07a.npz")
    names = data["labels"].tolist()
    knowledge = mined(data["y_train"], names, main=data["main"].tolist(), exclusive=True)
    children = [name for name in names if "_" in name]
    assert len(children) == 88
    for child in children:
        without_parent = {names.index(child): 1, names.index(child.rpartition("_")[0]): 0}
        assert knowledge.nearest_consistent([0] * len(names), without_parent) is None, child
    assert broken(knowledge, data["y"]).any(1).mean() <= 0.01


def test_rules_from_yeast_hold_on_its_test_rows(real_data):
    data = np.load(real_data("multilabel") / "yeast.npz")
    assert broken(mined(data["y_train"]), data["y"]).any(1).mean() <= 0.01
