"""A run in a finite ball, against the model called on each corrupted image."""

import numpy as np
import pandas as pd
import pytest
import torch
from digit_images import digits_problem
from linear_toys import Function, codes, figure
from typer.testing import CliRunner

import bench
from bench.cli.app import app
from bench_plugins.norms.corruption import CorruptionBall

pytest.importorskip("imagecorruptions")
pytestmark = pytest.mark.slow

KINDS, SAMPLES = ("gaussian_noise", "contrast", "pixelate"), 40
MODEL, ALL_X, ALL_Y = digits_problem(200)
X, Y = ALL_X[:SAMPLES], ALL_Y[:SAMPLES]
DEFENDED = {"defense": "confidence", "x_val": ALL_X[100:], "y_val": ALL_Y[100:]}


def run(model=MODEL, **settings):
    params = {"corruption": {"kinds": KINDS}}
    return bench.evaluate(model, X, Y, norm="corruption", params=params, **settings)


def answers(system):
    """The classes and the margins, each [kinds, 6, samples]. Severity 0 is clean."""
    ball = CorruptionBall(5)
    x = torch.cat([ball.changed(X, kind, at) if at else X for kind in KINDS for at in range(6)])
    scores, margin = system(x)
    margin = -torch.ones(len(x)) if margin is None else margin
    return scores.argmax(1).view(3, 6, -1), margin.view(3, 6, -1)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    settings = {"attack": "all", "answer_within": 0.5, "keep_adversarial": True, **DEFENDED}
    settings["out"] = tmp_path_factory.mktemp("run")
    return run(**settings), settings


def test_every_figure_is_that_of_calling_each_row_on_each_image(stored):
    result, _ = stored
    for (_, defense), system in result.systems.items():
        classes, margin = answers(system)
        rejected = margin > 0
        evaded = (classes != Y) & ~rejected
        lines = result.corruptions.query("defense == @defense")
        assert list(lines["kind"].unique()) == list(KINDS)
        assert list(lines["evaded"]) == evaded[:, 1:].sum(2).flatten().tolist()
        assert list(lines["rejected"]) == rejected[:, 1:].sum(2).flatten().tolist()
        assert np.allclose(lines["accuracy"], 100 - 100 * lines["evaded"] / SAMPLES)
        for eps in range(1, 6):
            holds = ~rejected[0, 0] & ~evaded[:, : eps + 1].any((0, 1))
            answered = holds & ~rejected[:, : eps // 2 + 1].any((0, 1))
            for attack, counted in {"worst-case": holds, "answered": answered}.items():
                assert figure(result, attack, "correct", defense=defense, eps=eps) == counted.sum()
    assert rejected[:, 1:].any() and 0 < holds.sum() < SAMPLES / 2
    least = margin.where(classes != Y, torch.inf).amin((0, 1))[classes[0, 0] == Y]
    assert result.detectors[-1].wrong == pytest.approx(least.numpy(), abs=1e-4)


def test_each_evasion_is_kept_with_its_kind_and_its_least_severity(stored):
    examples = stored[0].examples.query("defense == 'none'")
    wrong = answers(stored[0].systems[examples["model"].iloc[0], "none"])[0] != Y
    assert len(examples) > 10
    for one in examples.itertuples():
        assert one.evaded_at == wrong[:, :, one.index].any(0).nonzero().min()
        image = CorruptionBall(5).changed(X[one.index, None], one.search, int(one.evaded_at))
        assert np.array_equal(one.x, image[0]) and MODEL(image).argmax() != Y[one.index]


def test_what_does_not_fit_is_not_applicable_and_nothing_is_in_doubt(stored):
    result, _ = stored
    assert set(result.summary.query("attack == 'apgd-ce'")["status"]) == {"n/a"}
    assert "corruption has no gradient" in result.report.remarks[0]
    assert not result.failed and not any(one.too_high for one in result.diagnostics)


def test_the_table_by_kind_is_stored_resumed_reported_and_gated(stored, tmp_path, capfd):
    result, settings = stored
    written = pd.read_csv(result.folder / "corruptions.csv")
    capfd.readouterr()
    for again in (bench.Result.load(result.folder), run(**settings)):
        pd.testing.assert_frame_equal(again.corruptions, written, check_dtype=False)
        assert "Accuracy by kind (%)" in again._repr_html_()
    assert "2 of 2 shards are already in" in "".join(capfd.readouterr())
    least = figure(result, defense="confidence", eps=5)
    check = ["check", str(result.folder)]
    for floor, status in ((least, 0), (least + 1, 1)):
        assert CliRunner().invoke(app, [*check, "--floor", f"{floor}%"]).exit_code == status
    for more in (["--update"], []):
        baseline = ["--baseline", str(tmp_path / "baseline.json"), *more]
        assert CliRunner().invoke(app, [*check, *baseline]).exit_code == 0


def test_each_image_costs_one_pass_for_all_attacks_radii_and_rows_at_any_batch_size(stored):
    seen = []

    def counted(x):
        seen.append(len(x))
        return MODEL(x).detach()

    run(Function(counted), eps=1, attack="worst-case", batch_size=7, **DEFENDED)
    first = sum(seen)
    result = run(Function(counted), attack="all", batch_size=7, **DEFENDED)
    assert sum(seen) - 2 * first == SAMPLES * len(KINDS) * 4
    headlines = result.summary.query("attack == 'worst-case' and defense == 'none'")
    assert headlines["forward"].sum() == SAMPLES * (1 + len(KINDS) * 5)
    assert "zero-gradients" not in codes(result)
    figures = ["defense", "kind", "severity", "evaded", "rejected"]
    assert result.corruptions[figures].equals(stored[0].corruptions[figures])


def test_minimal_finds_the_least_severity_that_reaches_a_target():
    result = run(attack="minimal", target=8)
    reached = (answers(*result.systems.values())[0] == 8).any(0)[:, Y != 8]
    least = torch.arange(6.0)[:, None].where(reached, torch.inf).amin(0)
    right = (result.samples["clean"] == "correct").to_numpy()
    found = result.samples["evaded_at"].fillna(np.inf)
    assert least.isfinite().any() and list(found[right]) == least[right.tolist()].tolist()


def test_a_randomised_row_gets_expected_accuracies():
    def coin(x):
        scores = MODEL(x)
        return torch.where(torch.rand(len(x), 1) < 0.8, scores, -scores)

    noisy, plain = (run(model, eps=1, attack="worst-case") for model in (Function(coin), MODEL))
    expected = 0.8 * plain.corruptions["accuracy"].to_numpy()
    assert noisy.corruptions["accuracy"].to_numpy() == pytest.approx(expected, abs=4)
    assert figure(noisy) == pytest.approx(0.8 * figure(plain), abs=4)


def test_a_row_that_fails_on_a_corrupted_image_has_no_figure():
    def needs_black(x):
        return MODEL(x) / (x.flatten(1).amin(1, keepdim=True) < 0.2)

    result = run({"plain": MODEL, "fragile": Function(needs_black)}, eps=5, attack="worst-case")
    assert result.failed and set(result.corruptions["model"]) == {"plain"}
    assert figure(result, column="status", model="plain") == "ok"
    assert np.isnan(figure(result, model="fragile"))


def test_hardening_is_refused():
    with pytest.raises(bench.BenchError, match="follows gradients, and --norm corruption has none"):
        bench.harden(MODEL, ALL_X, ALL_Y, norm="corruption", eps=1)
