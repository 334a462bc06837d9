"""A statistical certificate that an attack refutes, in the table and in the gate."""

import json

import pytest
from linear_toys import distance_to_boundary, figure, linear_problem
from plugin_command import bench_command

import bench

MODEL, X, Y = linear_problem(samples=20)
RANKED = distance_to_boundary(MODEL, X, Y, "l2").sort().values
PLUGIN = """
import torch, bench

class Params(bench.Params):
    alpha: float

@bench.hookimpl
def register_certifiers():
    everything = lambda claim: bench.Certificates(torch.ones(len(claim.x), dtype=torch.bool))
    return [
        bench.Certifier(
            name="own", run=everything, params=Params, failure_probability=lambda own: own.alpha,
            largest_radii=lambda claim: torch.full((len(claim.x),), {radius}),
        )
    ]
"""


def evaluate(folder, alpha, refuted):
    """Its certified radius lies beyond the nearest evasion of so many samples."""
    folder.mkdir(exist_ok=True)
    (folder / "odds.py").write_text(PLUGIN.format(radius=RANKED[refuted - 1 : refuted + 1].mean()))
    return bench.evaluate(
        MODEL, X, Y, plugin=folder / "odds.py", params={"own": {"alpha": alpha}}, certify=True,
        attack="minimal", eps=float(RANKED[0] / 2), norm="l2", budget="quick", out=folder / "run",
    )  # fmt: skip


@pytest.fixture(scope="module")
def one_refuted(tmp_path_factory):
    return evaluate(tmp_path_factory.mktemp("one"), 0.01, 1)


def test_a_crossing_that_the_probability_allows_only_loses_that_sample(one_refuted):
    assert not one_refuted.failed
    assert figure(one_refuted, "certified", eps=one_refuted.manifest.eps[0]) == 95
    assert "1 of those of model were refuted" in " ".join(str(one_refuted).split())


def test_more_crossings_than_it_allows_are_an_error(tmp_path):
    result = evaluate(tmp_path, 0.01, 4)
    note = figure(result, "certified", "note", eps=result.manifest.eps[0])
    assert result.failed and "4 samples" in note and "probability of 0.01" in note


def test_the_gate_shows_the_probability_and_fails_if_it_rises(one_refuted, tmp_path):
    baseline = tmp_path / "baseline.json"
    check = "check", one_refuted.folder, "--baseline", baseline
    assert bench_command(*check, "--update").status == 0
    passed = bench_command(*check, "--floor", "50")
    assert passed.status == 0 and "a probability of at most 0.01" in passed.out
    stored = json.loads(baseline.read_text())
    for before, status in ((0.1, 0), (0.001, 1), (None, 1)):
        stored["rows"][0]["failure_probability"] = before
        baseline.write_text(json.dumps(stored))
        found = bench_command(*check)
        assert (found.status, "failure probability rose" in found.out) == (status, bool(status))
