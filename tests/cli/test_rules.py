import itertools
import runpy
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from bench import BenchError
from bench.cli.rules import app
from bench.knowledge.proof import prover

TASKS = files("bench_plugins.tasks")


def rules(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def written(folder, text):
    (folder / "my.rules").write_text(text)
    return folder / "my.rules"


def test_a_tasks_labels_satisfy_its_own_rules():
    result = rules("check", TASKS / "digits.rules", "--task", "digits")
    assert result.exit_code == 0
    assert "test: the true labels of 0 of 500 samples" in result.stdout


def test_contradicting_rules_are_named_and_fail_the_check(tmp_path):
    result = rules("check", written(tmp_path, "cat\ndog or cat\nnot cat"))
    assert result.exit_code == 1
    assert result.stdout.endswith("each other:\n  line 1: cat\n  line 3: not cat\n")


def test_a_label_that_can_never_hold_is_pointed_out(tmp_path):
    result = rules("check", written(tmp_path, "cat -> dog\ndog -> not cat"))
    assert result.exit_code == 0 and "'cat' can never hold, by line 1, line 2." in result.stdout


def test_true_labels_that_break_rules_are_counted_by_rule(tmp_path):
    y = np.array([[1, 1, 1], [1, 0, 0], [1, 0, 0], [1, -1, 0], [-1, -1, 0], [0, 1, 0]])
    np.savez(tmp_path / "data.npz", x=np.zeros((6, 2), "f"), y=y, labels=["cat", "pet", "tame"])
    result = rules(
        "check", written(tmp_path, "cat -> pet\npet -> tame"), "--data", tmp_path / "data.npz"
    )
    assert result.exit_code == 1
    assert [line.strip() for line in result.stdout.splitlines()[-4:]] == [
        "test: the true labels of 4 of 6 samples break a rule.",
        "2  line 1: cat -> pet  (first in row 1)",
        "1  line 1: cat -> pet, with line 2: pet -> tame  (first in row 3)",
        "1  line 2: pet -> tame  (first in row 5)",
    ]


@pytest.mark.parametrize("command", ["check", "compile"])
def test_the_timeout_is_for_all_the_questions_together(tmp_path, monkeypatch, command):
    clock = itertools.count(step=0.1)  # every question is quick, but there are many
    monkeypatch.setattr(prover, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    file = written(tmp_path, f"exactly_one({', '.join(f'{command}{i}' for i in range(100))})")
    with pytest.raises(BenchError, match="out of time after 5 seconds"):
        rules(command, file, "--timeout", 5)


def test_a_rule_is_found_after_many_blank_lines(tmp_path):
    result = rules("check", written(tmp_path, "\n" * 200_000 + "not cat"))
    assert "'cat' can never hold, by line 200001." in result.stdout


def test_compile_shows_the_axioms_of_each_term_and_writes_the_loss(tmp_path):
    result = rules("compile", TASKS / "fashion.p", "--python", tmp_path / "loss.py")
    assert "1. not y(1) and not y(3)\n     contradicts a1, a2, a4\n" in result.stdout
    assert "2. y(3) and y(7)\n     contradicts a6\n" in result.stdout
    loss = runpy.run_path(tmp_path / "loss.py")["constraint_loss"]
    assert loss([i / 10 for i in range(10)]) == pytest.approx(1.155736, abs=1e-6)


def test_odd_label_names_stay_text_in_the_written_function(tmp_path):
    labels = ['say """hi"""', "back\\", "café", "on(a, b)"]
    file = written(tmp_path, "café -> 'back\\'")
    rules("compile", file, "--labels", ",".join(labels), "--python", tmp_path / "loss.py")
    module = runpy.run_path(tmp_path / "loss.py")
    assert list(module["LABELS"]) == labels
    assert module["constraint_loss"]([0, 0.25, 0.5, 0]) == 0.375


def test_compile_does_not_write_over_the_rules(tmp_path):
    file = written(tmp_path, "a -> b")
    with pytest.raises(BenchError, match=r"must end in \.py"):
        rules("compile", file, "--python", file)
