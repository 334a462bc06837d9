"""What the first release wrote, and what was written for it, still opens and runs."""

import copy
import json
import runpy
import shutil
import zlib
from functools import partialmethod
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from plugin_command import bench_command
from public_api import public_api

import bench
from bench.run import shard_runner

HERE = Path(__file__).parent


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(HERE / "run", tmp_path / "run")


def test_a_run_gives_the_figures_that_it_stored(old_run):
    # Macro-F1 has another interval today, since that one covered too little.
    left_out = ["note", "seconds", "f1_low", "f1_high", "f1_main_low", "f1_main_high"]
    stored = pd.read_csv(old_run / "summary.csv").drop(columns=left_out)
    result = bench.Result.load(old_run)
    assert not result.failed
    pd.testing.assert_frame_equal(result.summary[stored.columns], stored, check_dtype=False)


@pytest.mark.slow
def test_a_run_gets_its_page_with_its_saved_examples(old_run):
    assert bench_command("report", old_run).status == 0
    assert "54.2" in (old_run / "report.html").read_text("utf-8")
    assert list(old_run.glob("figures/example*.png"))


def test_a_run_passes_against_its_baseline(old_run):
    checked = bench_command("check", old_run, "--baseline", HERE / "baseline.json")
    assert checked.status == 0
    assert "15 are the same sample for sample" in checked.out


class ReleasedDraws:
    """The random numbers of that release, on which the plugin's luck rests."""

    def __init__(self, seed, attack, index, _device):
        key = zlib.crc32(attack.encode())
        self.streams = [np.random.default_rng([seed, key, row]) for row in index.tolist()]

    def subset(self, rows):
        part = copy.copy(self)
        part.streams = [self.streams[row] for row in rows.tolist()]
        return part

    def draw(self, kind, *shape):
        draws = [getattr(stream, kind)(shape, dtype=np.float32) for stream in self.streams]
        return torch.from_numpy(np.array(draws))

    uniform, normal = partialmethod(draw, "random"), partialmethod(draw, "standard_normal")


def test_the_plugin_and_weights_replace_the_run_with_one_that_passes_the_baseline(
    old_run, monkeypatch
):
    monkeypatch.setattr(shard_runner, "keyed_randomness", ReleasedDraws)
    # Without the scheduler, which is slow and may grow stronger.
    stored, baseline = json.loads((HERE / "baseline.json").read_text()), old_run / "climb.json"
    for row in stored["rows"]:
        row["cells"] = [cell for cell in row["cells"] if cell["attack"] != "worst-case"]
    baseline.write_text(json.dumps(stored))
    flags = "--attack", "climb", "--out", old_run, "--overwrite"
    ran = bench_command("run", "--config", HERE / "bench.toml", *flags)
    assert ran.status == 0, ran.err
    checked = bench_command("check", old_run, "--baseline", baseline)
    assert checked.status == 0, checked.out
    assert "7 are the same sample for sample" in checked.out


def test_the_plugins_experiment_trains_runs_and_evaluates(tmp_path):
    ran = bench_command("reproduce", "study", "--plugin", HERE / "plugin.py", "--out", tmp_path)
    assert ran.status == 0, ran.err
    by_command, from_python = map(float, ran.out.splitlines()[2].split())
    assert 0 < by_command == from_python < 100


def test_the_plugin_passes_the_test_kit():
    runpy.run_path(str(HERE / "plugin.py"))["check"]()


@pytest.mark.slow
def test_every_public_name_takes_the_calls_that_it_took():
    released, now = json.loads((HERE / "api.json").read_text()), public_api()
    assert not released.keys() - now.keys()
    # The manual never showed it, and the changelog says what takes its place.
    released["train_network"].remove("*perturb=")
    # The host makes these, so they may gain fields.
    made_by_the_host = {"Problem", "Result", *(name for name in now if name.endswith("Setup"))}
    for name in released.keys() - made_by_the_host:
        then, today = ([word.rstrip("=") for word in api[name]] for api in (released, now))
        by_position = [word for word in then if not word.startswith("*")]
        assert today[: len(by_position)] == by_position, name
        assert {word.lstrip("*") for word in then} <= {word.lstrip("*") for word in today}, name
        required = {word.lstrip("*") for word in now[name] if "=" not in word and "**" not in word}
        assert required <= {word.lstrip("*") for word in released[name]}, name
