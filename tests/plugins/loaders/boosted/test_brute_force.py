"""The search finds what trying every cell does. Brute force knows only the library's `predict`."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from boosted_models import JOBS, lgb, numbers, opened, people, xgb
from typer.testing import CliRunner

import bench
from bench.cli.app import app
from bench_attacks.black_box.tree_thresholds import Thresholds

pytestmark = pytest.mark.slow
QUICK = {"attack": "worst-case", "budget": "quick", "quiet": True}


def edges(steps):
    """Both sides of every multiple of 1/`steps`, where models fitted on such a grid can split."""
    grid = np.arange(-steps, steps + 1) / steps
    return np.unique(np.concatenate([grid - 1e-6, grid, grid + 1e-6]).clip(-1, 1))


def exact_distances(model, x, y, order, steps):
    """The values that are tried in a column are those beside a threshold, and the row's own."""
    values = np.append(edges(steps), np.nan)
    cells = np.stack(np.meshgrid(*[values] * x.shape[1]), -1).reshape(-1, x.shape[1])
    answers, lacks, distances = model.predict(cells), np.isnan(cells), []
    for row, label in zip(x, y, strict=True):
        wrong = cells[(answers != label) & (lacks == np.isnan(row)).all(1)]
        gaps = np.nan_to_num(wrong - row)
        distances.append(np.linalg.norm(gaps, order, axis=1).min(initial=np.inf))
    return np.array(distances)


@pytest.mark.parametrize(
    ("make", "classes", "special", "norm", "order"),
    [
        (xgb, 3, np.nan, "linf", np.inf),
        (lgb, 2, np.nan, "l2", 2),
        (lambda: xgb(missing=0.0), 2, 0.0, "l1", 1),
        (lambda: lgb(zero_as_missing=True), 3, 0.0, "linf", np.inf),
    ],
)
def test_arrays_with_missing_values_meet_brute_force(make, classes, special, norm, order):
    x, y = numbers(classes, special=special)
    x = (x * 5).round() / 5
    model, x, y = make().fit(x, y), x[:40], y[:40]
    exact, eps = exact_distances(model, x, y, order, steps=10), 0.27
    result = bench.evaluate(model, x, y, norm=norm, eps=eps, bounds=(-1, 1), **QUICK)
    assert result.samples["evaded_at"].notna().tolist() == (exact < eps).tolist()
    assert 5 < (exact < eps).sum() < 35


@pytest.mark.parametrize(
    ("make", "features"),
    [
        (lambda: xgb(missing=0.0), {"features": {"a": {"bounds": [-4, 4]}}}),
        (lambda: lgb(zero_as_missing=True), None),
    ],
)
def test_the_one_number_that_is_missing_is_found(make, features):
    frame = pd.DataFrame({"a": np.tile([-3, -2, -1, 0, 1, 2, 3.0], 30)})
    model = make().fit(frame, frame["a"] == 0)
    data = {"bounds": (-4, 4), "eps": 1.2} if features is None else {"eps": 0.15}
    x, y = frame[:7], model.predict(frame[:7])
    result = bench.evaluate(model, x, y, norm="linf", features=features, **data, **QUICK)
    assert result.samples["evaded_at"].notna().tolist() == (x["a"].abs() <= 1).tolist()


def test_the_search_draws_only_the_trees_of_the_two_classes_at_stake():
    x, y = numbers(classes=4)
    loaded, inputs = opened(xgb(n_estimators=2).fit(x, y), x, y)
    problem = SimpleNamespace(
        x=inputs,
        ball=bench.Ball.of("linf", 0.1),
        labels=bench.Labels(tuple("abcd"), (0, 1, 2, 3), True),
        target=SimpleNamespace(trees=loaded.trees),
    )
    moving = Thresholds(problem).moving(torch.tensor([[True, False, True, False]]))
    assert moving.nonzero()[:, 1].tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_file_with_categories_meets_brute_force_on_a_csv_file(library, tmp_path, monkeypatch):
    frame, y = people()
    if library == "xgboost":
        model = xgb(enable_categorical=True).fit(frame, y)
        model.save_model(file := tmp_path / "model.json")
    else:
        model = lgb().fit(frame, y)
        model.booster_.save_model(file := tmp_path / "model.txt")
    pay = edges(40)[edges(40) >= 0]
    cells = product([*pay, np.nan], [*JOBS, np.nan], [5, 20, 70])
    cells = pd.DataFrame(cells, columns=frame.columns).astype(frame.dtypes)
    answers, rows, y = model.predict(cells), frame[:30], y[:30]
    exact = []
    for (_, row), label in zip(rows.iterrows(), y, strict=True):
        far = (cells["net pay"] - row["net pay"]).abs().fillna(0)
        same_job = cells["main job"].astype(object).fillna("") == row.fillna("")["main job"]
        far += ~same_job * 1.0 + (cells["zone"] != row["zone"])
        possible = cells["net pay"].isna() == pd.isna(row["net pay"])
        exact.append(far[possible & (answers != label)].min() if possible.any() else np.inf)
    rows.assign(rich=y).to_csv(tmp_path / "people.csv", index=False)
    features = 'label = "rich"\n[features]\n"net pay" = { bounds = [0, 1] }\n'
    (tmp_path / "people.toml").write_text(features)
    monkeypatch.chdir(tmp_path)
    command = f"run --model {file.name} --data people.csv --features people.toml --out run"
    command += " --norm l1 --eps 0.11,1.06 --attack worst-case --budget quick"
    result = CliRunner().invoke(app, command.split())
    assert result.exit_code == 0, result.output
    found = pd.read_csv("run/samples.csv")["evaded_at"]
    for eps in (0.11, 1.06):
        assert (found <= eps).tolist() == [far <= eps for far in exact]
    assert 0 < (found <= 0.11).sum() < (found <= 1.06).sum()
