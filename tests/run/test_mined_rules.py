from dataclasses import replace
from pathlib import Path

import pytest
import torch

import bench
from bench.cli.init import _relative
from bench.run import mined_rules
from bench.run.datasets import draw_samples, with_rules
from bench.run.settings.config_file import merged_settings
from bench.run.settings.settings import Settings

MINED = Settings(rules="mined")
LABELS = bench.Labels(("a", "b"), (0, 1), exclusive=False)


def split(*kinds, each=100):
    y = torch.tensor(kinds).repeat(each, 1)
    return bench.Split(torch.rand(len(y), 2, generator=torch.Generator().manual_seed(0)), y)


A_IMPLIES_B, B_IMPLIES_A = split([1, 1], [0, 1], [0, 0]), split([1, 1], [1, 0], [0, 0])
APART = split([1, 0], [0, 1], [0, 0])
DATA = bench.Dataset(labels=LABELS, train=A_IMPLIES_B, val=B_IMPLIES_A, test=APART)


def test_the_training_labels_are_mined_and_else_the_validation_labels():
    known = with_rules(DATA, MINED)
    assert known.knowledge.rules == ("a -> b",)
    assert known.notes == ("1 rule was mined from 300 training samples.",)
    known = with_rules(replace(DATA, train=None), MINED)
    assert known.knowledge.rules == ("b -> a",)
    assert "300 validation samples, since there is no training split" in known.notes[0]


def test_test_samples_are_held_out_for_mining_even_if_no_defence_needs_them():
    only_test = bench.Dataset(labels=LABELS, test=split([1, 1], [0, 1], [0, 0], each=400))
    with pytest.raises(bench.BenchError, match="Add a training split"):
        with_rules(only_test, MINED)
    known = with_rules(draw_samples(only_test, MINED, needs_validation=False), MINED)
    assert "mined from 300 validation samples" in known.notes[-1]
    assert len(known.test) == 900 and not torch.isin(known.val.index, known.test.index).any()


def test_hidden_labels_are_not_mined():
    half = with_rules(replace(DATA, labelled_percent=50), MINED)
    assert "from 150 training samples with visible labels" in half.notes[0]
    with pytest.raises(bench.BenchError, match="No rule was found in the labels of 6 training"):
        with_rules(replace(DATA, labelled_percent=2), MINED)


def test_a_run_mines_once_and_says_so_once(monkeypatch):
    calls, mine = [], mined_rules.mine_rule_file
    monkeypatch.setattr(mined_rules, "mine_rule_file", lambda *a: calls.append(a) or mine(*a))
    train, model = split([1, 1], [0, 1], [0, 0], each=70), torch.nn.Linear(2, 2)
    model.load_state_dict({"weight": torch.eye(2), "bias": torch.full((2,), -0.5)})
    data = {"x_train": train.inputs(), "y_train": train.y, "exclusive": False}
    run = {"rules": "mined", "defense": "kb-reject", "attack": "none", "eps": 0.1, "quiet": True}
    result = bench.evaluate(model, APART.inputs(), APART.y, **data, **run)
    assert len(calls) == 1
    assert result.manifest.notes.count("1 rule was mined from 210 training samples.") == 1


@pytest.mark.parametrize("folder", [".", "configs"])
def test_mined_is_no_path_and_dot_slash_mined_is_a_file(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = Path(folder) / "bench.toml"
    config.parent.mkdir(exist_ok=True)
    Path("mined").write_text("a -> not b")
    Path(folder, "mined").write_text("a -> not b")
    for typed, rule in {"mined": "a -> b", "./mined": "a -> not b"}.items():
        config.write_text(f'rules = "{_relative("rules", typed)}"')
        for source in ((config, [], {}), (None, [], {"rules": typed})):
            assert with_rules(DATA, merged_settings(*source)).knowledge.rules == (rule,)
