"""The threshold that a row states is the one that it rejects by."""

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench.system.thresholds import thresholds_of

X = torch.rand(120, 4, generator=torch.Generator().manual_seed(0))


def linear(outputs):
    torch.manual_seed(0)
    model = nn.Linear(4, outputs).requires_grad_(False)
    model.weight *= 10
    model.bias.copy_(-model.weight.sum(1) / 2)
    return model


def evaluated(model, y, defense, **more):
    settings = {"attack": "mka", "eps": 0.01, "budget": "quick", "reject_rate": 0.3}
    return bench.evaluate(model, X, y, x_val=X, y_val=y, defense=defense, **settings, **more)


def rejected(result, defense):
    return (result.samples.query("defense == @defense")["clean"] == "rejected").to_numpy()


@pytest.mark.parametrize("outputs", [1, 3])
def test_confidence_states_the_models_own_probability(outputs):
    scores = (model := linear(outputs))(X)
    chances = scores.softmax(1) if outputs > 1 else torch.cat([-scores, scores], 1).sigmoid()
    result = evaluated(model, chances.argmax(1), "confidence")
    (threshold,) = result.manifest.rows[1].thresholds
    by_hand = chances.amax(1)[result.samples["index"].unique()] < threshold.value
    assert np.array_equal(by_hand, rejected(result, "confidence")) and by_hand.sum() == 36


def test_a_stack_states_each_parts_threshold_once_and_rejects_by_both():
    scores = (model := linear(3))(X)
    rules = bench.Knowledge.from_text("exactly_one(a, b, c)", ["a", "b", "c"])
    result = evaluated(
        model, scores.argmax(1), "confidence+kb-reject", rules=rules, labels=rules.labels
    )
    first, second = result.manifest.rows[1].thresholds
    assert (first.defense, second.defense) == ("confidence", "kb-reject")
    unsure = scores.softmax(1).amax(1) < first.value
    broken = rules.rule_losses_from_logits(scores).sum(1) > second.value
    by_hand = (unsure | broken)[result.samples["index"].unique()]
    assert np.array_equal(by_hand, rejected(result, "confidence+kb-reject"))
    assert (broken & ~unsure).any() and (unsure & ~broken).any()


def test_a_plugins_margin_gives_its_threshold_and_the_classifiers_layers_give_none():
    classifier, margin = nn.Threshold(7, 0), nn.Identity()
    rejector = bench.Rejector(classifier, margin)
    assert thresholds_of([rejector], ["mine"], classifier) == []
    margin.threshold = torch.tensor(0.25)
    assert [one.value for one in thresholds_of([rejector], ["mine"], classifier)] == [0.25]
