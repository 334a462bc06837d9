from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from linear_toys import Function, codes, figure, linear_problem
from PIL import Image
from plugin_command import bench_command

import bench
from bench.evidence.label_signs import fits_clearly_better, labelling_findings
from bench.evidence.records import row_bytes

QUICK = {"norm": "linf", "eps": 0.001, "attack": "apgd-ce", "budget": "quick"}
WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
NUMBERS = [str(number) for number in range(12)]


def findings(truth, predicted, names, exclusive=True):
    """Of classes [N], or of matrices [N, labels] if not `exclusive`."""
    if exclusive:
        truth, predicted = np.eye(len(names))[truth], np.eye(len(names))[predicted]
    records = pd.DataFrame(
        {
            "truth": row_bytes(truth.astype(np.int8)),
            "predicted": row_bytes(np.packbits(predicted.astype(bool), axis=1)),
            "wrongness": np.where((truth == predicted).all(1), -1, 1),
        }
    )
    manifest = SimpleNamespace(
        labels=names, main=list(range(len(names))), exclusive=exclusive, data_findings={}, format=2
    )
    return dict(labelling_findings(records, manifest))


def answers(classes, samples, accuracy, seed=0):
    """True classes, and those of a model that takes a class for its neighbour when it errs."""
    random = np.random.default_rng(seed)
    truth = random.integers(classes, size=samples)
    errors = (random.random(samples) > accuracy) * random.choice([-1, 1], samples)
    return truth, (truth + errors) % classes


@pytest.mark.parametrize(
    ("names", "outputs", "cause"),
    [
        (sorted(WORDS), WORDS, "in the order " + ", ".join(WORDS)),
        (WORDS, sorted(WORDS), "as torchvision sorts folders (eight, five"),
        (NUMBERS, sorted(NUMBERS), "as torchvision sorts folders (0, 1, 10, 11, 2"),
        (sorted(NUMBERS), NUMBERS, "the order of their numbers"),
        (NUMBERS, [*NUMBERS[1:], "0"], "numbered from 1"),
        (["cat", "dog"], ["dog", "cat"], "in the order dog, cat"),
        (WORDS, [*WORDS[:8], "nine", "eight"], "seven, nine, eight"),
        ([*WORDS, *"abcde"], [*WORDS, *"bacde"], "output 10 is b, output 11 is a"),
    ],
)
def test_the_order_that_explains_the_answers_is_named(names, outputs, cause):
    truth, said = answers(len(names), 200, 0.96)
    predicted = np.array([outputs.index(name) for name in names])[said]
    assert cause in findings(truth, predicted, names)["relabelled"]


def test_columns_in_another_order_are_found_too():
    truth = np.random.default_rng(0).integers(2, size=(60, 4))
    found = findings(truth, truth[:, [2, 0, 1, 3]], list("abcd"), exclusive=False)
    assert "100% would be right" in found["relabelled"] and "c, a, b, d" in found["relabelled"]


@pytest.mark.parametrize(("classes", "accuracy"), [(2, 0.85), (3, 0.75), (10, 0.7), (100, 0.5)])
@pytest.mark.parametrize("samples", [1, 5, 20, 200])
def test_a_sound_model_is_left_alone_on_any_number_of_samples(classes, accuracy, samples):
    names = [str(number) for number in range(classes)]
    for seed in range(10):
        assert findings(*answers(classes, samples, accuracy, seed), names) == {}


def test_guesses_are_near_chance_and_no_order_explains_them():
    truth, guesses = np.random.default_rng(0).integers(10, size=(2, 100))
    assert set(findings(truth, guesses, WORDS)) == {"near-chance"}
    mostly_one = np.where(np.arange(100) < 90, 1, 0)
    assert set(findings(mostly_one, np.zeros(100, int), WORDS)) == {"near-chance"}


@pytest.mark.parametrize("exclusive", [True, False])
def test_tied_scores_are_not_taken_for_another_order(exclusive):
    """Every other sample has a tie, which the first output would win and the judge calls wrong."""
    y = torch.eye(3)[[0, 1, 0, 2] * 15]
    scores = 2 * y - 1
    scores[::2, 1] = 1 if exclusive else 0
    model, x = Function(lambda x: 2 * x - 1), (scores + 1) / 2
    result = bench.evaluate(model, x, y, exclusive=exclusive, **QUICK)
    assert figure(result, "clean") == 50


def test_shifted_labels_stop_a_run_until_the_order_is_stated():
    model, x, y = linear_problem()
    with pytest.raises(bench.BenchError, match=r"order 2, 3, 4, 0, 1\. .*`labels`"):
        bench.evaluate(model, x, (y + 2) % 5, **QUICK)
    names = np.array(list("abcde"))[(y + 2) % 5]
    assert figure(bench.evaluate(model, x, names, labels=list("cdeab"), **QUICK), "clean") == 100
    as_stated = bench.evaluate(model, x, names, labels=list("abcde"), **QUICK)
    assert figure(as_stated, "clean") == 0 and "relabelled" not in codes(as_stated)


def test_inputs_divided_twice_stop_a_run_until_their_bounds_are_stated():
    model, x, y = linear_problem()
    x = x / 255
    y = model(x).argmax(1)
    with pytest.raises(bench.BenchError, match=r"divided by 255 twice.*--bounds"):
        bench.evaluate(model, x, y, **QUICK)
    assert "faint-inputs" not in codes(bench.evaluate(model, x, y, bounds=(0, 1), **QUICK))


def test_a_sorted_prefix_of_labels_from_one_is_right_and_says_what_it_lacks():
    model, x, y = linear_problem()
    order = y.argsort()
    result = bench.evaluate(model, x[order], y[order] + 1, samples=3, **QUICK)
    assert figure(result, "clean") == 100 and not codes(result)
    assert "The first 3 samples hold only 1 of the data's 5 classes" in str(result.manifest.notes)


def test_grey_folders_run_on_a_colour_model(tmp_path):
    for name, level in {"dark": 20, "light": 230}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.new("L", (1, 1), level).save(tmp_path / "data" / name / "a.png")
    (tmp_path / "net.py").write_text(
        "from torch import nn\nbuild = lambda: nn.Sequential(nn.Flatten(), nn.Linear(3, 1))"
    )
    torch.save({"1.weight": torch.ones(1, 3), "1.bias": torch.tensor([-1.5])}, tmp_path / "net.pt")
    flags = {"model": f"{tmp_path}/net.py:build", "weights": tmp_path / "net.pt", **QUICK}
    flags |= {"data": tmp_path / "data", "out": tmp_path / "run"}
    finished = bench_command("run", *(f"--{name}={value}" for name, value in flags.items()))
    assert finished.status == 0, finished.err
    assert pd.read_csv(tmp_path / "run/summary.csv").accuracy[0] == 100


def test_a_reading_that_wins_only_the_rare_class_still_fits_clearly_better():
    before = np.arange(3000) >= 20
    assert fits_clearly_better(np.ones(3000, bool), before)
    assert not fits_clearly_better(np.arange(3000) >= 17, before)
