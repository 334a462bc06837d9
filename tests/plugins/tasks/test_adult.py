from pathlib import Path
from runpy import run_path

import pytest

import bench
from bench.plugin.registry import Registry
from bench.run.datasets import load_dataset
from bench.run.runner import run
from bench.run.settings.settings import Settings

CHECK = str(Path(__file__).parents[3] / "results" / "adult" / "check.py")


@pytest.mark.slow
def test_small_learns_adult_and_every_evasion_is_a_possible_row(real_data, tmp_path):
    folder, registry = real_data("adult"), Registry()
    settings = Settings(
        task="adult", data=folder, attack="apgd-ce", eps=1.2, budget="quick", samples=150,
        threat="white-box", out=tmp_path, params={"small": {"steps": 200}},
    )  # fmt: skip
    result = run(settings, registry, load_dataset(settings, registry))
    assert (result.samples.clean == "correct").mean() > 0.78
    fine = run_path(CHECK)["possible"](tmp_path / "evasions.csv", folder / "adult.test", 2)
    assert len(fine) > 50 and fine.all()
    assert "occupation: " in (tmp_path / "evasions.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("given", "message"), [({"task": "digits"}, "this task is none"), ({"data": "."}, "no .csv")]
)
def test_features_are_refused_for_images(given, message):
    with pytest.raises(bench.BenchError, match=message):
        load_dataset(Settings(features="f.toml", **given), Registry())
