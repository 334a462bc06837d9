"""What all the rivals must do: keep to the rate on any model, and not overstate robustness."""

from dataclasses import replace
from uuid import uuid4

import pytest
import torch
from digits_defenses import CLASSES, TEST, TRAIN, VAL, evaluate, fitted, setup_of, trained_network
from linear_toys import codes, figure
from loans import FEATURES, encoded, loans
from model_files import save_onnx
from sklearn.ensemble import RandomForestClassifier
from torch import nn
from written_attacks import survivors

import bench
import bench.testing
from bench.plugin.setups import rate_suffix
from bench_defenses import CONFIDENCE, CPR, DNR, MAHALANOBIS, NR, SQUEEZING

RIVALS = [CONFIDENCE, MAHALANOBIS, SQUEEZING, DNR, CPR]
UNTUNED = {"dnr": {"c": 10, "gamma": 0.02}, "nr": {"c": 10, "gamma": 0.02}}
each_rival = pytest.mark.parametrize("defense", RIVALS, ids=lambda defense: defense.name)


@each_rival
def test_it_passes_the_plugin_checks(defense):
    bench.testing.check_defense(defense, **UNTUNED.get(defense.name, {}))


@each_rival
@pytest.mark.parametrize("exclusive", [True, False])
def test_it_rejects_a_tenth_of_the_validation_data_even_with_unknown_labels(defense, exclusive):
    hidden = torch.rand(TRAIN.y.shape, generator=torch.Generator().manual_seed(0)) < 0.3
    train = bench.Split(TRAIN.inputs(), TRAIN.y.masked_fill(hidden, -1))
    defended = fitted(defense, None, exclusive, UNTUNED.get(defense.name), train=train)
    assert (defended(VAL.inputs()).margin > 0).sum() in (19, 20)


@pytest.mark.parametrize("defense", [MAHALANOBIS, SQUEEZING, DNR, CPR, NR], ids=lambda d: d.name)
def test_reject_rates_share_one_fit(defense, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path))
    setup, key = setup_of(defense, params=UNTUNED.get(defense.name)), uuid4().hex
    for rate in 0.05, 0.2:
        defended = defense.fit(replace(setup, reject_rate=rate, cache_key=key + rate_suffix(rate)))
        assert 0 <= 200 * rate - (defended(VAL.inputs()).margin > 0).sum() <= 1
    assert len(list(tmp_path.rglob("*.crc32"))) == 1


@pytest.mark.slow
@each_rival
def test_the_worst_case_is_as_low_as_under_an_attack_written_for_it(defense):
    name, x, y = defense.name, TEST[:25].inputs(), CLASSES[TEST.index[:25]]
    params = UNTUNED.get(name, {})
    left = survivors(name, fitted(defense, params=params), x, y, bench.Ball.of("l2", 0.6), 20)
    result = evaluate(name, samples=25, norm="l2", eps=0.6, budget="quick", params={name: params})
    assert figure(result, defense=name) <= 4 * left.sum() < 50
    assert not codes(result) & {"zero-gradients", "nan-gradients", "flat-margin", "hard-steps"}
    # Unless the race knows of the rounding, it trusts its gaps and skips what queries evade.
    remedies = {remedy for view in result.manifest.rows[1].stand_ins for remedy in view.remedies}
    assert ("that method" in remedies) == (name == "squeezing")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["forest", "onnx"])
def test_a_model_without_layers_is_defended_on_its_scores(kind, tmp_path):
    def flat(split):
        return split.inputs().flatten(1), CLASSES[split.index]

    if kind == "forest":
        model = RandomForestClassifier(5, min_samples_leaf=5, random_state=0).fit(*flat(TRAIN))
    else:
        model = save_onnx(trained_network()[1:], flat(VAL)[0][:2], tmp_path / "model.onnx")
    x_val, y_val = flat(VAL)
    given = {"x_val": x_val, "y_val": y_val, "attack": "none", "eps": 0.1}
    given["params"] = {"dnr": UNTUNED["dnr"]}
    result = bench.evaluate(model, *flat(TEST), defense="mahalanobis,dnr,squeezing", **given)
    assert " ".join(str(result).split()).count("so the defence reads its scores") == 2
    for name in "mahalanobis", "dnr", "squeezing":
        assert 0 < figure(result, "clean", "rejected", defense=name) < 50


@pytest.mark.slow
def test_all_work_on_a_table_of_features():
    rows, others = loans(100), loans(200, seed=1)
    inputs = torch.tensor(encoded(others)).float()
    with bench.seeded(0):
        model = nn.Sequential(nn.BatchNorm1d(9, momentum=1), nn.Linear(9, 2))
    optimiser = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs), torch.tensor(others.granted.values)).backward()
        optimiser.step()
    given = {"x_val": others, "features": FEATURES, "attack": "none", "eps": 0.1}
    result = bench.evaluate(model.eval(), rows, defense=[one.name for one in RIVALS], **given)
    for defense in RIVALS:
        assert 0 < figure(result, "clean", "rejected", defense=defense.name) < 25
