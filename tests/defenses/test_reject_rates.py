"""What a defence is fitted on: its own reject rate, and the labels that the model saw."""

import pytest
import torch

import bench
from bench.run.experiment_setup import ExperimentSetup
from bench.training import semi_supervised as training
from bench_defenses import neural_rejection

BRIEF = {"small": {"steps": 100, "width": 32, "learning_rate": 0.02}}


@pytest.fixture
def run(tmp_path):
    setup = ExperimentSetup(size="small", out=tmp_path, device=torch.device("cpu"), seed=3)
    usual = {"task": "digits", "model": "small", "attack": "none", "params": BRIEF}
    return lambda name="run", **given: setup.run(name, **usual | given)


@pytest.mark.slow
def test_each_row_rejects_its_own_share_of_the_validation_data(run):
    result = run(defense="kb-reject,kb-reject@0.3,NR@50%", samples=300, on_validation=True)
    lines = bench.Result.load(result.folder).summary.query("attack == 'clean'")
    rejected = dict(zip(lines["defense"], lines["rejected"], strict=True))
    assert rejected == {"none": 0, "kb-reject": 30, "kb-reject@0.3": 90, "nr@0.5": 150}
    assert "Net (Rej at 30%)" in (result.folder / "table.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("nr@20", "from 0 to below 1"),
        ("nr@", "from 0 to below 1"),
        ("nr@nan", "from 0 to below 1"),
        ("all@0.2", "name one defence"),
        ("kb-repair@0.2", "rejects nothing"),
    ],
)
def test_a_rate_that_makes_no_sense_is_refused(run, typed, cause):
    with pytest.raises(bench.BenchError, match=cause):
        run(defense=typed)


@pytest.mark.slow
@pytest.mark.parametrize("labels", ["seen", "all"])
def test_neural_rejection_learns_from_the_labels_that_the_model_saw(run, monkeypatch, labels):
    shown, fitted = [], []
    batches, fit = training._endless_batches, neural_rejection.fit_svm
    monkeypatch.setattr(
        training, "_endless_batches", lambda s, *a, **k: shown.append(s.y) or batches(s, *a, **k)
    )
    monkeypatch.setattr(
        neural_rejection, "fit_svm", lambda x, y, *rest: fitted.append(y) or fit(x, y, *rest)
    )
    hidden = {"digits": {"unknown_percent": 50, "split": len(labels)}, "nr": {"labels": labels}}
    run(defense="nr", params=BRIEF | hidden, samples=5)
    positives = [(y[:, :10] == 1).sum(0).tolist() for y in (shown[0], fitted[0])]
    assert positives[0] == positives[1] if labels == "seen" else sum(positives[1]) == 997
