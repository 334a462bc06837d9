import numpy as np
import pandas as pd
import pytest
import torch
from loans import FEATURES, NAMES, SPANS, encoded, loans, possible
from scipy.optimize import linprog

import bench
from bench.search.judge.admission import inputs_of
from bench.threat.ball import realised

ROWS = loans(60)
NORMS = {"linf": np.inf, "l2": 2, "l1": 1, "l0": 0}


def ball_and_inputs(norm, eps, rows=ROWS, features=FEATURES):
    dataset = bench.dataset_from_frames(rows, features=features)
    return bench.TableBall.around(bench.Ball.of(norm, eps), dataset.domain), dataset.test.inputs()


def test_a_plain_ball_on_a_table_is_refused_since_its_units_would_be_wrong():
    with pytest.raises(bench.BenchError, match=r"TableBall\.around"):
        bench.Ball.of("l2", 0.1, ball_and_inputs("l2", 0.1)[0].domain)


def noise(like, seed):
    return torch.randn(like.shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("norm", NORMS)
def test_any_point_becomes_a_possible_row_that_is_no_further_out(norm):
    radii = torch.linspace(0, 3, len(ROWS))
    ball, x = ball_and_inputs(norm, radii.floor() if norm == "l0" else radii)
    origin, changed = ball.origin_of(x), np.zeros(len(NAMES), bool)
    for seed in range(4):
        far = origin + noise(x, seed) * 0.3 * (seed + 1)
        for points in (ball.project(far, origin), ball.furthest(noise(x, seed), origin)):
            assert ball.contains(points, origin).all()
            settled, inputs = realised(ball, points, x)
            rows = ball.domain.frame(inputs)
            assert np.allclose(encoded(rows), inputs, atol=0) and possible(rows, ROWS).all()
            shares = (rows[NAMES[:-1]] - ROWS[NAMES[:-1]]) / SPANS[:6]
            shares["region"] = (rows.region != ROWS.region) * 1.0
            distance = np.linalg.norm(shares, NORMS[norm], axis=1)
            assert (distance <= ball.length(points - origin).numpy() + 1e-5).all()
            assert np.allclose(inputs_of(settled, x, ball)[1], distance, atol=1e-5)
            assert torch.equal(realised(ball, settled, x)[1], inputs)
            changed |= (shares != 0).any().to_numpy()
    assert changed.tolist() == [name != "age" for name in NAMES]


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.3), ("linf", 1), ("l1", 1.4), ("l1", 0.6)])
def test_without_relations_furthest_is_the_optimum_of_the_linear_programs(norm, eps):
    features = {**FEATURES, "relations": [], "ignore": "loans"}
    features["features"] = {k: v for k, v in FEATURES["features"].items() if k != "loans"}
    ball, x = ball_and_inputs(norm, eps, ROWS[:8], features)
    spans, origin = np.delete(SPANS, 1), ball.origin_of(x)
    gradient = noise(x, 0).numpy()
    end = ball.furthest(torch.tensor(gradient / spans * ball.domain.scales.numpy()), origin)
    gains = ((ball.inputs(end, x) - x).numpy() / spans * gradient).sum(1)
    for row, slope, gain in zip(x.numpy() / spans, gradient, gains, strict=True):
        switches = sorted([slope[4] * (1 - 2 * row[4]), max(slope[5:]) - slope[5:] @ row[5:]])[::-1]
        room = [(0, min(eps, r)) for r in (*(1 - row[1:4]), 0, *row[2:4])]
        best = [
            sum(switches[:count]) - linprog([*-slope[1:4], *slope[1:4]], *budget, bounds=room).fun
            for count in range(3)
            if eps >= (count if norm == "l1" else count > 0)
            for budget in [([[1] * 6], [eps - count]) if norm == "l1" else ()]
        ]
        assert gain == pytest.approx(max(best), abs=1e-4)


def test_a_sum_stays_a_sum_and_a_feature_far_from_zero_stays_in_the_ball():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.uniform(0, 100, (40, 3)).round(2), columns=["b", "c", "year"])
    rows = rows.assign(a=rows.b + rows.c, year=rows.year / 10 + 2000, y=np.arange(40) % 2)
    ball, x = ball_and_inputs("l2", 0.05, rows, {"label": "y", "relations": "a == b + c"})
    origin = ball.origin_of(x)
    points = ball.project(origin + noise(x, 0), origin)
    inputs, distance = inputs_of(points, x, ball)
    assert ball.contains(points, origin).all() and (distance <= ball.reach).all()
    assert torch.allclose(inputs[:, 3], inputs[:, 0] + inputs[:, 1], atol=1e-4)
    assert (inputs[:, 3] != x[:, 3]).float().mean() > 0.9


@pytest.mark.parametrize(
    "changes",
    [
        {0: 1},
        {1: 0.5},
        {2: -1},
        {3: -100},
        {3: 11},
        {1: 2},
        {6: -0.5, 7: 0.5},
        {7: 1},
        {6: -1, 8: 1},
    ],
)
def test_the_judge_refuses_a_row_that_breaks_the_file(changes, monkeypatch):
    ball, _ = ball_and_inputs("l1", 5)
    x = torch.tensor([[30.0, 0, 500, 10, 20, 0, 1, 0, 0]])
    odd = x.clone()
    for at, change in changes.items():
        odd[0, at] += change
    assert ball.domain.admits(x, x) and not ball.domain.admits(odd, x)
    monkeypatch.setattr(
        "bench.search.judge.admission.realised", lambda *_: (ball.origin_of(odd), odd)
    )
    with pytest.raises(bench.BenchError, match="not in a table of 7 features"):
        inputs_of(ball.origin_of(odd), x, ball)
