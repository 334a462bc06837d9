"""`--queries` is a hard limit on everything that a model is sent."""

import numpy as np
import pytest
import torch
from counted_models import EPS, EXACT, MODEL, SETTINGS, Counted, X, Y, labels, logits, probabilities
from linear_toys import Function, codes, figure
from plugin_command import bench_command

import bench

VALIDATION = {"x_val": X.flip(1), "y_val": MODEL(X.flip(1)).argmax(1)}


@pytest.mark.parametrize(
    ("function", "queries"), [(logits, 60), (probabilities, 60), (labels, 400)]
)
def test_the_figure_is_exact_and_the_summary_reports_every_input(function, queries):
    model = Counted(function)
    result = bench.evaluate(model, X, Y, **SETTINGS | {"attack": "all"}, queries=queries)
    assert figure(result) == EXACT
    assert result.summary["forward"].sum() == len(model.inputs)
    assert 0.85 * queries * len(X) < len(model.inputs) <= queries * len(X)
    assert model.inputs.min() >= 0 and model.inputs.max() <= 1
    assert f"at {queries} queries a sample" in result.report.tables[0].title
    assert not any(one.too_high for one in result.diagnostics)


@pytest.mark.parametrize(
    "settings",
    [
        {"eps": [EPS / 2, EPS], "defense": "confidence,squeezing", **VALIDATION},
        {"defense": "confidence", "reject_rate": "0.1,0.3", "answer_within": 0.5, **VALIDATION},
        {"attack": "square,minimal,adaptive,roc,apgd-ce"},
        {"attack": "all", "surrogate": MODEL, "budget": "quick"},
        {"target": 1, "norm": "linf", "eps": 0.1, "batch_size": 7},
        {"norm": "l0", "eps": 1},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_all_rows_attacks_and_radii_share_one_limit(settings):
    model = Counted()
    result = bench.evaluate(model, X, Y, **SETTINGS | settings, queries=60)
    assert not result.failed
    samples = result.manifest.protocol["samples"]
    assert result.manifest.queries["model"].sent == len(model.inputs) <= 60 * samples
    if "defense" in settings and "answer_within" not in settings:
        assert result.summary["forward"].sum() == len(model.inputs)
    assert max(map(len, model.batches)) <= settings.get("batch_size", np.inf)


def test_a_module_is_only_called_and_its_calls_are_counted():
    sizes = []

    def forward(x):
        assert not x.requires_grad
        sizes.append(len(x))
        return MODEL(x)

    result = bench.evaluate(Function(forward), X, Y, **SETTINGS, queries=60)
    assert figure(result) == EXACT
    assert result.summary["forward"].sum() == sum(sizes) <= 1200


def test_poses_are_scanned_on_a_grid():
    images, pose = X.view(-1, 1, 2, 3), {"pose": {"degrees": 10, "pixels": 0.05}}
    settings = SETTINGS | {"norm": "pose", "eps": 1, "params": pose, "channels": "first"}
    model = Counted(lambda x: labels(x.reshape(len(x), -1)))
    result = bench.evaluate(model, images, Y, **settings, queries=60)
    assert 0 < figure(result) == figure(bench.evaluate(MODEL, images, Y, **settings)) < 100
    assert set(result.samples["search"].dropna()) == {"grid"}
    assert 0.7 * 1200 < sum(map(len, model.batches)) <= 1200


def test_coarse_scores_do_as_well_as_labels():
    def votes(x):
        return (0.6 * np.eye(4)[labels(x)] + 0.4 * probabilities(x)).round(1)

    assert figure(bench.evaluate(votes, X, Y, **SETTINGS, queries=400)) == EXACT


def test_a_surrogates_examples_come_first():
    result = bench.evaluate(labels, X, Y, **SETTINGS, surrogate=MODEL, queries=12, budget="quick")
    assert figure(result) == EXACT


def test_the_curve_falls_from_the_clean_accuracy_to_the_worst_case(tmp_path):
    model = Counted()
    curve = bench.evaluate(model, X, Y, **SETTINGS, queries=60, out=tmp_path).query_curve
    assert curve["worst_case"].iloc[[0, -1]].tolist() == [100, EXACT]
    # By brute force: the samples that the first so many inputs of the attack have evaded.
    attack = model.inputs[-round(curve["queries"].iloc[-1] * len(X)) :]
    near = np.linalg.norm(attack[:, None] - X.numpy(), axis=2) <= EPS * (1 + 1e-4)
    evades = near & (labels(attack)[:, None] != Y.numpy())
    for line in curve.itertuples():
        fallen = evades[: round(line.queries * len(X))].any(0).sum()
        assert 100 - 100 * fallen / len(X) <= line.worst_case
    assert bench.Result.load(tmp_path).query_curve.equals(curve)
    assert (tmp_path / "queries.png").exists()


def test_a_limit_that_leaves_the_attacks_nothing_is_refused_within_it():
    for queries, words in [(1, "used up before any attack"), (4, "too few")]:
        model = Counted()
        with pytest.raises(bench.BenchError, match=words):
            bench.evaluate(model, X, Y, **SETTINGS, queries=queries)
        assert len(model.inputs) <= queries * len(X)


def test_a_random_model_is_judged_on_fresh_draws():
    random = np.random.default_rng(0)
    model = Counted(lambda x: logits(x) + random.normal(0, 0.3, (len(x), 4)))
    with pytest.raises(bench.BenchError, match="--draws"):
        bench.evaluate(model, X, Y, **SETTINGS, queries=100)
    model.batches.clear()
    result = bench.evaluate(model, X, Y, **SETTINGS | {"eps": 1e-4}, queries=150, draws=20)
    assert "randomised" in codes(result)
    assert figure(result) == pytest.approx(figure(result, "clean"), abs=5)
    assert result.summary["forward"].sum() == len(model.inputs) <= 3000


@pytest.mark.parametrize("seed", range(3))
def test_slight_noise_is_seen_in_labels_alone(seed):
    random = np.random.default_rng(seed)

    def noisy(x):
        return labels(x + random.normal(0, 0.01, x.shape))

    with pytest.raises(bench.BenchError, match="--draws"):
        bench.evaluate(noisy, X, Y, **SETTINGS, queries=100)


@pytest.mark.parametrize(
    "shown", [lambda p: p.round(2), lambda p: p * (p >= np.sort(p, 1)[:, -2:-1]), lambda p: 100 * p]
)
def test_probabilities_that_are_rounded_cut_off_or_in_percent_give_the_same_figure(shown):
    result = bench.evaluate(lambda x: shown(probabilities(x)), X, Y, **SETTINGS, queries=100)
    assert figure(result) == EXACT


def test_percentages_for_several_labels_are_not_taken_for_logits():
    y = logits(X.numpy()) > 0
    with pytest.raises(bench.BenchError, match="every label would be on"):
        bench.evaluate(lambda x: 100 / (1 + np.exp(-logits(x))), X, y, **SETTINGS, queries=60)


def test_a_model_that_depends_on_its_batch_is_refused():
    with pytest.raises(bench.BenchError, match="rest of the batch"):
        bench.evaluate(lambda x: logits(x / x.mean() / 2) * len(x), X, Y, **SETTINGS, queries=60)


def test_a_remote_model_has_a_limit_that_is_stated_before_it_is_sent_anything(capsys):
    said = []

    def model(x):
        said.append(capsys.readouterr().err)
        return logits(x)

    result = bench.evaluate(
        bench.Function(model, remote=True), X[:3], Y[:3], **SETTINGS | {"eps": 1}
    )
    assert "at most 3,000 inputs" in said[0]
    assert result.manifest.queries["model"].limit == 3000


def test_the_systems_can_be_called_freely_after_the_run():
    result = bench.evaluate(logits, X, Y, **SETTINGS, queries=10)
    x = torch.rand(500, 6, generator=torch.Generator().manual_seed(0))
    assert (result.systems["model", "none"](x).scores.argmax(1).numpy() == labels(x.numpy())).all()


def test_the_gate_holds_the_budget(tmp_path):
    def checked(*flags, **settings):
        bench.evaluate(logits, X, Y, **SETTINGS | settings, out=tmp_path / "run", overwrite=True)
        return bench_command("check", tmp_path / "run", "--baseline", tmp_path / "b.json", *flags)

    assert checked("--update", queries=40).status == checked(queries=40).status == 0
    assert "--queries is 20, not 40" in checked(queries=20).err
    assert "share the queries" in checked(queries=40, defense="confidence", **VALIDATION).err
    assert checked(attack="square", params={"square": {"queries": 5}}).status == 2
    assert not (tmp_path / "run" / "answers.sqlite").exists()
