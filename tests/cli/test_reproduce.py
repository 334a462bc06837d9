import pytest
import typer
from typer.testing import CliRunner

from bench import BenchError
from bench.cli.reproduce import reproduce
from bench_plugins import experiments

PLUGIN = """
import bench

def run(setup):
    return f"{setup.size} {setup.seed} {setup.folder('mine').name}"

@bench.hookimpl
def register_experiments():
    return [bench.Experiment(name="mine", title="My claim", run=run)]
"""


def invoke(*arguments):
    app = typer.Typer()
    app.command()(reproduce)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_plugins_experiment_is_run_and_reported_with_its_command(tmp_path, monkeypatch):
    (tmp_path / "claim.py").write_text(PLUGIN)
    (tmp_path / "mine").mkdir()
    monkeypatch.setenv("BENCH_DATA", str(tmp_path))
    options = ["--size", "paper", "--seed", 3, "--out", tmp_path / "out"]
    result = invoke("mine", "--plugin", tmp_path / "claim.py", *options)
    assert result.stdout == (tmp_path / "out" / "report.md").read_text(encoding="utf-8")
    assert result.stdout.startswith(
        "# My claim\n\npaper 3 mine\n\n`bench reproduce mine --size paper --seed 3` took"
    )


def test_the_built_in_experiments_are_listed_and_suggested():
    assert "missing-labels" in invoke().stdout
    with pytest.raises(BenchError, match="Did you mean 'debiasing'"):
        invoke("debias")


def test_set_reaches_the_runs_of_an_experiment_and_its_report(tmp_path):
    shown = 'setup.dataset("digits", params={"digits": {"split": 1}}).labelled_percent'
    (tmp_path / "claim.py").write_text(
        PLUGIN.replace("return f", f"return str({shown})  # f"), encoding="utf-8"
    )
    options = ["--plugin", tmp_path / "claim.py", "--out", tmp_path / "out"]
    printed = invoke("mine", *options, "--set", "digits.labelled_percent=7").stdout
    assert "\n7.0\n" in printed and "--set digits.labelled_percent=7`" in printed


def test_set_cannot_replace_what_an_experiment_varies(tmp_path):
    splits = '[setup.dataset("digits", params={"digits": {"split": n}}) for n in (0, 1)]'
    (tmp_path / "claim.py").write_text(PLUGIN.replace("return f", f"return str({splits})  # f"))
    options = ["--plugin", tmp_path / "claim.py", "--out", tmp_path / "out"]
    with pytest.raises(BenchError, match=r"varies digits\.split"):
        invoke("mine", *options, "--set", "digits.split=1")


SEVERAL = """
import bench

def without_data(setup):
    raise bench.BenchError("Give it data.")

def of(task):
    return bench.Experiment(name=f"a:{task}", run=lambda setup: task, seconds=lambda setup: 5400)

@bench.hookimpl
def register_experiments():
    return [
        bench.Experiment(name="needy", run=without_data, seconds=without_data),
        bench.Experiment(name="a", run=str, variant=of, default_variant="x", in_all=("x", "y")),
        bench.Experiment(name="part", run=without_data, in_all=()),
        bench.Experiment(name="untimed", run=lambda setup: setup.size),
    ]
"""


@pytest.fixture
def several(tmp_path):
    (tmp_path / "several.py").write_text(SEVERAL)
    return ["--plugin", tmp_path / "several.py", "--out", tmp_path / "out", "--size", "paper"]


def test_the_papers_size_announces_its_time(several):
    assert "Expect about 90 minutes" in invoke("a:y", *several).stderr
    assert "untimed: no estimate" in invoke("untimed", *several).stderr


def test_all_runs_what_it_can_and_names_the_rest(several, tmp_path, monkeypatch):
    monkeypatch.delattr(experiments, "register_experiments")
    with pytest.raises(BenchError, match=r"^needy did not finish"):
        invoke("ALL", *several)
    out = tmp_path / "out"
    assert {path.parent.name for path in out.glob("*/report.md")} == {"a-x", "a-y", "untimed"}
    assert "\ny\n" in (out / "a-y" / "report.md").read_text("utf-8")
    assert "`needy` did not finish. Give it data." in (out / "report.md").read_text("utf-8")


def test_all_takes_no_single_data_folder(tmp_path):
    with pytest.raises(BenchError, match="BENCH_DATA"):
        invoke("all", "--data", tmp_path)


def test_every_built_in_experiment_has_an_estimate():
    entries = experiments.register_experiments()
    variants = [e.variant(e.default_variant) if e.variant else e for e in entries]
    assert all(entry.seconds for entry in variants)
