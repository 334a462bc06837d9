"""Runs and baselines of format 2 open whole, and still gate a new run."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from plugin_command import bench_command

import bench

HERE = Path(__file__).parent / "second"


@pytest.fixture(params=["images", "table"])
def old_run(request, tmp_path):
    return shutil.copytree(HERE / request.param, tmp_path / request.param)


def assert_same(table, file, left_out=()):
    stored = pd.read_csv(file).drop(columns=list(left_out))
    pd.testing.assert_frame_equal(table[stored.columns], stored, check_dtype=False)


def test_a_run_gives_the_figures_and_samples_that_it_stored(old_run, tmp_path):
    result = bench.Result.load(old_run)
    assert not result.failed
    # Macro-F1 has another interval today, since that one covered too little.
    left_out = ["note", "seconds", "f1_low", "f1_high", "f1_main_low", "f1_main_high"]
    assert_same(result.summary, old_run / "summary.csv", left_out)
    result.samples.to_csv(tmp_path / "samples.csv", index=False)
    assert_same(pd.read_csv(tmp_path / "samples.csv"), old_run / "samples.csv")


@pytest.mark.slow
def test_a_run_gets_its_page_with_its_curve_and_examples(tmp_path):
    assert bench_command("report", HERE / "images", "--out", tmp_path).status == 0
    assert "0.1618" in (tmp_path / "report.html").read_text("utf-8")
    assert list(tmp_path.glob("figures/example*.png"))


def test_a_run_passes_against_its_baseline(old_run):
    checked = bench_command("check", old_run, "--baseline", HERE / f"{old_run.name}.json")
    assert checked.status == 0
    assert "FAIL" not in checked.out and "the same sample for sample" in checked.out


@pytest.mark.slow
@pytest.mark.parametrize("old_run", ["table"], indirect=True)
def test_a_new_run_of_the_same_system_replaces_it_and_passes_the_baseline(old_run):
    command = "run", "--config", HERE / f"{old_run.name}.toml", "--out", old_run
    assert "--overwrite" in bench_command(*command).err
    ran = bench_command(*command, "--overwrite")
    assert ran.status == 0, ran.err
    checked = bench_command("check", old_run, "--baseline", HERE / f"{old_run.name}.json")
    assert checked.status == 0, checked.out + checked.err
    assert "unnoticed" not in checked.out
