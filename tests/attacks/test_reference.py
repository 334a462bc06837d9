"""Our attacks beside the reference's, on a published robust model, with the same budget."""

import importlib.util
import json
from pathlib import Path

import pandas as pd
import pytest
from linear_toys import figure

import bench

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
SAMPLES, STEPS, TARGETS, QUERIES = 100, 100, 2, 1000
SEED_NOISE = 3
"""Points by which the reference's own accuracy moves between seeds on this many samples."""


# By attack, norm, ε and samples: what pyautoattack 0.2.0 leaves. To print it:
# PYTHONPATH=tests python tests/attacks/test_reference.py
REFERENCE = {
    ("apgd-ce", "linf", 0.31, SAMPLES): 69.0,
    ("apgd-t", "linf", 0.31, SAMPLES): 70.0,
    ("fab-t", "linf", 0.31, SAMPLES): 83.0,
    ("square", "linf", 0.31, SAMPLES): 70.0,
    ("apgd-t", "l2", 2.5, SAMPLES): 76.0,
    ("fab-t", "l2", 1.5, SAMPLES): 32.0,
    # On 100 samples these move by six and eight points between seeds.
    ("apgd-ce", "l2", 2.5, 5 * SAMPLES): 73.0,
    ("square", "l2", 2.5, 10 * SAMPLES): 11.3,
}


def published_models():
    spec = importlib.util.spec_from_file_location("published", ROOT / "benchmarks/published.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def published(real_data):
    real_data("mnist"), real_data("models")
    return published_models()


def reference_accuracy(published, attack, norm, eps, samples):
    reference = pytest.importorskip("pyautoattack")
    model, (x, y) = published.mnist_wong2020_fgsm(), published.mnist_test_images(samples)
    theirs = reference.AutoAttack(
        model, attacks=[attack], norm=norm.capitalize(), eps=eps, seed=0, version="custom"
    )
    theirs.apgd.n_restarts = theirs.apgd_targeted.n_restarts = theirs.fab.n_restarts = 1
    theirs.apgd_targeted.n_target_classes = theirs.fab.n_target_classes = TARGETS
    theirs.square.n_queries = QUERIES
    found, _ = theirs.run_standard_evaluation(x, y, batch_size=250)
    return 100 * float((model(found).argmax(1) == y).double().mean())


def test_the_recorded_figures_are_the_references(published):
    case = next(iter(REFERENCE))
    assert reference_accuracy(published, *case) == pytest.approx(REFERENCE[case], abs=SEED_NOISE)


@pytest.mark.parametrize(("attack", "norm", "eps", "samples"), REFERENCE)
def test_each_attack_is_no_weaker_than_the_reference(published, attack, norm, eps, samples):
    model, (x, y) = published.mnist_wong2020_fgsm(), published.mnist_test_images(samples)
    params = {"apgd-t": {"targets": TARGETS}, "fab-t": {"targets": TARGETS}}
    params["square"] = {"queries": QUERIES}
    ours = bench.evaluate(model, x, y, attack=attack, norm=norm, eps=eps, params=params)
    assert figure(ours, attack) <= REFERENCE[attack, norm, eps, samples] + SEED_NOISE


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.3), ("l2", 1.5)])
def test_the_scheduler_is_no_weaker_than_the_whole_reference_ensemble(published, norm, eps):
    path = ROOT / "results" / "reference" / f"mnist_wong2020_fgsm-{norm}-{eps}.json"
    broken = sum(index < 200 for index in json.loads(path.read_text())["not_robust"])
    model, (x, y) = published.mnist_wong2020_fgsm(), published.mnist_test_images(200)
    result = bench.evaluate(model, x, y, attack="worst-case", norm=norm, eps=eps)
    assert figure(result, column="correct") <= 200 - broken


@pytest.mark.parametrize("attack", ["worst-case", "minimal"])
def test_pixels_that_a_model_ignores_until_they_change_much_do_not_protect_it(published, attack):
    """The reference leaves over a quarter of the test images in L2."""
    model, (x, y) = published.mnist_wong2020_fgsm(), published.mnist_test_images(50)
    result = bench.evaluate(model, x, y, attack=attack, norm="l2", eps=1.5)
    assert result.summary.query("eps == 1.5 and threat == 'all'").accuracy.item() <= 14


SIGMA_ZERO = """
import bench
from bench_attacks.losses import wrongness
from bench_attacks.gradient.sigma_zero import sigma_zero

def run(problem):
    return sigma_zero(problem, wrongness(problem), 1000, until_evaded=False).x

@bench.hookimpl
def register_attacks():
    return [bench.Attack(name="sigma", run=run, norms=("l0",), minimal=True)]
"""


def test_sigma_zero_needs_no_more_pixels_than_adversarial_librarys(published, tmp_path):
    peers = pd.read_csv(ROOT / "results/distances/peers.csv").set_index(["model", "attack"])
    (tmp_path / "sigma.py").write_text(SIGMA_ZERO)
    model, (x, y) = published.mnist_wong2020_fgsm(), published.mnist_test_images(50)
    result = bench.evaluate(model, x, y, attack="sigma", norm="l0", plugin=tmp_path / "sigma.py")
    theirs = peers["median"].sort_index().loc["wong2020_fgsm", "σ-zero"].item()
    assert result.samples.evaded_at.notna().all()
    assert result.samples.evaded_at.median() <= theirs


if __name__ == "__main__":
    for case in REFERENCE:
        print(case, reference_accuracy(published_models(), *case))
