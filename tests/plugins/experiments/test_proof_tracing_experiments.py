from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import torch
from idx_files import write_idx

import bench
from bench.runtime.seeding import seeded
from bench_plugins.experiments.means import with_interval
from bench_plugins.experiments.proof_tracing import (
    debiasing,
    fairness,
    missing_labels,
    noisy_labels,
)
from bench_plugins.experiments.proof_tracing.adult import read_adult, train_test_split
from bench_plugins.experiments.proof_tracing.training import train_on_both_terms

THEORIES = files("bench_plugins.experiments.proof_tracing")


def run(module, data, out):
    setup = bench.ExperimentSetup(
        size="small", out=out, data=data, device=torch.device("cpu"), seed=0
    )
    with seeded(0):
        return module.run(setup), pd.read_csv(out / "runs.csv")


def write_adult(folder):
    rows = [
        f"{age}, Private, 1, HS-grad, 9, Divorced, Sales, Wife, {race}, {sex}, 0, 0, 40, Peru, "
        + (">50K" if age > 40 else "<=50K")
        for age in (20, 30, 50, 60)
        for race in ("White", "Black")
        for sex in ("Male", "Female")
    ]
    (folder / "adult.data").write_text("\n".join(rows * 5))
    (folder / "adult.test").write_text("|1x3 Cross validator\n" + ".\n".join(rows) + ".\n")
    return folder


def test_the_interval_is_students():
    assert with_interval(pd.Series([1, 2, 3, 4, 5]), 2) == "3.00 ± 1.96"  # 2.776 · √2.5 / √5


def test_the_digits_theory_gives_the_known_cover_and_true_labels_satisfy_it():
    knowledge = bench.Knowledge.from_file(THEORIES / "divisibility.p", noisy_labels.LABELS)
    assert knowledge.loss([[0.9, 0.7, 0.2]]).item() == pytest.approx(0.9 * 0.2 + 0.7 * 0.8)
    labels = noisy_labels.digit_labels(torch.arange(10))
    assert labels.sum(0).tolist() == [5, 3, 5] and not knowledge.loss(labels).any()


def test_training_reaches_the_minimum_of_eq_5(monkeypatch):
    # For a true label and d = p, −c₁ log p + c₂ p is least at p = c₁ / c₂.
    monkeypatch.setattr("bench_plugins.experiments.proof_tracing.training.LEARNING_RATE", 0.1)
    train = bench.Split(torch.zeros(4, 1), torch.ones(4, 1))
    with seeded(0):
        network, knowledge = torch.nn.Linear(1, 1), bench.Knowledge.from_text("not a", ["a"])
        train_on_both_terms(network, train, knowledge, c1=0.2, c2=0.8, steps=150, batch_size=4)
    assert network.bias.sigmoid().item() == pytest.approx(0.25, abs=0.01)


def test_the_fairness_measures_match_a_worked_example():
    unprivileged = np.array([1, 1, 1, 1, 0, 0, 0, 0], bool)
    true, said = np.array([[1, 1, 0, 0, 1, 1, 0, 0], [1, 0, 0, 0, 1, 1, 1, 0]], bool)
    measures = fairness.group_measures(said, true, unprivileged)
    assert list(measures.values()) == pytest.approx([-0.5, 1 / 3, -0.5, -0.5])
    assert fairness.theil_index(said, true) == pytest.approx(2 * np.log(2) / 8)


def test_the_readings_of_eq_6_move_only_the_unprivileged():
    knowledge = bench.Knowledge.from_file(THEORIES / "adult.p", debiasing.LABELS)
    found = debiasing.readings(knowledge, np.array([[0, 0, 0.4], [1, 0, 0.0], [0, 1, 0.5]]))
    assert [values[0] for values in found.values()] == pytest.approx([0.4] * 5)
    assert found["literal"][1:] == pytest.approx([1, 1])
    assert found["all move"][1] == pytest.approx(1 - 0.9**10)
    assert found["logit"][1:] == pytest.approx([0, 1 / (1 + np.exp(-0.25))], abs=1e-3)


def test_debiasing_reports_each_reading(tmp_path, monkeypatch):
    monkeypatch.setitem(debiasing.SEEDS, "small", 2)
    report, runs = run(debiasing, write_adult(tmp_path), tmp_path)
    accuracy = runs.groupby("reading")["accuracy (%)"].mean()
    tests = [train_test_split(read_adult(tmp_path), seed)[1] for seed in (0, 1)]
    # Eq. 6 as written is wrong on just the unprivileged people with a low income.
    lost = [
        100 * (~t.high_income & (t.unprivileged["race"] | t.unprivileged["sex"])).mean()
        for t in tests
    ]
    assert (accuracy["forest"], accuracy["literal"]) == pytest.approx((100, 100 - np.mean(lost)))
    assert f"{-max(lost):+.2f} to {-min(lost):+.2f}" in report and lost[0] != lost[1]
    assert (tmp_path / "bias.pdf").is_file()


def test_an_odd_row_of_adult_is_named(tmp_path):
    path = write_adult(tmp_path) / "adult.data"
    path.write_text(path.read_text().replace("Female", "F", 1))
    with pytest.raises(bench.BenchError, match=r"adult\.data has an odd row 2"):
        read_adult(tmp_path)


def test_the_real_adult_data_has_its_published_counts(real_data):
    people = read_adult(real_data("adult"))
    # UCI's description gives the count and the share without unknown values.
    assert people.features.shape == (45_222, 98)
    assert people.high_income.mean() == pytest.approx(0.2478, abs=1e-4)
    assert [len(part.features) for part in train_test_split(people, 0)] == [31_655, 13_567]


def test_noisy_labels_tabulates_its_runs(tmp_path, monkeypatch):
    monkeypatch.setitem(noisy_labels.SIZES, "small", noisy_labels.Size(2, (20,), (0.2,), 2))
    report, runs = run(noisy_labels, write_idx(tmp_path), tmp_path)
    assert len(runs) == 4 and with_interval(runs[runs.c2 == 1].accuracy) in report


@pytest.mark.slow
@pytest.mark.parametrize("shared_steps", [0, 1])
def test_missing_labels_tabulates_its_grid_and_its_ablation(tmp_path, monkeypatch, shared_steps):
    size = missing_labels.Size(2, 2, (4,), (0.5,), (0, 0.5), 1, 4, shared_steps)
    monkeypatch.setitem(missing_labels.SIZES, "small", size)
    monkeypatch.setattr(missing_labels, "_BATCH_SIZE", 2)
    report, runs = run(missing_labels, write_idx(tmp_path), tmp_path)
    assert runs.dropped.value_counts().to_dict() == {-1: 4, **dict.fromkeys(range(6), 2)}
    row = next(line for line in report.splitlines() if "without term 2" in line)
    assert "dress and sneaker" in row and with_interval(runs[runs.dropped == 1].accuracy) in row
