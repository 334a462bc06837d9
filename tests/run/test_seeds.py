"""Several seeds in one command: what is kept, refused and left alone."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
import toy_minimal
from linear_toys import linear_problem
from plugin_command import bench_command

import bench

pytestmark = pytest.mark.slow

MODEL, X, Y = linear_problem(samples=20)
SETTINGS = {"plugin": toy_minimal.__file__, "budget": "quick", "attack": "exact", "eps": 0.1}


def evaluate(**settings):
    return bench.evaluate({"=a": MODEL, "b": MODEL}, X, Y, **SETTINGS | settings)


def contents(folder, pattern="**/*.*"):
    return {path: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return evaluate(seed=[0, 1], out=tmp_path_factory.mktemp("seeds")).folder


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


def test_each_seed_has_a_run_and_the_folder_their_comparison(out):
    repeats = bench.Repeats.load(out)
    assert [run.manifest.protocol["seed"] for run in repeats.runs.values()] == [0, 1]
    assert {"comparison.tex", "comparison.md", "report.html"} <= {p.name for p in out.iterdir()}
    for folder in (out, out / "seed-0"):
        assert list(pd.read_csv(folder / "pairs.csv").first_model) == ["'=a"]
    worst = pd.read_csv(out / "summary.csv").query("attack == 'worst-case'")
    assert (worst.sample_ci_high - worst.sample_ci_low > 15).all()
    assert "CI over samples" in (out / "comparison.md").read_text("utf-8")
    with pytest.raises(bench.BenchError, match=r"bench\.Repeats\.load"):
        bench.Result.load(out)


def test_one_unfinished_seed_fails_all_and_leaves_no_mean(out):
    whole, other = bench.Repeats.load(out).runs.values()
    cut = replace(other, records=other.records.query("attack == 'clean'"))
    repeats = bench.Repeats({0: whole, 1: cut}, None)
    attacked = repeats.summary.query("attack != 'clean'")
    assert repeats.failed and repeats.pairs.empty and attacked.accuracy.isna().all()
    assert list(repeats.summary.status) == list(cut.summary.status)


def test_without_a_folder_nothing_stays_on_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    repeats = evaluate(seed="0,1", keep_adversarial=True)
    assert repeats.folder is None and not repeats.failed and not list(tmp_path.iterdir())
    assert len(repeats.runs[1].examples) and "seeds 0, 1" in " ".join(str(repeats).split())


def test_other_seeds_are_neither_mixed_in_nor_touched_and_finished_work_is_kept(out):
    before = contents(out, "seed-*/records/*")
    assert list(evaluate(seed=[1, 2], out=out).runs) == list(bench.Repeats.load(out).runs) == [1, 2]
    assert before.items() <= contents(out).items()


def test_a_refusal_changes_nothing(out):
    (out / "mine").mkdir()
    (out / "mine" / "summary.csv").write_text("my,own\n")
    before = contents(out)
    for settings, cause in [
        ({"seed": [0, 1], "out": out, "budget": "standard"}, "differs in budget"),
        ({"seed": 0, "out": out, "overwrite": True}, "several seeds"),
        ({"seed": [0, 1], "out": out / "seed-0", "overwrite": True}, "a single run"),
        ({"seed": [0, 1], "out": out / "mine", "overwrite": True}, "did not write"),
    ]:
        with pytest.raises(bench.BenchError, match=cause):
            evaluate(**settings)
    assert contents(out) == before


def test_a_seed_that_was_run_again_differently_is_not_averaged(out):
    evaluate(seed=1, out=out / "seed-1", budget="standard", overwrite=True)
    with pytest.raises(bench.BenchError, match="seed-1 has been run again"):
        bench.Repeats.load(out)


def test_a_users_pairs_csv_stays_and_a_stale_one_goes(out):
    bench.evaluate({"b": MODEL}, X, Y, out=out / "seed-0", **SETTINGS)
    pairs = out / "seed-0" / "pairs.csv"
    assert not pairs.exists()
    pairs.write_text("my,own\n")
    with pytest.raises(bench.BenchError, match=r"'pairs\.csv' that bench did not write"):
        evaluate(out=out / "seed-0", overwrite=True)
    assert pairs.read_text() == "my,own\n"


def test_the_gate_refuses_several_seeds_before_it_runs(tmp_path):
    (config := tmp_path / "bench.toml").write_text('seed = [0, 1]\nout = "out"\n')
    ran = bench_command("check", "--config", config, "--update", "--baseline", tmp_path / "b.json")
    assert ran.status == 2 and "several seeds" in " ".join(ran.err.split())
    assert list(tmp_path.iterdir()) == [config]
