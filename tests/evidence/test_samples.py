import numpy as np
import pandas as pd
import pytest
from linear_toys import distance_to_boundary, figure, informative_eps, linear_problem
from PIL import Image
from plugin_command import bench_command

import bench

MODEL, X, Y = linear_problem()
EPS, EXACT = informative_eps(MODEL, X, Y, "l2")
# At the larger radius only, it asks for a far evasion and then a near one, and returns neither.
FORGETFUL = """
import bench
from bench_attacks.gradient.fab import fab_t
from bench_attacks.restarts import TargetedParams

def run(problem):
    if problem.ball.eps > 1:
        problem.target(problem.x.roll(1, 0))
        fab_t(problem)
    return problem.x

@bench.hookimpl
def register_attacks():
    return [bench.Attack(name="forgetful", run=run, params=TargetedParams, thorough=True)]
"""
# Each of its searches finds an evasion for every other sample.
CREDITING = """
import torch
import bench
from bench_attacks.gradient.fab import fab_t
from bench_attacks.restarts import TargetedParams

def run(problem):
    every = torch.arange(len(problem.x))
    for name, rows in (("even", every[::2]), ("odd", every[1::2])):
        fab_t(problem.subset(rows))
        problem.target.credit(name)
    return problem.target.evading(problem.x)

@bench.hookimpl
def register_attacks():
    return [bench.Attack(name="crediting", run=run, params=TargetedParams, aware=True)]
"""


@pytest.mark.slow
def test_the_obvious_filter_gives_the_headline_and_no_distance_is_below_the_exact_one(tmp_path):
    y = Y.clone()
    y[:3] = (y[:3] + 1) % 5
    settings = {"eps": [EPS / 2, EPS], "defense": "nr", "x_val": X, "y_val": Y, "budget": "quick"}
    settings["attack"] = "fab-t,worst-case"
    result = bench.evaluate(MODEL, X, y, labels=["=a", *"bcde"], out=tmp_path, **settings)
    table = pd.read_csv(tmp_path / "samples.csv")
    assert ",".join(table.columns[5:10]) == "clean,evaded_at,found_by,search,certified_to"
    for eps in settings["eps"]:
        held = (table.clean == "correct") & ~(table.evaded_at <= eps)
        assert table[f"correct_at_{eps:.8g}"].tolist() == held.tolist()
        for defense, share in held.groupby(table.defense).mean().items():
            assert figure(result, defense=defense, eps=eps) == pytest.approx(100 * share)
    plain = table[table.defense == "none"]
    assert plain.label.tolist() == [["'=a", *"bcde"][label] for label in y]
    assert (plain.evaded_at[:3] == 0).all() and set(plain.found_by[:3]) == {"clean"}
    exact = distance_to_boundary(MODEL, X, Y, "l2").numpy()
    assert not (plain.evaded_at < exact - 1e-5)[3:].any()
    assert plain.found_by.isna().equals(plain.evaded_at.isna())


def test_a_query_made_at_a_large_radius_counts_at_each_radius_that_it_lies_within(tmp_path):
    (tmp_path / "plugin.py").write_text(FORGETFUL)
    settings = {"plugin": tmp_path / "plugin.py", "attack": "forgetful", "eps": [EPS, 2]}
    result = bench.evaluate(MODEL, X, Y, **settings)
    assert figure(result, "forgetful", eps=EPS) == 100
    assert figure(result, eps=EPS) == pytest.approx(EXACT, abs=100 / len(X) + 1e-9)


def test_an_evasion_names_the_search_that_its_attack_credits(tmp_path):
    (tmp_path / "plugin.py").write_text(CREDITING)
    settings = {"plugin": tmp_path / "plugin.py", "eps": EPS, "budget": "quick"}
    samples = bench.evaluate(MODEL, X, Y, attack="crediting", **settings).samples
    found = samples[samples.evaded_at.notna()]
    assert found.search.tolist() == [("even", "odd")[at % 2] for at in found.index]
    assert 0 < len(found) == samples.search.count() < len(samples)
    assert bench.evaluate(MODEL, X, Y, attack="fab-t", **settings).samples.search.isna().all()


def test_a_sample_that_is_a_file_has_its_name(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\ndef build(): return nn.Sequential(nn.Flatten(), nn.Linear(4, 2))"
    )
    for label in ("cat", "dog"):
        (tmp_path / "photos" / label).mkdir(parents=True)
        Image.fromarray(np.eye(2, dtype=np.uint8) * 99).save(tmp_path / "photos" / label / "1.png")
    flags = ["--model", f"{tmp_path}/net.py:build", "--data", tmp_path / "photos", "--eps", 0]
    assert bench_command("run", *flags, "--attack", "mka", "--out", tmp_path / "out").status == 0
    samples = bench.Result.load(tmp_path / "out").samples
    assert samples.name.tolist() == [f"{tmp_path}/photos/{label}/1.png" for label in samples.label]
