import re
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.quiver import Quiver
from sklearn.metrics import f1_score

import bench
from bench.plugin.registry import Registry
from bench.run import experiment_setup
from bench.run.plugin_selection import checked_registry
from bench.run.settings.settings import settings_from
from bench.runtime.seeding import seeded
from bench_plugins.experiments.domain_knowledge import (
    attack_trace,
    digits_study,
    figures,
    matched_reject_rate,
    paired_tests,
    pairing,
    protocol,
    tables,
    toy,
    tuning,
    vs_paper,
    whole_paper,
)

pytestmark = pytest.mark.slow

BRIEF = {"steps": 100, "width": 32, "learning_rate": 0.02}


def setup_in(folder, **chosen):
    return bench.ExperimentSetup(
        size="small", out=folder, device=torch.device("cpu"), seed=0, _chosen=settings_from(chosen)
    )


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    """Runs an experiment on models that are trained for only a few steps."""
    load, params = experiment_setup.load_dataset, dict.fromkeys(digits_study.MODELS, BRIEF)

    def run(name, models=("small+c",), **chosen):
        def load_briefly(*arguments):
            return replace(load(*arguments), models=models, params=params)

        monkeypatch.setattr(experiment_setup, "load_dataset", load_briefly)
        with seeded(0):
            return Registry().experiments.get(name).run(setup_in(tmp_path, **chosen))

    return run


@pytest.fixture
def pages(monkeypatch):
    """The runs that each page was asked for. Drawing it is slow, and has tests of its own."""
    asked = []
    monkeypatch.setattr(bench.ExperimentSetup, "report", lambda _, runs, *name: asked.append(runs))
    return asked


@pytest.fixture
def drawn(monkeypatch):
    """The figures that the toy problem and the trace saved."""
    saved, save = [], bench.ExperimentSetup.save_figure

    def save_and_keep(setup, figure, name):
        saved.append(figure)
        return save(setup, figure, name)

    monkeypatch.setattr(bench.ExperimentSetup, "save_figure", save_and_keep)
    return saved


def spread(values):
    return f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}"


def test_the_toy_problem_is_drawn_and_rejection_helps_with_closed_boundaries(
    reproduce, tmp_path, drawn
):
    text = reproduce("toy")
    summary = bench.Result.load(tmp_path / "closed").summary
    plain, defended = summary.query("attack == 'worst-case'")["accuracy"]
    assert defended > plain
    lines = [
        line.split("|") for line in text.splitlines() if line.startswith(("| open", "| closed"))
    ]
    assert float(lines[-1][4]) == pytest.approx(defended)
    # The attacks find what an exhaustive search of the plane finds, to within two points.
    assert all(float(line[4]) <= float(line[5]) + 2 for line in lines)
    assert (tmp_path / "toy.png").exists() and (tmp_path / "toy.pdf").exists()
    for axes, name in zip(drawn[0].axes[2:], ("open", "closed"), strict=True):
        (arrows,) = axes.findobj(Quiver)
        records = bench.Result.load(tmp_path / name).records
        blind = records.query("defense == 'none' and attack == 'mka' and not shared")
        lengths = blind.sort_values("index")["distance"][: arrows.N].to_numpy()
        assert np.hypot(arrows.U, arrows.V) == pytest.approx(lengths, abs=1e-5)


def test_folds_hold_out_each_training_sample_once_and_never_train_on_it():
    train = bench.Split(torch.rand(10, 2), torch.ones(10, 1))
    pairs = [(a.index.tolist(), b.index.tolist()) for a, b in tuning.folds(train, 0)]
    assert sorted(index for _, held in pairs for index in held) == list(range(10))
    assert all(sorted(fitted + held) == list(range(10)) for fitted, held in pairs)


def test_the_cross_validation_score_is_macro_f1():
    logits, y = torch.randn(50, 4), torch.randint(2, (50, 4))
    assert 100 * bench.macro_f1(logits, y) == pytest.approx(
        100 * f1_score(y, logits > 0, average="macro")
    )


def test_lambda_is_the_candidate_with_the_best_mean(reproduce, monkeypatch, tmp_path):
    monkeypatch.setitem(tuning.CANDIDATES, "small", (100, 0.01))
    line = reproduce("lambda").splitlines()[2]
    means = pd.read_csv(tmp_path / "runs.csv").groupby(["weight", "rules"])["f1"].mean()
    assert means[0.01].min() > means[100].max()
    assert line.replace(" ", "") == f"|small+c|0.01|–|{means[0.01].idxmax().replace(' ', '')}|"


@pytest.mark.parametrize(
    ("given", "expected"),
    [({}, (1, 1, 10)), ({"FT+C": {"constraint-weight": 7}}, (1, 7, 10))],
)
def test_other_models_follow_the_first_choice_unless_set(monkeypatch, tmp_path, given, expected):
    scores = {0.01: 50, 0.1: 55, 1: 60, 10: 56}
    runs = [
        {"model": "tl+c", "rules": rules, "weight": weight, "fold": 0, "f1": f1 - (rules == "own")}
        for rules in tuning.RULE_WEIGHTS
        for weight, f1 in scores.items()
    ]
    dataset = SimpleNamespace(models=("tl", "tl+c", "tl+cc", "ft", "ft+c"), train=None, val=None)
    monkeypatch.setattr(tuning, "_runs", lambda *_: runs)
    monkeypatch.setattr(bench.ExperimentSetup, "dataset", lambda *_, **__: dataset)
    params = tuning.choose("animals", setup_in(tmp_path, params=given)).params
    assert tuple(params[m]["constraint_weight"] for m in ("tl+c", "ft+c", "tl+cc")) == expected
    assert params["tl+c"]["rule_weights"] == params["kb-reject"]["weights"] == (1,)


def test_the_strongly_constrained_model_never_gets_the_same_lambda(monkeypatch, tmp_path):
    runs = [{"model": "tl+c", "rules": "own", "weight": w, "f1": 60 - w} for w in (1, 10)]
    dataset = SimpleNamespace(models=("tl", "tl+c", "tl+cc"), train=None, val=None)
    monkeypatch.setattr(tuning, "_runs", lambda *_: runs)
    monkeypatch.setattr(bench.ExperimentSetup, "dataset", lambda *_, **__: dataset)
    params = tuning.choose("animals", setup_in(tmp_path)).params
    assert [params[model]["constraint_weight"] for model in ("tl+c", "tl+cc")] == [1, 10]


def test_tables_use_the_chosen_lambda_on_other_splits_beside_the_published_figures(
    reproduce, monkeypatch, pages, tmp_path
):
    size = tables.Size(50, 1, 6, "quick", ("apgd-ce",), initialisations=2)
    monkeypatch.setitem(tables.SIZES, "small", size)
    monkeypatch.setattr(tables, "SPLITS", 2)
    monkeypatch.setitem(tuning.CANDIDATES, "small", (0.25,))
    animals = protocol.published("animals")
    paper = {
        "clean": {"small": animals["clean"]["tl"], "small+c": animals["clean"]["tl+c"]},
        "attacks": {"small+c/kb-reject": animals["attacks"]["tl+c/kb-reject"]},
    }
    monkeypatch.setattr(tables, "published", lambda task: paper)
    monkeypatch.setattr(tables, "radius", lambda *_: 0.4)
    text = reproduce("tables", models=("small", "small+c"))
    assert "at ε = 0.4 in L2" in text and "for larger images at ε = 0.5." in text
    (runs,) = pages
    params = runs[0].manifest.settings["params"]
    assert params["small+c"]["constraint_weight"] == 0.25
    assert (params["digits"]["split"], params["nr"]["labels"]) == (10, "seen")
    assert runs[0].manifest.rows[0].weights != runs[1].manifest.rows[0].weights
    lines = pd.concat(run.summary for run in runs).query("model == 'small+c'")
    lines = lines.query("defense == 'kb-reject' and attack == 'apgd-ce'")
    for threat, theirs in (("white-box", 47.8), ("transfer", 56.0)):
        assert f"{spread(lines[lines['threat'] == threat]['accuracy'])} ({theirs})" in text
    assert "(0.2134 ± 0.0160)" in text and "n/a" not in text
    clean = np.array(
        [
            bench.Result.load(tmp_path / f"clean-{split}-{start}").summary.query(
                "attack == 'clean'"
            )["accuracy"]
            for split in (10, 11)
            for start in (0, 1)
        ]
    )
    assert f"{spread(clean[:, 1])} (99.2)" in text
    gains = (clean[:, 1] - clean[:, 0]).reshape(2, 2).mean(1)
    assert f"{gains.mean():+.1f} ± {12.706 * abs(gains[0] - gains[1]) / 2:.1f} (+0.4)" in text
    tested = pd.concat(bench.Result.load(path).samples for path in tmp_path.glob("clean-1*"))
    unseen = setup_in(tmp_path).dataset("digits").test.index.tolist()
    right = tested[tested["index"].isin(unseen)].assign(right=lambda t: t["clean"] == "correct")
    shares = right.pivot_table("right", "index", "model")
    gain = 100 * (shares["small+c"] - shares["small"]).mean()
    assert f"samples, {len(shares)} were not in" in text and f"gains {gain:+.1f} ±" in text
    held = paired_tests.survivors(runs[0].samples)
    for line in runs[0].summary.query("threat == 'all'").itertuples():
        assert len(held[line.model, line.defense]) == line.correct


def test_at_the_matched_rate_two_defences_are_equally_accurate(tmp_path):
    def on_validation(*defenses):
        return setup_in(tmp_path).run(
            "-".join(defenses), task="digits", model="small", defense=defenses, attack="none",
            samples=300, on_validation=True, params={"small": BRIEF},
        )  # fmt: skip

    rows = ("small", "kb-reject"), ("small", "nr@0.4")
    (_, raised), second = matched_reject_rate.match_reject_rate(
        on_validation("kb-reject", "nr@0.4").records, *rows
    )
    assert raised.startswith("kb-reject@0.") and second == rows[1]
    _, first, other = on_validation(raised, "nr@0.4").summary.query("attack == 'clean'")["correct"]
    assert first == other


@pytest.mark.parametrize("name", ["lambda", "tables", "figures", "pairing", "trace"])
def test_the_papers_size_is_expected_to_take_longer(tmp_path, name, monkeypatch):
    monkeypatch.setattr(bench.ExperimentSetup, "forward_seconds", lambda *_: 1e-5)
    entry, setup = Registry().experiments.get(name), setup_in(tmp_path)
    assert 0 < entry.seconds(setup) <= entry.seconds(replace(setup, size="paper")) < 86_400


def test_the_papers_size_trains_for_its_epochs(real_data, tmp_path):
    setup = replace(setup_in(tmp_path), data=real_data("cifar100"))
    settings = protocol.data_settings("cifar100", "paper")
    # 6,401 images are 101 batches, whichever part of the data set is at hand.
    settings["params"]["cifar100"]["train_images"] = 6401
    params = setup.dataset("cifar100", **settings).params
    assert (params["tl"]["steps"], params["tl"]["learning_rate"]) == (300 * 101, 1e-5)
    assert (params["ft+c"]["tuning_steps"], params["ft+c"]["tuning_rate"]) == (100 * 101, 1e-4)


def test_tables_give_f1_under_attack_where_labels_do_not_exclude_each_other():
    cells = [("none", "clean", 10, 80), ("transfer", "mka", 5, 60), ("all", "worst-case", 2, None)]
    summary = pd.DataFrame(cells, columns=["threat", "attack", "accuracy", "f1_main"])
    summary = summary.assign(model="m", defense="none")
    header, _, line = vs_paper.attack_table(summary, {}, "transfer", exclusive=False).splitlines()
    assert line.replace(" ", "") == "|m/none|80.0|60.0|2.0|"
    assert "all main labels right" in header


def test_a_claim_is_tested_on_the_samples_where_two_rows_differ():
    evaded = {"none": range(9), "kb-reject": [0, 9]}
    samples = pd.DataFrame(
        {"model": "m", "defense": defense, "index": index, "clean": "correct"}
        | {"evaded_at": 0.5 if index in evaded[defense] else np.nan}
        for defense in evaded
        for index in range(12)
    )
    line = paired_tests.table(samples).splitlines()[2]
    # Eight to one: twice the chance of at most one head in nine tosses.
    assert re.search(
        rf"\|m/kb-reject\|m/none\|8\|1\|\+58.3\(\+.*\)\|{2 * 10 / 2**9:.3f}\|$",
        line.replace(" ", ""),
    )


def test_the_radius_shrinks_with_photos_alone():
    dataset = SimpleNamespace(eps=(0.5,))
    cases = [("animals", "small"), ("animals", "paper"), ("cifar100", "small")]
    assert [protocol.radius(*case, dataset) for case in cases] == [0.14, 0.5, 0.5]


def test_one_command_runs_every_experiment_of_the_paper_on_the_task(
    reproduce, monkeypatch, tmp_path
):
    for part in whole_paper.PARTS:
        stub = protocol.for_each_task(
            part.EXPERIMENT.name, "", "", lambda task, _: f"On {task}.", min
        )
        monkeypatch.setattr(part, "EXPERIMENT", stub)
    monkeypatch.setattr(toy, "EXPERIMENT", replace(toy.EXPERIMENT, run=lambda setup: "Toy."))
    links = re.findall(r"\((.*)/report.md\)", reproduce("domain-knowledge:animals"))
    assert links == ["toy", "lambda", "tables", "pairing", "figures", "trace"]
    assert all("On animals." in (tmp_path / name / "report.md").read_text() for name in links[1:])


@pytest.mark.parametrize("task", ["animals", "cifar100"])
def test_all_twelve_published_rows_name_models_and_defences_of_ours(task):
    registry, rows = Registry(), protocol.published(task)["attacks"]
    assert [len(figures) for figures in rows.values()] == [11] * 12
    for model, defense in (row.split("/") for row in rows):
        assert model in registry.models
        assert defense == "none" or defense in registry.defenses


@pytest.mark.parametrize("task", protocol.TASKS)
def test_each_task_takes_the_parameters_of_the_small_size(task):
    settings = settings_from(protocol.data_settings(task, "small", split=1))
    assert task in checked_registry(settings).tasks


def test_an_unknown_task_is_refused_with_the_choices():
    with pytest.raises(bench.BenchError, match="digits, animals"):
        Registry().experiments.get("tables:animal")


def test_zeta_has_its_known_value_for_a_rule_on_one_input():
    # φ = 1 − x: 0 on data at x = 1, and a mean of 0.2 when x is uniform in [0.6, 1].
    knowledge = bench.Knowledge.from_text("a", ["a"])
    train = bench.Split(torch.ones(4000, 1), torch.ones(4000, 1))
    on_data, zeta = pairing.pairing(
        lambda x: x.logit(1e-6), knowledge, train, 0.4, 0, torch.device("cpu")
    )
    assert (on_data, zeta) == pytest.approx((0, 0.2), abs=0.01)


def test_pairing_is_looser_farther_from_the_digits(reproduce, tmp_path):
    reproduce("pairing")
    runs = pd.read_csv(tmp_path / "runs.csv")
    assert (runs["ζ, width 1"] > runs["ζ, width 0.1"]).all()


@pytest.mark.parametrize("params", [{}, {"kb-reject": {"weights": [1]}}])
def test_the_trace_starts_clean_and_passes_through_what_the_judge_saw(
    reproduce, monkeypatch, tmp_path, drawn, params
):
    monkeypatch.setattr(attack_trace, "SAMPLES", 20)
    reproduce("trace", workers=2, params=params)
    lines = pd.read_csv(tmp_path / "trace.csv")
    records = bench.Result.load(tmp_path / "run").records
    records = records.query("defense == 'kb-reject' and not shared")
    beyond = records["constraint_loss"] > lines["tau"][0]
    assert beyond.equals(records["outcome"] == "rejected")
    judged = records[records["index"] == lines["index"][0]].set_index("threat")["constraint_loss"]
    for threat in ("transfer", "white-box"):
        losses = lines[lines["threat"] == threat]["constraint_loss"].to_numpy()
        assert losses[0] == pytest.approx(judged["none"], rel=1e-3)
        assert np.isclose(losses, judged[threat], rtol=1e-3).any()
    wrongness = records[records["index"] == lines["index"][0]].set_index("threat")["wrongness"]
    for place, (threat, own) in enumerate(lines.groupby("threat")):
        (true, wrong), (loss, tau) = (axes.lines for axes in drawn[0].axes[place::2])
        gaps = np.subtract(wrong.get_ydata(), true.get_ydata())
        assert np.isclose(gaps, wrongness[threat], atol=1e-3).any()
        assert loss.get_ydata() == pytest.approx(own["constraint_loss"].to_numpy())
        assert tau.get_ydata()[0] == pytest.approx(own["tau"].iloc[0])


def test_the_trace_says_when_no_sample_is_correct(reproduce, monkeypatch):
    monkeypatch.setattr(attack_trace, "SAMPLES", 1)
    untrained = {"small+c": {"steps": 1, "learning_rate": 1e-9}}
    assert "since none is correct when clean" in reproduce("trace", params=untrained)


def test_the_figures_come_from_several_radii_and_seeds(reproduce, monkeypatch, pages):
    monkeypatch.setitem(figures.SIZES, "small", figures.Size(False, 2, 4, "quick"))
    monkeypatch.setattr(figures, "RADII", (1, 2))
    assert "4 test samples, at the quick budget" in reproduce("figures")
    ((result, repeat),) = pages
    assert (result.manifest.protocol["seed"], repeat.manifest.protocol["seed"]) == (0, 1)
    assert set(result.summary["eps"]) == {0, 0.5, 1}
    assert set(result.summary["model"]) == {"small", "small+c"}
    assert any((result.folder / "adversarial").iterdir())


def test_the_digits_study_gives_every_defence_with_its_measured_rejection(
    reproduce, monkeypatch, pages
):
    monkeypatch.setitem(
        digits_study.SIZES, "small", digits_study.Size(2, (0.2, 0.5), 8, "quick", "quick")
    )
    monkeypatch.setattr(digits_study, "MODELS", ("small+c",))
    text = " ".join(reproduce("digits-study").split())
    assert "| rejection helps | small+c/kb-reject |" in text
    lines = pd.concat(run.summary for run in pages[0])
    assert len(lines.query("defense == 'kb-repair' and attack == 'worst-case'")) == 2
    at_rates = dict(zip(("", "@0.5"), text.split("Defences may reject")[1:], strict=True))
    for (suffix, text), defense in product(at_rates.items(), ("none", *digits_study.DEFENSES)):
        own = lines[lines["defense"] == defense + suffix * (defense not in ("none", "kb-repair"))]
        clean, worst = own.query("attack == 'clean'"), own.query("attack == 'worst-case'")
        values = (clean["accuracy"], 100 * clean["rejected"] / 8, worst["accuracy"])
        assert f"| {defense} | {' | '.join(map(spread, values))} |" in text


def test_a_claim_is_certain_only_where_the_brackets_are_apart():
    bounds = {
        ("small", "none"): (30, 35),
        ("small+c", "none"): (20, 30),
        ("small", "kb-reject"): (36, 60),
        ("small", "nr"): (float("nan"), 36),
    }
    summary = pd.DataFrame(
        {"model": model, "defense": defense, "threat": "all", "attack": attack, "accuracy": value}
        for (model, defense), ends in bounds.items()
        for attack, value in zip(("certified", "worst-case"), ends, strict=True)
    )
    lines = paired_tests.certain(SimpleNamespace(summary=summary)).splitlines()[2:]
    assert [line.split("|")[-2].strip() for line in lines] == ["certainly not", "certain", "open"]
