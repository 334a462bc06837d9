from bench_example.attack import PGD
from bench_example.defense import LOW_CONFIDENCE
from bench_example.norm import register_norms
from bench_example.search import RANDOM_WALK
from bench_example.task import BarsParams, load

import bench
from bench.testing import check_attack, check_defense, check_norm, check_search


def test_the_attack_keeps_the_contract() -> None:
    check_attack(PGD)


def test_the_search_keeps_the_contract() -> None:
    check_search(RANDOM_WALK)


def test_the_defence_keeps_the_contract() -> None:
    check_defense(LOW_CONFIDENCE)


def test_the_norm_keeps_the_contract() -> None:
    check_norm(*register_norms())


def test_the_true_labels_keep_the_rules() -> None:
    dataset = load(bench.TaskSetup(folder=None, image_size=None, params=BarsParams()))
    assert dataset.knowledge is not None
    assert dataset.knowledge.loss(dataset.test.y.float()).max() < 1e-6
