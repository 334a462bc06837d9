"""A vote in a run: its figures, the probability of its certificates, and what is refused."""

import json

import loans
import pytest
import torch
from linear_toys import Function, distance_to_boundary, figure, linear_problem
from plugin_command import bench_command
from sklearn.tree import DecisionTreeClassifier
from smoothed_models import SIGMA, at_distances, evaluate_smoothed, half_spaces
from torch import nn

import bench

MODEL, X, Y = linear_problem(classes=3, shape=(12,), samples=30)
QUICK = {"eps": 0.1, "budget": "quick"}
SENTENCE = "are statistical: each sample's is false with a probability of at most 0.002"


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    settings = {"attack": "worst-case,minimal", "eps": "0.01,0.1", "budget": "quick"}
    out, params = tmp_path_factory.mktemp("run"), {"cohen": {"alpha": 0.002}}
    return evaluate_smoothed(MODEL, X, Y, params=params, certify=True, out=out, **settings)


def test_certified_samples_hold_and_never_add_more_than_they_do_to_the_worst_case(certified):
    samples = certified.samples[certified.samples.defense == "smoothing"]
    assert (samples.certified_to.fillna(0) <= distance_to_boundary(MODEL, X, Y, "l2").numpy()).all()
    for eps in (0.01, 0.1):
        lower = figure(certified, "certified", defense="smoothing", eps=eps)
        held = samples[f"correct_at_{eps}"]
        assert lower == pytest.approx(100 * (held * (samples.certified_to >= eps)).mean())
        assert 0 < lower <= figure(certified, defense="smoothing", eps=eps)


def test_a_certified_sample_on_which_the_vote_abstains_counts_only_when_it_answers():
    x, y = at_distances([0.25 * SIGMA] * 20), torch.zeros(20, dtype=torch.long)
    x[-1, 0], y[-1] = -1, 1
    result = evaluate_smoothed(half_spaces(), x, y, eps=0.1 * SIGMA, bounds=(-1, 1), certify=True)
    assert result.samples.certified_to.notna().sum() >= 18
    lower, clean = (figure(result, name, defense="smoothing") for name in ("certified", "clean"))
    assert 10 < lower <= clean < 70


def test_a_vote_that_seldom_abstains_is_not_credited_with_more_than_its_clean_chance():
    """It answers 93 calls in 100, so about half of the samples show no abstention in a trial."""
    x, y = at_distances([0.42 * SIGMA] * 39 + [-1]), torch.tensor([0] * 39 + [1])
    settings = {"eps": 0.05 * SIGMA, "bounds": (-1, 1), "budget": "quick", "certify": True}
    result = evaluate_smoothed(half_spaces(), x, y, **settings)
    names = "certified", "worst-case", "clean"
    lower, upper, clean = (figure(result, name, defense="smoothing") for name in names)
    assert 80 < lower <= upper <= clean < 100


def test_a_close_vote_is_not_evaded_by_asking_it_often():
    """Each sample is certified, though its true class has only three votes in five."""
    x, y = at_distances([0.25 * SIGMA] * 5 + [-1]), torch.tensor([0] * 5 + [1])
    settings = {
        "eps": 0.1 * SIGMA,
        "bounds": (-1, 1),
        "attack": "square,adaptive",
        "budget": "quick",
    }
    assert evaluate_smoothed(half_spaces(), x, y, **settings).samples.evaded_at.isna().all()


def test_tables_the_manifest_and_the_page_show_the_probability(certified):
    assert bench_command("report", certified.folder).status == 0
    for name in ("table.md", "table.tex", "report.html"):
        text = " ".join((certified.folder / name).read_text().replace("&#39;", "'").split())
        assert SENTENCE in text, name
    rows = json.loads((certified.folder / "manifest.json").read_text())["rows"]
    assert [(row["sigma"], row["failure_probability"]) for row in rows] == [(None, 0), (0.1, 0.002)]
    line = {"defense": "smoothing", "eps": 0.1}
    assert figure(certified, "certified", "failure_probability", **line) == 0.002


def test_the_summary_of_several_seeds_has_the_probability():
    table = evaluate_smoothed(MODEL, X[:3], Y[:3], certify=True, seed="0,1", **QUICK).summary
    assert table.failure_probability.dropna().tolist() == [0.001]


def test_minimal_gives_the_certified_curve_alone(certified):
    curve = certified.curve[certified.curve.defense == "smoothing"].set_index("eps")
    assert curve.worst_case.isna().all() and curve.certified.is_monotonic_decreasing
    at_radius = figure(certified, "certified", defense="smoothing", eps=0.1)
    assert curve.certified[0.1] == pytest.approx(at_radius, abs=2)


@pytest.mark.parametrize("other", ["none", "confidence"])
def test_the_bare_model_is_certified_only_if_it_or_another_defence_is_named(certified, other):
    assert "only the vote" in figure(certified, "certified", "note", defense="none", eps=0.1)
    settings = {"defense": f"smoothing,{other}", "x_val": X[10:], "y_val": Y[10:]}
    both = evaluate_smoothed(MODEL, X[:4], Y[:4], certify=True, **settings, **QUICK)
    assert figure(both, "certified", "failure_probability", defense="none") == 0


def test_all_spares_a_vote_the_attacks_that_ignore_rejection_unless_they_are_named():
    table = evaluate_smoothed(MODEL, X[:3], Y[:3], attack="all,apgd-ce", **QUICK).summary
    left_out = table[table.status == "n/a"]
    assert set(left_out.attack) == {"apgd-t", "fab-t", "square"}
    assert set(left_out.defense) == {"smoothing"}
    assert left_out.note.str.contains("name it in --attack").all()


def test_the_same_command_continues_the_run_and_another_sigma_is_refused(tmp_path):
    first, again = (evaluate_smoothed(MODEL, X[:6], Y[:6], out=tmp_path, **QUICK) for _ in "ab")
    assert again.summary.equals(first.summary)
    with pytest.raises(bench.BenchError, match="smoothing"):
        evaluate_smoothed(MODEL, X[:6], Y[:6], 0.11, out=tmp_path, **QUICK)


def test_a_reject_rate_is_said_to_change_nothing_and_a_sweep_has_one_row():
    result = evaluate_smoothed(MODEL, X[:4], Y[:4], reject_rate="0.1,0.2", **QUICK)
    assert "a vote abstains by its own test" in result.manifest.notes[-1]
    assert [row.defense for row in result.manifest.rows] == ["none", "smoothing"]
    assert "may reject" not in str(result)


def after(function):
    return nn.Sequential(MODEL, Function(function))


def rescaled_if_any_is_large(x):
    """Clean inputs never are, so only the noise makes it depend on the batch."""
    return MODEL(x / 255 if x.max() > 0.8 else x)


REFUSED = {
    "Give the deviation of its noise": {"sigma": None},
    "cannot be stacked": {"defense": "confidence+smoothing", "x_val": X, "y_val": Y},
    "a step outside it": {"defense": "smoothing+squeezing", "x_val": X, "y_val": Y},
    "leave out @0.2": {"defense": "smoothing@0.2"},
    "not l0": {"norm": "l0", "eps": 1},
    "exclude each other": {"y": MODEL(X).detach() > 0, "exclusive": False},
    "randomised itself": {"model": after(lambda scores: scores + torch.randn(3))},
    "depends on the rest of the batch": {"model": Function(rescaled_if_any_is_large)},
    "may not be independent": {"model": Function(lambda x: MODEL(x - x.mean(0) / 9)), "samples": 1},
    "rejects inputs itself": {"model": after(lambda s: bench.Output(s, -s.abs().sum(1)))},
    "can only be called": {"queries": 1000},
    "randomised, so no file": {"export": "pt2"},
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_void_the_vote_or_its_certificate_is_refused(cause, tmp_path):
    with pytest.raises(bench.BenchError, match=cause):
        evaluate_smoothed(**{"model": MODEL, "x": X, "y": Y} | QUICK | REFUSED[cause], out=tmp_path)


def test_a_model_that_takes_integers_is_refused(tmp_path):
    pixels = (255 * X).round().to(torch.uint8)
    program = torch.export.export(
        nn.Sequential(Function(lambda x: x / 255), MODEL),
        (pixels,),
        dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
    )
    torch.export.save(program, path := tmp_path / "bytes.pt2")
    with pytest.raises(bench.BenchError, match="takes integers"):
        evaluate_smoothed(str(path), pixels.float(), Y, 20, eps=20, bounds=(0, 255), levels=256)


def test_a_table_is_refused():
    rows = loans.loans(20)
    y = torch.arange(20) % 2
    with pytest.raises(bench.BenchError, match="no valid rows of a table"):
        evaluate_smoothed(loans.linear(), rows, y, features=loans.FEATURES, **QUICK)


def test_a_floor_that_leans_on_the_certificate_names_its_probability(tmp_path):
    evaluate_smoothed(after(torch.detach), X[:6], Y[:6], certify=True, out=tmp_path, **QUICK)
    found = bench_command("check", tmp_path, "--floor", "10")
    assert found.status == 0
    assert "whatever the attacks missed, at a failure probability of 0.001" in found.out


@pytest.mark.parametrize("param", ['"sigma": 0.1', '"votes": 256'])
def test_a_baseline_passes_the_same_vote_and_tells_another_from_a_weaker_attack(
    certified, tmp_path, param
):
    check = "check", certified.folder, "--baseline", (baseline := tmp_path / "baseline.json")
    assert bench_command(*check, "--update").status == bench_command(*check).status == 0
    baseline.write_text(baseline.read_text().replace(param, f"{param}5"))
    assert "the defence gives other outputs" in bench_command(*check).out


def test_an_audit_says_that_it_cannot_test_a_vote():
    vote = "--defense", "smoothing", "--set", "smoothing.sigma=0.1"
    model = "--model", "small", "--set", "small.steps=100"
    found = bench_command("audit", *vote, *model, "--budget", "quick", "--samples", "3")
    assert "a vote averages a planted evasion away" in " ".join(found.out.split())


def test_what_is_proved_of_a_bare_tree_is_not_credited_to_its_vote():
    tree = DecisionTreeClassifier(max_depth=2, random_state=0).fit(X.numpy(), Y.numpy())
    result = evaluate_smoothed(tree, X[:8].numpy(), Y[:8].numpy(), eps=0.01, budget="quick")
    proved = result.samples.groupby("defense").certified_to.count()
    assert proved["none"] > 0 == proved["smoothing"]
    assert [one.rows[0][1] for one in result.diagnostics if one.too_high] == ["smoothing"]
