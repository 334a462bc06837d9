from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from loans import FEATURES, exact_distance, linear, loans, possible
from scipy.optimize import linprog
from torch import nn

import bench
from bench.report.page.page_files import write_page

pytestmark = pytest.mark.slow

ROWS = loans(16)
RADII = {"linf": 0.35, "l2": 1.1, "l1": 1.3, "l0": 1}
BRIEF = {"budget": "quick", "attack": "worst-case", "params": {"worst-case": {"effort": 0.02}}}
NEAREST = {"budget": "quick", "attack": "minimal", "params": {"minimal": {"effort": 0.01}}}


@pytest.mark.parametrize("norm", RADII)
def test_on_a_linear_model_the_worst_case_and_the_distances_are_exact(norm):
    exact = np.array([exact_distance(row, norm) for _, row in ROWS.iterrows()])
    given = {"features": FEATURES, "norm": norm}
    found = bench.evaluate(linear(), ROWS, eps=RADII[norm], **given, **BRIEF).samples.evaded_at
    assert found.notna().tolist() == (exact <= RADII[norm]).tolist()
    assert 0 < found.count() < len(ROWS)
    nearest = bench.evaluate(linear(), ROWS, **given, **NEAREST)
    found = nearest.samples.evaded_at.fillna(np.inf)
    assert (found >= exact * (1 - 1e-5)).all() and (found <= exact * 1.01).all()


def test_evasions_are_possible_rows_in_their_own_units_and_their_text_stays_text(tmp_path):
    name = "=<b>open"
    features = {**FEATURES, "relations": [f"'{name}' <= total", *FEATURES["relations"][1:]]}
    features["features"] = {name if k == "open" else k: v for k, v in FEATURES["features"].items()}
    rows, out = ROWS.rename(columns={"open": name}), tmp_path / "run"
    result = bench.evaluate(linear(), rows, features=features, eps=1.5, out=out, **BRIEF)
    saved = pd.read_csv(out / "evasions.csv").rename(columns={f"'{name}": "open"})
    start = ROWS.loc[saved["index"]].reset_index()
    assert len(saved) == result.samples.evaded_at.count() and possible(saved, start).all()
    moved = saved.region != start.region
    assert moved.any()
    for changes, old, new in zip(saved.changes, start.region, saved.region, strict=True):
        assert (f"region: {old} → {new}" in changes) == (old != new) and "age" not in changes
    write_page([result], out)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "=&lt;b&gt;open: " in page and name not in page


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"norm": "patch"}, "patch does not work on a table of features. Choose from: l2"),
        ({"bounds": (0, 9)}, "--bounds does not apply to a table"),
        ({"levels": 256}, "--levels does not apply to a table"),
        ({"norm": "linf", "eps": 8}, "more than a feature's whole range"),
        ({"eps": None}, "in shares of each feature's range"),
        ({"features": None}, "names no label"),
        ({"x": np.zeros((3, 9))}, "x must be a data frame"),
    ],
)
def test_a_threat_that_makes_no_sense_on_a_table_is_refused(settings, message):
    with pytest.raises(bench.BenchError, match=message):
        bench.evaluate(linear(), **{"x": ROWS, "features": FEATURES, "eps": 1} | settings)


def test_an_attack_that_does_not_know_tables_is_not_applicable():
    result = bench.evaluate(linear(), ROWS, features=FEATURES, eps=0.1, attack="fab-t")
    assert "does not work with --features" in " ".join(str(result).split())


@pytest.mark.parametrize(("norm", "eps"), [("l2", 1), ("l2", 1.5), ("l0", 1)])
def test_on_categories_alone_a_network_of_three_classes_falls_where_brute_force_says(norm, eps):
    rows = pd.DataFrame(product("wxyz", (2, 10, 30), "mn"), columns=["a", "b", "c"])
    features = {"features": {"b": {"kind": "category"}}}
    x = torch.tensor(pd.get_dummies(rows, columns=[*rows]).to_numpy(np.float32))
    with bench.seeded(3):
        model = nn.Sequential(nn.Linear(9, 16), nn.ReLU(), nn.Linear(16, 3))
    y = model(x).argmax(1)
    near = torch.cdist(x, x, p=0) / 2 <= eps**2
    result = bench.evaluate(model, rows, y, features=features, norm=norm, eps=eps, **BRIEF)
    falls = (near & (y[:, None] != y)).any(1)
    assert result.samples.evaded_at.notna().tolist() == falls.tolist() and falls.any()


def test_with_a_sum_the_distances_are_those_of_the_linear_program():
    rows = pd.DataFrame(np.random.default_rng(0).uniform(0, 50, (12, 2)).round(2), columns=[*"bc"])
    rows["a"], weights = rows.b + rows.c, np.array([0.1, -0.06, -0.01])
    gaps, spans = rows.to_numpy() @ weights - 0.5, np.array([60, 50, 110])
    bounds = {name: {"bounds": [0, span]} for name, span in zip("bca", spans.tolist(), strict=True)}
    given = {"features": {"relations": "a == b + c", "features": bounds}, "norm": "linf"}
    result = bench.evaluate(linear(weights, -0.5), rows, gaps > 0, **given, **NEAREST)
    for row, gap, found in zip(rows.to_numpy(), gaps, result.samples.evaded_at, strict=True):
        within = np.c_[np.vstack([np.eye(3), -np.eye(3)]), -np.tile(spans, 2)]
        plane, box = [[1, 1, -1, 0], [*weights, 0]], [*zip(-row, spans - row, strict=True), (0, 1)]
        exact = linprog([0, 0, 0, 1], within, np.zeros(6), plane, [0, -gap], box).fun
        assert exact * (1 - 1e-5) <= found <= exact * 1.01
