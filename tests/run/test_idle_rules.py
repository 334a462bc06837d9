import pytest
import torch
from torch import nn

import bench
from bench.run.idle_rules import allow_every_answer

NAMES = ("cat", "dog", "car", "animal")
CLASSES = bench.Labels(NAMES, (0, 1, 2), exclusive=True)


@pytest.mark.parametrize(
    ("text", "idle"),
    [
        ("10: exactly_one(cat, dog, car)", True),
        ("cat -> not dog\ncat or dog or car", True),
        ("exactly_one(cat, dog, car)\ncat -> animal", False),
        ("animal -> cat or dog", False),
        ("not car", False),
    ],
)
def test_rules_are_idle_if_every_single_class_satisfies_them(text, idle):
    assert allow_every_answer(bench.Knowledge.from_text(text, NAMES), CLASSES) == idle


def test_exactly_one_is_knowledge_for_a_model_that_decides_label_by_label():
    rules = bench.Knowledge.from_text("exactly_one(cat, dog, car)", NAMES)
    assert not allow_every_answer(rules, bench.Labels(NAMES, (0, 1, 2), exclusive=False))


def evaluate(**settings):
    x = torch.rand(120, 3, generator=torch.Generator().manual_seed(0))
    model = nn.Linear(3, 3)
    model.load_state_dict({"weight": 10 * torch.eye(3), "bias": torch.full((3,), -5.0)})
    data = {"x_train": x[40:], "y_train": x[40:].argmax(1), "labels": NAMES[:3]}
    run = {"rules": "mined", "attack": "none", "eps": 0.1, "quiet": True}
    return bench.evaluate(model, x[:40], x[:40].argmax(1), **data, **run, **settings)


def test_the_warning_is_printed_and_stands_in_the_caption(capsys):
    notes = " ".join(evaluate(defense="kb-reject").manifest.notes)
    for said in (notes, capsys.readouterr().err):
        assert "The rules of kb-reject add no knowledge" in said
        assert "--attributes" in said and "--defense confidence" in said


@pytest.mark.slow
def test_there_is_no_warning_without_a_knowledge_defence_or_where_it_has_more(tmp_path):
    (tmp_path / "own.rules").write_text("not car")
    (tmp_path / "parents.csv").write_text("class,animal\ncat,1\ndog,1\ncar,0\n")
    for settings in (
        {"defense": "confidence"},
        {"defense": "kb-reject", "params": {"kb-reject": {"rules": tmp_path / "own.rules"}}},
        {"defense": "kb-reject", "attributes": tmp_path / "parents.csv"},
    ):
        assert "add no knowledge" not in " ".join(evaluate(**settings).manifest.notes)
