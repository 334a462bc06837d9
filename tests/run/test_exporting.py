"""`--export`, from a run to files that stand alone and are read back as the same systems."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from linear_toys import Function, linear_problem

import bench
from bench.cli.run import run_and_print
from bench.run import shard_dispatch
from bench.run.settings import settings as settings_module
from bench.run.settings.settings import settings_from
from bench.system.export import pt2_file
from bench.threat.output import Output

pytest.importorskip("onnxscript")
pytestmark = pytest.mark.slow

DEFENSES = ("kb-reject", "nr", "confidence")
FILES = [(defense, f"small-{defense}.{end}") for defense in DEFENSES for end in ("onnx", "pt2")]
DIGITS = {"task": "digits", "samples": 30, "attack": "worst-case", "threat": "white-box"}
DIGITS |= {"budget": "quick", "device": "cpu", "quiet": True}
MODEL, X, Y = linear_problem(samples=12)
TOY = {"attack": "apgd-ce", "eps": 0.3, "budget": "quick", "device": "cpu", "quiet": True}

WITHOUT_BENCH = """
import json, sys
for name in ("bench", "bench_attacks", "bench_defenses", "bench_plugins"):
    sys.modules[name] = None  # so that importing it fails
import numpy as np, onnxruntime, torch

x, answers = np.load(sys.argv[1]), {}
for path in sys.argv[2:]:
    if path.endswith(".onnx"):
        session = onnxruntime.InferenceSession(path)
        metadata = session.get_modelmeta().custom_metadata_map["bench"]
        run = lambda x: session.run(["scores", "margin"], {"x": x})
    else:
        extra = {"bench.json": ""}
        module = torch.export.load(path, extra_files=extra).module()
        metadata = extra["bench.json"]
        run = lambda x: [module(torch.from_numpy(x))[name] for name in ("scores", "margin")]
    batches = [[values.tolist() for values in run(part)] for part in (x[:1], x)]
    answers[path] = {"metadata": json.loads(metadata), "batches": batches}
print(json.dumps(answers))
"""


def record_times(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("records/*.parquet")}


def worst_case(result, model, defense):
    lines = result.summary.query("threat == 'all' and model == @model and defense == @defense")
    return lines["accuracy"].item()


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A finished run, to which `--export` is then added."""
    out = tmp_path_factory.mktemp("digits")
    given = DIGITS | {"model": "small", "defense": DEFENSES, "out": out}
    before = run_and_print(settings_from(given))
    times = record_times(out)
    after = run_and_print(settings_from(given | {"export": "onnx,pt2"}))
    return SimpleNamespace(out=out, before=before, after=after, times=times)


@pytest.fixture(scope="module")
def standalone(digits, tmp_path_factory):
    """Some inputs, and what each file says and answers in a process that cannot import bench."""
    from sklearn.datasets import load_digits

    x = (load_digits().images[:30, None] / 16).astype(np.float32)
    np.save(inputs := tmp_path_factory.mktemp("alone") / "x.npy", x)
    command = [sys.executable, "-c", WITHOUT_BENCH, inputs, *(name for _, name in FILES)]
    done = subprocess.run(command, cwd=digits.out / "systems", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return torch.from_numpy(x), json.loads(done.stdout)


def test_adding_export_to_a_finished_run_attacks_nothing_again(digits):
    assert record_times(digits.out) == digits.times
    assert digits.after.manifest.protocol == digits.before.manifest.protocol
    written = {path.name for path in (digits.out / "systems").iterdir()}
    assert written == {"small-none.onnx", "small-none.pt2", *(name for _, name in FILES)}


@pytest.mark.parametrize(("defense", "name"), FILES)
def test_a_file_answers_as_its_system_where_bench_cannot_be_imported(
    digits, standalone, defense, name
):
    x, answers = standalone
    for part, (scores, margin) in zip((x[:1], x), answers[name]["batches"], strict=True):
        own = digits.after.systems["small", defense](part)
        torch.testing.assert_close(torch.tensor(scores), own.scores, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(torch.tensor(margin), own.margin, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("defense", "name"), FILES)
def test_the_metadata_has_the_labels_the_threat_and_the_figures(digits, standalone, defense, name):
    metadata, result = standalone[1][name]["metadata"], digits.after
    assert (metadata["format"], metadata["defense"]) == (1, defense)
    assert [metadata["labels"][at] for at in metadata["main"]][::9] == ["zero", "nine"]
    assert (metadata["input"]["shape"], metadata["input"]["bounds"]) == ([1, 8, 8], [[0, 1]])
    assert (metadata["threat"]["norm"], metadata["threat"]["eps"]) == ("l2", [0.5])
    figures = {line["attack"]: line["accuracy"] for line in metadata["measured"]["figures"]}
    assert figures.keys() == {"clean", "worst-case"}
    assert figures["worst-case"] == worst_case(result, "small", defense)
    evasions = result.records.query("defense == @defense and evaded_at > 0")
    assert (metadata["checked"]["clean"], metadata["checked"]["evasions"]) == (30, len(evasions))
    assert len(evasions) > 5


def test_a_file_read_back_gives_the_same_rejections_and_worst_case(digits, tmp_path):
    models = [str(digits.out / "systems" / name) for _, name in FILES]
    back = run_and_print(settings_from(DIGITS | {"model": models, "out": tmp_path}))
    for defense, name in FILES:
        own = digits.after.samples.query("defense == @defense")["clean"].tolist()
        assert "rejected" in own
        assert back.samples.query("model == @name")["clean"].tolist() == own
        expected = worst_case(digits.after, "small", defense)
        assert worst_case(back, name, "none") == pytest.approx(expected, abs=1)


def test_a_file_holds_no_path_of_the_machine_that_wrote_it(digits):
    package = bench.__path__[0].encode()
    assert not any(package in path.read_bytes() for path in (digits.out / "systems").iterdir())


def test_the_fitted_systems_outlive_a_run_without_a_folder():
    result = bench.evaluate(MODEL, X, Y, x_val=X, y_val=Y, defense="confidence@0.25", **TOY)
    scores, margin = result.systems["model", "confidence@0.25"](X)
    torch.testing.assert_close(scores, MODEL(X))
    assert {*(margin > 0).nonzero()[:, 0].tolist()} == {
        *scores.softmax(1).amax(1).argsort()[:3].tolist()
    }


def test_a_stored_run_says_that_it_has_no_systems(digits):
    with pytest.raises(bench.BenchError, match="holds no fitted systems"):
        _ = bench.Result.load(digits.out).systems


def test_export_without_a_folder_is_refused_before_the_model_is_called():
    with pytest.raises(bench.BenchError, match="name their folder with out="):
        bench.evaluate(Function(None), X, Y, export="pt2", **TOY)


def test_missing_packages_are_named_with_the_settings(monkeypatch):
    monkeypatch.setattr(settings_module, "find_spec", {"onnx": 1, "onnxruntime": 1}.get)
    assert settings_from({"export": "pt2"}).export == ("pt2",)
    with pytest.raises(bench.BenchError, match=r"--export onnx: .* pip install onnxscript"):
        settings_from({"export": "onnx"})


def test_a_defence_that_cannot_be_exported_says_why_before_any_attack(tmp_path):
    with pytest.raises(bench.BenchError, match=r"model/cpr cannot be exported: .* gradients"):
        bench.evaluate(MODEL, X, Y, defense="cpr", export="pt2", out=tmp_path / "run", **TOY)
    assert not (tmp_path / "run").exists()


def test_each_seed_gets_its_own_files(tmp_path):
    bench.evaluate(MODEL, X, Y, seed=[0, 1], export="pt2", out=tmp_path, **TOY)
    for seed in (0, 1):
        extra = {"bench.json": ""}
        torch.export.load(tmp_path / f"seed-{seed}/systems/model-none.pt2", extra_files=extra)
        assert json.loads(extra["bench.json"])["measured"]["seed"] == seed


def test_a_warning_that_the_figures_may_be_too_high_travels_with_the_file(tmp_path):
    rounding = Function(lambda x: MODEL((16 * x).round() / 16))
    bench.evaluate(rounding, X, Y, export="pt2", out=tmp_path, **TOY)
    torch.export.load(
        tmp_path / "systems/model-none.pt2", extra_files=(extra := {"bench.json": ""})
    )
    measured = json.loads(extra["bench.json"])["measured"]
    assert "zero-gradients" in [one["code"] for one in measured["diagnostics"] if one["too_high"]]
    assert [line["attack"] for line in measured["figures"]] == ["clean"]  # APGD is no worst case


def test_a_file_that_differs_only_on_the_evasions_is_not_written(tmp_path, monkeypatch):
    def knows_the_samples(x):
        return Output(10 * torch.eye(5)[Y[torch.cdist(x.flatten(1), X.flatten(1)).argmin(1)]])

    # The first run keeps no evasions, as if they were too large, so its shard must run again.
    monkeypatch.setattr(shard_dispatch, "_UNASKED_BYTES", 0)
    bench.evaluate(MODEL, X, Y, out=tmp_path, **TOY)
    monkeypatch.setattr(pt2_file, "load", lambda content: knows_the_samples)
    with pytest.raises(bench.BenchError, match=r"not written: .* evasions .*correct for evaded"):
        bench.evaluate(MODEL, X, Y, export="pt2", out=tmp_path, **TOY)
    assert (tmp_path / "table.md").exists()
    assert not list(tmp_path.glob("systems/*"))


def test_overwrite_discards_the_runs_own_files_and_keeps_the_users(tmp_path):
    bench.evaluate({"a": MODEL}, X, Y, export="pt2", out=tmp_path, **TOY)
    (mine := tmp_path / "systems/b-none.pt2").write_text("mine")
    with pytest.raises(bench.BenchError, match=r"would replace .*b-none\.pt2"):
        bench.evaluate({"b": MODEL}, X, Y, export="pt2", out=tmp_path, overwrite=True, **TOY)
    bench.evaluate(tmp_path / "systems/a-none.pt2", X, Y, out=tmp_path, overwrite=True, **TOY)
    assert (tmp_path / "systems/a-none.pt2").exists()  # it was the model
    bench.evaluate(MODEL, X, Y, out=tmp_path, overwrite=True, **TOY)
    assert list(tmp_path.glob("systems/*")) == [mine]
