"""The gate on curves, and what tells one threat model from another."""

import json

import numpy as np
import pytest
import toy_minimal
from linear_toys import linear_problem
from loans import FEATURES, linear, loans

import bench
from bench.evidence.paired_change import widest_gap
from bench.evidence.threat_differences import threat_differences
from bench.report.run_groups import obstacles

MODEL, X, Y = linear_problem()
X = (X * 255).round() / 255


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    def run(by=1.1, **settings):
        usual = {"plugin": toy_minimal.__file__, "attack": "exact", "out": None}
        settings = usual | {"params": {"exact": {"by": by}}} | settings
        settings["out"] = settings["out"] or tmp_path_factory.mktemp("run")
        return bench.evaluate(MODEL, X, Y, **settings)

    return run


@pytest.fixture(scope="module")
def plain(evaluate):
    return evaluate()


@pytest.fixture
def stored(check, plain, tmp_path):
    assert check(plain.folder, "--update").status == 0
    return tmp_path / "baseline.json"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by", "failure"),
    [(1.11, None), (1.01, "worst-case accuracy fell"), (1.2, "the attacks got weaker")],
)
def test_a_run_without_radii_is_held_by_its_curve(evaluate, check, stored, by, failure):
    checked = check(evaluate(by).folder)
    assert checked.status == bool(failure) and "median" in checked.out
    assert failure is None or failure in checked.failures[-1]


def test_the_same_run_passes_without_any_tolerance(check, stored, plain):
    assert check(plain.folder, "--tolerance", 0).status == 0


@pytest.mark.parametrize("change", [{"median": "1"}, {"distances": None}, {"distances": ["nan"]}])
def test_a_baseline_with_edited_distances_is_refused(check, stored, plain, change):
    content = json.loads(stored.read_text())
    content["rows"][0]["cells"][-1] |= change
    stored.write_text(json.dumps(content))
    checked = check(plain.folder)
    assert checked.status == 2 and "is damaged" in checked.err


def test_a_fall_anywhere_on_the_curve_shows_although_the_median_rises():
    before = np.arange(1.0, 101)
    change, radius = widest_gap(before, np.where(before <= 10, 0.1, 2 * before), 1.5)
    assert (change.points, radius) == (-10, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bounds": (-1, 2)}, "--bounds is -1,2, not 0,1"),
        ({"levels": 256}, "--levels is 256, not unset"),
        ({"target": 2}, "--target is 2, not unset"),
        ({"norm": "linf"}, "--norm is linf, not l2"),
    ],
)
def test_another_threat_is_not_checked_pooled_or_resumed(
    evaluate, check, stored, plain, settings, cause
):
    other = evaluate(attack="blind", params={}, **settings)
    checked = check(other.folder)
    assert checked.status == 2 and f"baseline: {cause}. " in " ".join(checked.err.split())
    assert next(iter(settings)) in obstacles(plain, other)
    with pytest.raises(bench.BenchError, match=cause):
        evaluate(out=plain.folder, **settings)


def test_features_and_the_norms_parameters_are_told_apart_by_name(plain):
    then = plain.manifest.protocol | {"features": {"age": {"may": "stay"}}, "norm_params": {"a": 1}}
    now = then | {"features": {"age": {"may": "rise"}}, "norm_params": {"a": 2}}
    assert list(threat_differences(then, now).values()) == [
        "the norm's a is 2, not 1",
        "--features differs (age.may is rise, not stay)",
    ]


def test_a_table_passes_its_own_baseline_and_not_one_with_other_features(check, tmp_path):
    def run(name, age):
        features = FEATURES | {"features": FEATURES["features"] | {"age": age}}
        settings = {"plugin": toy_minimal.__file__, "attack": "idle", "features": features}
        return bench.evaluate(linear(), loans(8), out=tmp_path / name, **settings).folder

    fixed = run("fixed", {"bounds": [20, 70], "may": "stay"})
    assert check(fixed, "--update").status == check(fixed).status == 0
    checked = check(run("free", {"bounds": [20, 70]}))
    assert checked.status == 2 and "age.may is change, not stay" in " ".join(checked.err.split())
