"""`A+B`: the order of the parts, and how they share the reject rate."""

import pytest
import torch
from torch import nn

import bench

PLUGIN = """
import torch, bench

class Column(torch.nn.Module):
    def __init__(self, classifier, column, threshold):
        super().__init__()
        self.classifier, self.column, self.threshold = classifier, column, threshold
    def forward(self, x):
        return bench.Output(self.classifier(x), x[:, self.column] - self.threshold)

class Changed(torch.nn.Module):
    def __init__(self, classifier, before, after):
        super().__init__()
        self.classifier, self.before, self.after = classifier, before, after
    def forward(self, x):
        return self.after(self.classifier(self.before(x)))

def column(at):
    def fit(setup):
        values = setup.val.inputs()[:, at]
        return Column(setup.classifier, at, bench.rejection_threshold(values, setup.reject_rate))
    return fit

def changed(before=lambda x: x, after=lambda scores: scores):
    return lambda setup: Changed(setup.classifier, before, after)

@bench.hookimpl
def register_defenses():
    return [
        bench.Defense(name="first", fit=column(0)),
        bench.Defense(name="second", fit=column(1)),
        bench.Defense(name="a+b", fit=column(2)),
        bench.Defense(name="shift", fit=changed(after=lambda s: s + torch.tensor([1.0, 0, 0]))),
        bench.Defense(name="double", fit=changed(after=lambda s: 2 * s)),
        bench.Defense(name="round", fit=changed(before=lambda x: (16 * x).round() / 16)),
    ]
"""


@pytest.fixture
def case(tmp_path):
    (tmp_path / "parts.py").write_text(PLUGIN)
    with bench.seeded(0):
        model, x = nn.Linear(6, 3), torch.rand(200, 6)
    model.weight.data *= 8
    model.bias.data = -model.weight.data.sum(1) / 2
    y = model(x).argmax(1)

    def run(defense, x=x, **given):
        usual = {"attack": "none", "eps": 0.1, "plugin": tmp_path / "parts.py", "exclusive": True}
        return bench.evaluate(model, x, y, x_val=x, y_val=y, defense=defense, **usual | given)

    return run, model.requires_grad_(False), x, y


def clean(result, defense):
    return result.records.query("attack == 'clean' and defense == @defense").sort_values("index")


def test_two_rejectors_take_half_the_rate_each(case):
    run, _, x, _ = case
    result = run("first+second", reject_rate=0.2)
    by_first = x[:, 0].topk(20).indices
    by_second = x[:, 1].index_fill(0, by_first, 0).topk(20).indices
    rejected = clean(result, "first+second").query("outcome == 'rejected'")["index"]
    assert set(rejected) == {*by_first.tolist(), *by_second.tolist()}


@pytest.mark.parametrize(
    "stack", ["confidence+first", "shift+confidence", "first+shift", "first+second+confidence@0.1"]
)
def test_a_stack_rejects_the_whole_rate_and_no_more(case, stack):
    assert (clean(case[0](stack), stack)["outcome"] == "rejected").sum() == 20


def test_the_second_part_is_applied_to_what_the_first_gives(case):
    run, model, x, y = case
    result = run("shift+double,double+shift")
    one = torch.tensor([1.0, 0, 0])
    for stack, scores in [
        ("shift+double", 2 * (model(x) + one)),
        ("double+shift", 2 * model(x) + one),
    ]:
        errors = (scores - scores.gather(1, y[:, None])).scatter(1, y[:, None], -torch.inf)
        assert clean(result, stack)["wrongness"].tolist() == pytest.approx(errors.amax(1), abs=1e-4)


def test_a_part_that_leaves_clean_data_alone_is_still_applied(case):
    run, _, x, _ = case
    result = run("round+confidence", x=(16 * x).round() / 16, attack="apgd-ce", eps=0.02)
    attacked = result.records.query("attack == 'apgd-ce' and not shared")
    evaded = attacked.groupby("defense", observed=True)["query_evaded"].sum()
    wrong = (clean(result, "round+confidence")["outcome"] == "evaded").sum()
    assert evaded["round+confidence"] == wrong < evaded["none"]  # ε is under half a level
    margins = attacked.query("defense == 'round+confidence'")["margin"].tolist()
    assert margins == pytest.approx(clean(result, "round+confidence")["margin"].tolist(), abs=1e-5)


def test_a_registered_name_may_have_a_plus(case):
    run, _, x, _ = case
    rejected = clean(run("a+b"), "a+b").query("outcome == 'rejected'")["index"]
    assert set(rejected) == set(x[:, 2].topk(20).indices.tolist())


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("first+", "each side of the"),
        ("all+first", "each side of the"),
        ("first+secnod", "no defence 'secnod'"),
        ("first@0.1+second", "share one rate"),
    ],
)
def test_a_stack_that_makes_no_sense_is_refused(case, typed, cause):
    with pytest.raises(bench.BenchError, match=cause):
        case[0](typed)


def test_several_rates_give_a_row_each_except_where_nothing_is_rejected(case):
    result = case[0]("first,shift,second@0.3", reject_rate="5%,0.2")
    lines = result.summary.query("attack == 'clean'")
    assert dict(zip(lines["defense"], lines["rejected"], strict=True)) == {
        "none": 0,
        "first@0.05": 10,
        "first@0.2": 40,
        "shift": 0,
        "second@0.3": 60,
    }
    assert "changes nothing" not in str(result)


class Wary(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return bench.Output(self.model(x), (x[:, 5] - 0.95).relu())


def test_a_models_own_rejections_neither_hide_a_defences_margin_nor_give_it_a_rate(case, tmp_path):
    _, model, x, y = case
    usual = {"attack": "none", "eps": 0.1, "plugin": tmp_path / "parts.py", "exclusive": True}
    usual |= {"x_val": x, "y_val": y, "defense": "shift,first", "reject_rate": "0.1,0.2"}
    result = bench.evaluate(Wary(model), x, y, **usual)
    rows = [row.defense for row in result.manifest.rows]
    assert rows == ["none", "shift", "first@0.1", "first@0.2"]
    assert (clean(result, "first@0.1")["margin"] != 0).all()


def test_a_stack_of_smooth_detectors_needs_no_stand_in(case):
    result = case[0]("first+confidence", attack="worst-case", samples=10, budget="quick")
    assert (result.manifest.rows[1].stand_ins, result.manifest.rows[1].findings) == ([], {})
