"""Whether the highest score wins, or each label has its own threshold."""

import numpy as np
import pytest
import torch
from linear_toys import Function, figure
from plugin_command import bench_command
from torch import nn

import bench

pytestmark = pytest.mark.slow

# Each sample has one value of 0.6 to 0.9 and two of 0.2. A label is on where its value is over 1/2.
CLASSES = torch.arange(30) % 3
ONE_HOT = nn.functional.one_hot(CLASSES)
HIGH = torch.linspace(0.6, 0.9, 30)
X = torch.where(ONE_HOT == 1, HIGH[:, None], 0.2)
EPS = 0.22
BY_LABEL = 100 * (HIGH - EPS > 0.5).float().mean().item()
BY_HIGHEST = 100 * (HIGH - EPS > 0.2 + EPS).float().mean().item()


def model(*head, threshold=0.5):
    layer = nn.Linear(3, 3)
    layer.weight.data, layer.bias.data = 6 * torch.eye(3), torch.full((3,), -6.0 * threshold)
    return nn.Sequential(layer, *head)


def evaluate(model, y, **settings):
    settings = {"attack": "worst-case", "budget": "quick", "certify": True} | settings
    result = bench.evaluate(model, X, y, norm="linf", eps=EPS, quiet=True, **settings)
    return figure(result), figure(result, "certified")


def test_a_sigmoid_head_on_a_matrix_of_labels_is_judged_label_by_label():
    assert BY_LABEL < BY_HIGHEST
    assert evaluate(model(nn.Sigmoid()), ONE_HOT) == pytest.approx((BY_LABEL, BY_LABEL))


@pytest.mark.parametrize(
    ("head", "certified"),
    [
        (lambda z: 1 / (1 + torch.exp(-z)), True),
        (lambda z: (z, z.sigmoid()), True),
        (lambda z: z.sigmoid().clamp(1e-6, 1 - 1e-6), False),
        (lambda z: (z.sigmoid() + (2 * z).sigmoid()) / 2, False),
    ],
)
def test_a_sigmoid_head_counts_in_any_spelling(head, certified):
    figures = evaluate(model(Function(head)), ONE_HOT)
    assert figures[: 1 + certified] == pytest.approx([BY_LABEL] * (1 + certified))


@pytest.mark.parametrize("head", [lambda z: 100 * z.sigmoid(), nn.functional.logsigmoid])
def test_one_score_that_never_changes_sign_is_no_logit(head):
    with pytest.raises(bench.BenchError, match=r"never changes sign.*100% of the clean"):
        evaluate(model(Function(lambda z: head(z[:, 0]))), ONE_HOT[:, 0])


def test_a_logit_that_misses_a_class_on_every_sample_is_judged_as_it_is():
    timid = model(Function(lambda z: z[:, 0]), threshold=2)
    assert evaluate(timid, ONE_HOT[:, 0]) == pytest.approx((200 / 3, 200 / 3))


def test_a_saturated_softmax_is_not_taken_for_sigmoids():
    confident = model(Function(lambda z: (500 * z).softmax(1)))
    assert evaluate(confident, CLASSES) == pytest.approx((BY_HIGHEST, BY_HIGHEST))


@pytest.mark.parametrize(
    "exclusive", [model(nn.Softmax(1)), model(nn.LogSoftmax(1)), model(threshold=0)]
)
def test_one_hot_labels_need_no_setting_where_the_model_has_no_threshold(exclusive):
    assert evaluate(exclusive, ONE_HOT) == pytest.approx((BY_HIGHEST, BY_HIGHEST))


def test_logits_with_class_indices_need_no_setting():
    assert evaluate(model(), CLASSES) == pytest.approx((BY_HIGHEST, BY_HIGHEST))


@pytest.mark.parametrize(("open_", "y"), [(model(), ONE_HOT), (model(nn.Sigmoid()), CLASSES)])
def test_a_rule_that_is_left_open_stops_the_run_until_it_is_stated(open_, y):
    with pytest.raises(bench.BenchError, match=r"--exclusive.*--multi-label"):
        evaluate(open_, y)
    assert evaluate(open_, y, multi_label=True) == pytest.approx((BY_LABEL, BY_LABEL))
    assert evaluate(open_, y, exclusive=True) == pytest.approx((BY_HIGHEST, BY_HIGHEST))


@pytest.mark.parametrize(
    ("level", "lead", "ties"), [(7.9, 1e-4, 1), (5.9, 2e-5, 1), (5.9, 0.01, 0)]
)
def test_no_lead_is_certified_that_sigmoids_may_round_to_a_tie(level, lead, ties):
    layer = nn.Linear(1, 2)
    layer.weight.data = torch.tensor([[1.0], [0.0]])
    layer.bias.data = torch.tensor([level - lead - 0.01, level])
    network, x = nn.Sequential(layer, nn.Sigmoid()), torch.zeros(2, 1)
    settings = {"attack": "fab-t", "budget": "quick", "certify": True, "bounds": (0, 1)}
    result = bench.evaluate(
        network, x, [1, 1], norm="linf", eps=0.01, exclusive=True, quiet=True, **settings
    )
    assert figure(result, "certified") == 100 * (1 - ties)


def test_models_with_different_rules_share_no_table():
    with pytest.raises(bench.BenchError, match="Run each on its own"):
        evaluate({"a": model(nn.Sigmoid()), "b": model(nn.Softmax(1))}, ONE_HOT)


def test_contradicting_settings_are_refused():
    with pytest.raises(bench.BenchError, match="contradict"):
        evaluate(model(), ONE_HOT, exclusive=True, multi_label=True)


def test_the_flag_wins_over_the_config_file_and_the_data_file(tmp_path):
    np.savez(tmp_path / "d.npz", x=X, y=ONE_HOT, exclusive=True)
    (tmp_path / "m.py").write_text("import torch\nbuild = lambda: torch.nn.Identity()")
    (tmp_path / "b.toml").write_text('model = "m.py:build"\ndata = "d.npz"\nexclusive = true')
    flags = "--config", tmp_path / "b.toml", "--eps", 0, "--out", tmp_path / "run"
    finished = bench_command("run", *flags, "--attack", "mka", "--multi-label")
    assert "(multi-label)" in finished.out
    assert bench.Result.load(tmp_path / "run").manifest.rows[0].signature.exclusive is False


@pytest.mark.parametrize("problem", ["multi_label_classification", "single_label_classification"])
def test_the_problem_type_of_a_transformers_model_is_its_rule(problem):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], num_labels=4, problem_type=problem
    )
    with bench.seeded(0):
        network = transformers.ResNetForImageClassification(config).eval()
        x = torch.rand(12, 3, 8, 8)
    logits = network(x).logits
    y = logits.argmax(1)
    right = ((logits > 0) == nn.functional.one_hot(y, 4)).all(1) | problem.startswith("single")
    result = bench.evaluate(network, x, y, eps=0, attack="mka", quiet=True)
    assert figure(result, "clean") == pytest.approx(100 * right.float().mean().item())
    assert result.manifest.exclusive == problem.startswith("single")
