"""Macro-F1's interval, against populations whose F1 is known. As a script, prints its coverage."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from bench.evidence.f1 import macro_f1


def classes(count, accuracy, skew=0.0):
    """Every pair of a true and a predicted class, with its share. With skew, rare ones do worse."""
    shares = 1 / np.arange(1, count + 1) ** skew
    right = accuracy * np.linspace(1, 0.5 if skew else 1, count)
    confusion = np.outer(1 - right, np.ones(count)) / (count - 1)
    np.fill_diagonal(confusion, right)
    true, said = np.divmod(np.arange(count**2), count)
    one_hot = np.eye(count, dtype=bool)
    return (shares[:, None] * confusion).ravel() / shares.sum(), one_hot[true], one_hot[said]


def attributes(count, prevalence, error, together):
    """Labels that do not exclude each other. `together`, they are all the same one."""
    draws = np.random.default_rng(1).random((2, 5000, 1 if together else count))
    true = draws[0] < prevalence
    said = true ^ (draws[1] < error * np.where(true, 1, prevalence))
    return np.full(5000, 1 / 5000), *(np.broadcast_to(part, (5000, count)) for part in (true, said))


REGIMES = {
    "2 classes, 20 samples": (classes(2, 0.8), 20),
    "10 classes, 500 samples": (classes(10, 0.8), 500),
    "10 skewed classes, 500 samples": (classes(10, 0.5, skew=1.2), 500),
    "10 classes, nearly all right, 50 samples": (classes(10, 0.98), 50),
    "100 classes, 200 samples": (classes(100, 0.6), 200),
    "100 skewed classes, 200 samples": (classes(100, 0.9, skew=1.2), 200),
    "100 classes, 1,000 samples": (classes(100, 0.5), 1000),
    "30 rare labels, 100 samples": (attributes(30, 0.03, 0.2, together=False), 100),
    "30 labels that fail together, 100 samples": (attributes(30, 0.4, 0.02, together=True), 100),
}


def simulated(regime, runs):
    """The share of intervals that hold the truth, their mean width, and F1's deviation."""
    (shares, true, said), samples = REGIMES[regime]
    truth = 100 * f1_score(true, said, average="macro", sample_weight=shares)
    draws = np.random.default_rng(0).choice(len(shares), (runs, samples), p=shares)
    f1, low, high = np.array([macro_f1(said[at], true[at].astype(np.int8)) for at in draws]).T
    assert ((low <= f1) & (f1 <= high)).all()
    return np.mean((low <= truth) & (truth <= high)), np.mean(high - low), np.std(f1)


@pytest.mark.parametrize("regime", REGIMES)
def test_the_interval_covers_the_populations_f1(regime):
    assert simulated(regime, 300)[0] >= 0.925  # two standard errors of 300 runs below 0.95


def test_with_many_samples_of_each_class_it_is_hardly_wider_than_it_must_be():
    _, width, deviation = simulated("10 classes, 500 samples", 300)
    assert width < 1.2 * 3.92 * deviation


def test_a_label_without_samples_widens_the_interval_unless_it_is_never_known():
    said, truth = np.zeros((400, 2), bool), np.zeros((400, 2), np.int8)
    said[:180, 0], truth[:200, 0] = True, 1
    alone = macro_f1(said[:, :1], truth[:, :1])
    assert macro_f1(said, truth) == pytest.approx([alone[0], alone[1] / 2, 50 + alone[2] / 2])
    truth[:, 1] = -1
    assert macro_f1(said, truth) == pytest.approx(alone)
    assert np.isnan(macro_f1(said[:, 1:], truth[:, 1:])).all()


def test_mistakes_that_cancel_out_still_give_an_interval():
    f1, low, high = macro_f1(np.eye(2, dtype=bool), np.ones((2, 2), np.int8))
    assert 0 < low < f1 < high <= 100


if __name__ == "__main__":
    for name in REGIMES:
        coverage, width, _ = simulated(name, 10_000)
        print(f"{name}: {100 * coverage:.1f}% covered, {width:.0f} points wide")
