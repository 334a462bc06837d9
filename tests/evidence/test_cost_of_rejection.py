"""`answered`, the ROC curve and sweeps of the reject rate, against closed forms and brute force."""

import math

import numpy as np
import pytest
import torch
from linear_toys import codes, figure
from sklearn.metrics import auc as area
from sklearn.metrics import roc_auc_score
from torch import nn

import bench

DUAL = {"l2": 2, "linf": 1}


def linear(inputs, classes, samples, gain):
    """Its samples lie far enough from the bounds that no ball meets them."""
    with bench.seeded(1):
        model, x = nn.Linear(inputs, classes), 0.3 + 0.4 * torch.rand(2 * samples, inputs)
    model.weight.data *= gain
    model.bias.data = -model.weight.data.sum(1) / 2
    model.requires_grad_(False)
    y = model(x).argmax(1)
    data = {"x": x[:samples], "y": y[:samples], "x_val": x[samples:], "y_val": y[samples:]}
    return model, data


def evaluate(model, data, **settings):
    usual = {"defense": "confidence", "attack": "worst-case", "exclusive": True, "quiet": True}
    return bench.evaluate(model, **data, **usual | settings)


def leads(model, x):
    return model(x).diff(dim=1)[:, 0].abs()


def least_accepted_lead(model, data, rate):
    return -bench.rejection_threshold(-leads(model, data["x_val"]), rate)


def percent(mask):
    return 100 * float(mask.float().mean())


@pytest.mark.slow
@pytest.mark.parametrize(("norm", "eps"), [("l2", 0.12), ("linf", 0.03)])
def test_answered_meets_its_closed_form_on_a_binary_linear_model(norm, eps):
    model, data = linear(20, 2, 200, gain=20)
    lead, least = leads(model, data["x"]), least_accepted_lead(model, data, 0.1)
    shift = eps * model.weight.diff(dim=0).norm(p=DUAL[norm])
    holds = (lead >= least) & (lead - shift > -least)
    answered = holds & (lead - 0.9 * shift >= least)
    assert percent(answered) < percent(holds) - 5

    result = evaluate(model, data, norm=norm, eps=eps, answer_within=0.9)
    assert figure(result, defense="confidence") == pytest.approx(percent(holds), abs=0.01)
    assert figure(result, "answered", defense="confidence") == pytest.approx(
        percent(answered), abs=0.01
    )
    assert figure(result, "answered", defense="none") == figure(result, defense="none")


def disc(x, radius):
    """[B, points, 2]: a fine polar grid round each input."""
    angles = torch.linspace(0, 2 * math.pi, 720)
    circle = torch.stack([angles.cos(), angles.sin()], 1)
    return x[:, None] + torch.cat([share * radius * circle for share in torch.linspace(0, 1, 12)])


def log_odds(scores):
    top, at = scores.max(-1, keepdim=True)
    return top[..., 0] - scores.scatter(-1, at, -torch.inf).logsumexp(-1)


@pytest.mark.slow
def test_answered_and_the_roc_curve_meet_brute_force_on_many_classes():
    model, data = linear(2, 8, 200, gain=60)
    x, y, eps = data["x"], data["y"], 0.08
    least = -bench.rejection_threshold(-log_odds(model(data["x_val"])), 0.2)
    scores, clean = model(disc(x, eps)), log_odds(model(x))
    surest_wrong = log_odds(scores).masked_fill(scores.argmax(2) == y[:, None], -torch.inf).amax(1)
    holds = (clean >= least) & (surest_wrong < least)
    answered = holds & (log_odds(model(disc(x, eps / 2))) >= least).all(1)
    assert percent(answered) < percent(holds) - 3

    result = evaluate(
        model, data, eps=eps, reject_rate=0.2, answer_within=0.5, attack="worst-case,roc"
    )
    assert figure(result, defense="confidence") == pytest.approx(percent(holds), abs=1)
    assert figure(result, "answered", defense="confidence") == pytest.approx(
        percent(answered), abs=1
    )
    for line in result.detection.itertuples():
        threshold = clean.sort(descending=True).values[round(200 * line.tpr) - 1]
        assert line.clean == pytest.approx(100 * line.tpr)
        expected = percent((clean >= threshold) & (surest_wrong < threshold))
        assert line.accuracy == pytest.approx(expected, abs=1)
    negatives = surest_wrong[surest_wrong > -torch.inf]
    auc = roc_auc_score([1] * len(x) + [0] * len(negatives), torch.cat([clean, negatives]))
    assert result.detection["auc"].tolist() == pytest.approx([auc] * 2, abs=0.01)
    curve = result.roc
    assert area(curve["fpr"], curve["tpr"]) == pytest.approx(auc, abs=0.01)


@pytest.mark.slow
def test_answered_meets_its_closed_form_for_several_labels():
    model, data = linear(12, 3, 150, gain=20)
    data |= {"y": (model(data["x"]) > 0).long(), "y_val": (model(data["x_val"]) > 0).long()}
    room, shift = model(data["x"]).abs(), 0.02 * model.weight.norm(dim=1)
    least = -bench.rejection_threshold(-model(data["x_val"]).abs().amin(1), 0.3)
    assert (shift < 2 * least).all()  # so that no label can cross the band that is rejected
    result = evaluate(model, data, eps=0.02, answer_within=1, exclusive=False, reject_rate=0.3)
    answered = percent((room - shift >= least).all(1))
    assert answered < figure(result, defense="confidence") - 5
    assert figure(result, "answered", defense="confidence") == pytest.approx(answered, abs=0.01)


class Touchy(nn.Module):
    """Says yes or no: whether the input is off the grid that all clean inputs are on."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        off = (16 * x - (16 * x).round()).abs().amax(1) > 1e-3
        return bench.Output(self.model(x), off.float())


@pytest.mark.slow
def test_a_defence_that_refuses_any_touched_input_answers_nothing():
    model, data = linear(6, 3, 8, gain=20)
    x = (16 * data["x"]).round() / 16
    given = {"x": x, "y": model(x).argmax(1)}
    settings = {"defense": "none", "norm": "linf", "eps": 0.03, "budget": "quick"}
    result = evaluate(Touchy(model), given, answer_within=0.1, **settings)
    assert (figure(result), figure(result, "answered")) == (100, 0)
    at_zero = evaluate(model, data, answer_within=0, eps=0.1, budget="quick")
    assert figure(at_zero, "answered", defense="confidence") == figure(
        at_zero, defense="confidence"
    )


class Plane(nn.Module):
    """Rejects beyond a plane, by a margin that is 0 on the other side."""

    def __init__(self, model, normal, squash):
        super().__init__()
        self.model, self.normal, self.squash = model, normal, squash

    def forward(self, x):
        return bench.Output(self.model(x), self.squash((x - 0.5) @ self.normal - 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "squash", [lambda s: (s > 0).float(), torch.relu, lambda s: 3 * s.clamp(min=0)]
)
def test_answered_finds_the_way_to_a_rejection_behind_a_one_sided_margin(squash):
    model, data = linear(256, 2, 20, gain=1)
    model.bias.data[0] += 50  # so that no input changes the class
    normal = torch.randn(256, generator=torch.Generator().manual_seed(0))
    x, y = data["x"], torch.zeros(20, dtype=torch.long)
    answered = (x - 0.5) @ normal + 0.01 * normal.abs().sum() <= 2
    settings = {"defense": "none", "norm": "linf", "eps": 0.01, "budget": "quick"}
    result = evaluate(Plane(model, normal, squash), {"x": x, "y": y}, answer_within=1, **settings)
    assert percent(answered) < figure(result) - 10
    assert figure(result, "answered") == pytest.approx(percent(answered), abs=0.01)
    assert "flat-margin" in codes(result)


@pytest.mark.slow
def test_each_example_of_a_sweep_lies_at_its_stated_distance():
    model, data = linear(2, 4, 24, gain=60)
    settings = {"reject_rate": "0.05,0.15,0.3", "keep_adversarial": True, "budget": "quick"}
    examples = evaluate(model, data, eps=0.06, norm="linf", answer_within=0.5, **settings).examples
    moved = np.stack(examples["x"]) - data["x"][examples["index"].tolist()].numpy()
    assert abs(moved).max(1) == pytest.approx(examples["evaded_at"], abs=1e-5)


@pytest.mark.slow
def test_a_sweep_is_exact_at_each_rate_and_attacks_only_what_fell_at_the_last():
    model, data = linear(20, 2, 200, gain=20)
    rates, lead = (0.05, 0.2, 0.4), leads(model, data["x"])
    shift = 0.12 * model.weight.diff(dim=0).norm()
    result, fell = evaluate(model, data, eps=0.12, reject_rate=rates), torch.ones(200, dtype=bool)
    for rate in rates:
        least, row = least_accepted_lead(model, data, rate), f"confidence@{rate}"
        holds = (lead >= least) & (lead - shift > -least)
        assert figure(result, defense=row) == pytest.approx(percent(holds), abs=0.01)
        own = result.records.query("defense == @row and attack == 'worst-case' and not shared")
        assert not own.sort_values("index")["forward"][~fell.numpy()].any()
        fell = lead - shift <= -least


NOT_NESTED = """
import torch, bench

class Side(torch.nn.Module):
    def __init__(self, sign):
        super().__init__()
        self.sign = sign
    def forward(self, scores):
        return self.sign * (scores[:, 0] - scores[:, 1])

@bench.hookimpl
def register_defenses():
    fit = lambda s: bench.Rejector(s.classifier, Side(1 if s.reject_rate < 0.5 else -1))
    return [bench.Defense(name="side", fit=fit)]
"""


@pytest.mark.slow
def test_rates_that_do_not_nest_are_each_attacked_in_full(tmp_path):
    (tmp_path / "side.py").write_text(NOT_NESTED)
    model, data = linear(20, 2, 60, gain=20)
    result = evaluate(
        model, data, eps=0.1, defense="side", reject_rate="0.4,0.6", plugin=tmp_path / "side.py"
    )
    own = result.records.query("defense == 'side@0.6' and attack == 'worst-case' and not shared")
    assert own["forward"].gt(0).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"answer_within": 1.5}, "less than or equal to 1"),
        ({"answer_within": "0,1"}, "decimal point"),
        ({"reject_rate": "0,1"}, "decimal point"),
        ({"reject_rate": "10"}, "less than 1"),
        ({"attack": "seek-rejection"}, "--answer-within"),
    ],
)
def test_a_share_that_makes_no_sense_is_refused(settings, cause):
    with pytest.raises(bench.BenchError, match=cause):
        evaluate(*linear(2, 2, 8, gain=1), eps=0.1, **settings)
