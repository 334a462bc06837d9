import subprocess
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from bench import BenchError, Knowledge
from bench.cli.rules import app
from bench.run.datasets import load_dataset
from bench.run.plugin_selection import checked_registry
from bench.run.settings.settings import Settings

NAMES = ["cat", "animal", "tall"]
Y = np.repeat(
    [[1, 1, 0], [1, 1, 1], [0, 1, 0], [0, 1, 1], [0, 0, 0], [0, 0, 1], [1, -1, -1]], 40, 0
)


@pytest.fixture
def mine(tmp_path):
    """Gives what the command printed, and the rules that it wrote."""

    def run(*arguments, out=tmp_path / "out.rules"):
        arguments = ["mine", "--out", out, *arguments]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        lines = (line.partition("  #")[0] for line in out.read_text("utf-8").splitlines())
        return result.output, [line for line in lines if line and line[0] != "#"]

    return run


def test_the_training_split_is_mined_and_not_the_test_split(mine, tmp_path):
    x = np.full((len(Y), 2), 300.0)  # the inputs and their bounds do not matter
    np.savez(tmp_path / "d.npz", x=x, y=Y[:, ::-1], x_train=x, y_train=Y, labels=NAMES)
    said, rules = mine("--data", tmp_path / "d.npz")
    assert rules == ["cat -> animal"] and "from 280 training samples" in said


@pytest.mark.parametrize("name", ["y.npz", "y.csv"])
def test_a_bare_matrix_is_mined_whole_and_the_command_says_so(mine, tmp_path, name):
    np.savez(tmp_path / "y.npz", y=Y, labels=NAMES)
    pd.DataFrame(np.where(Y < 0, np.nan, Y), columns=NAMES).to_csv(tmp_path / "y.csv", sep=";")
    said, rules = mine("--data", tmp_path / name)
    assert rules == ["cat -> animal"] and "no training split" in said


def test_an_edited_file_is_replaced_only_on_request(mine, tmp_path):
    np.savez(tmp_path / "y.npz", y=Y, labels=NAMES)
    (tmp_path / "out.rules").write_text("my own")
    with pytest.raises(BenchError, match="--overwrite"):
        mine("--data", tmp_path / "y.npz")
    with pytest.raises(BenchError, match="No rule was found"):
        mine("--data", tmp_path / "y.npz", "--overwrite", "--support", 81)
    assert (tmp_path / "out.rules").read_text() == "my own"
    assert mine("--data", tmp_path / "y.npz", "--overwrite", "--tolerance", "2%")[1]


@pytest.mark.parametrize(
    ("name", "content", "flags", "cause"),
    [
        ("y.csv", "id,cat\n7,1\n", [], "line 2: '7' under 'id'"),
        ("y.csv", "1,0\n0,1\n", [], "no header"),
        ("y.csv", "cat,dog\n1,\n,1\n", [], "hold no 0"),
        ("y.csv", "cat,cat\n1,0\n", [], "'cat' twice"),
        ("y.npz", "text", [], "cannot be read"),
        ("y.csv", "", ["--tolerance", "5"], "below 0.5"),
        ("y.csv", "", ["--tolerance", "some"], "no share"),
        ("y.csv", "", ["--support", "0"], "at least 1"),
        ("y.csv", "", ["--out", "y.csv"], "ends in .rules"),
    ],
)
def test_bad_input_is_named(mine, tmp_path, name, content, flags, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(BenchError, match=cause):
        mine("--data", tmp_path / name, *flags)


def test_the_digits_visible_labels_give_rules_equivalent_to_the_written_ones(mine, tmp_path):
    said, rules = mine("--task", "digits")
    assert "from 498 training samples with visible labels" in said and len(rules) == 9
    settings = Settings(task="digits")
    digits = load_dataset(settings, checked_registry(settings))
    vectors = [(*one, *rest) for one in np.eye(10) for rest in product((0, 1), repeat=8)]
    ours = Knowledge.from_file(tmp_path / "out.rules", digits.labels)
    assert (ours.loss(vectors) == 0).equal(digits.knowledge.loss(vectors) == 0)


def test_the_command_line_starts_without_the_miners_libraries():
    code = "import sys, bench.cli.app; sys.exit(bool({'numpy', 'z3'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
