import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.quiver import Quiver
from sklearn.metrics import f1_score

import bench
from bench.plugin.registry import Registry
from bench.run import experiments
from bench.run.selection import checked_registry
from bench.run.settings import settings_from
from bench.system.seeding import seeded
from bench_plugins.experiments.domain_knowledge import (
    claims,
    digits_study,
    everything,
    figures,
    pairing,
    protocol,
    tables,
    toy,
    trace,
    tuning,
)


@pytest.fixture
def reproduce(tmp_path, monkeypatch):
    """Runs an experiment on models that are trained for only a few steps."""
    load, brief = experiments.load_dataset, {"steps": 100, "width": 32, "learning_rate": 0.02}

    def load_briefly(*arguments):
        params = dict.fromkeys(digits_study.MODELS, brief)
        return replace(load(*arguments), models=("small+c",), params=params)

    monkeypatch.setattr(experiments, "load_dataset", load_briefly)

    def run(name, **chosen):
        setup = bench.ExperimentSetup(
            size="small",
            out=tmp_path,
            device=torch.device("cpu"),
            seed=0,
            _chosen=settings_from(chosen),
        )
        with seeded(0):
            return Registry().experiments.get(name).run(setup)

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
    saved, save = [], toy.save_figure
    for module in (toy, trace):
        monkeypatch.setattr(
            module, "save_figure", lambda figure, path: saved.append(figure) or save(figure, path)
        )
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
    means = pd.read_csv(tmp_path / "runs.csv").groupby("weight")["f1"].mean()
    assert means[0.01] > means[100]
    assert line.split("|")[2].strip() == "0.01"


def test_tables_average_splits_and_seeds_beside_the_published_figures(
    reproduce, monkeypatch, pages, tmp_path
):
    monkeypatch.setitem(tables.SIZES, "small", tables.Size(50, 2, samples=10, budget="quick"))
    animals = protocol.published("animals")
    paper = {
        "clean": {"small+c": animals["clean"]["tl+c"]},
        "attacks": {"small+c/kb-reject": animals["attacks"]["tl+c/kb-reject"]},
    }
    monkeypatch.setattr(tables, "published", lambda task: paper)
    monkeypatch.setattr(tables, "radius", lambda *_: 0.4)
    text = reproduce("tables")
    assert "at ε = 0.4 in L2" in text and "for larger images at ε = 0.5." in text
    (runs,) = pages
    assert set(runs[0].records["index"]) != set(runs[1].records["index"])
    lines = pd.concat(run.summary for run in runs).query("defense == 'kb-reject'")
    for threat, theirs in (("white-box", 47.8), ("transfer", 56.0)):
        ours = lines[(lines["attack"] == "apgd-ce") & (lines["threat"] == threat)]["accuracy"]
        assert f"{spread(ours)} ({theirs})" in text
    assert "(0.2134 ± 0.0160)" in text
    clean = [bench.Result.load(tmp_path / f"clean-{n}").summary.iloc[0] for n in range(3)]
    assert [line["samples"] for line in clean] == [50] * 3
    assert f"{spread([line['accuracy'] for line in clean])} (99.2)" in text
    held = claims.survivors(runs[0].samples)
    for line in runs[0].summary.query("threat == 'all'").itertuples():
        assert len(held[line.model, line.defense]) == line.correct


def test_tables_give_f1_under_attack_where_labels_do_not_exclude_each_other():
    cells = [("none", "clean", 10, 80), ("transfer", "mka", 5, 60), ("all", "worst-case", 2, None)]
    summary = pd.DataFrame(cells, columns=["threat", "attack", "accuracy", "f1_main"])
    result = SimpleNamespace(summary=summary.assign(model="m", defense="none"))
    header, _, line = tables.attack_table([result], {}, "transfer", exclusive=False).splitlines()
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
    line = claims.table(SimpleNamespace(samples=samples, summary=samples)).splitlines()[2]
    # Eight to one: twice the chance of at most one head in nine tosses.
    assert line.replace(" ", "").endswith(f"|m/kb-reject|m/none|8|1|{2 * 10 / 2**9:.3f}|")


def test_the_radius_shrinks_with_photos_alone():
    dataset = SimpleNamespace(eps=(0.5,))
    cases = [("animals", "small"), ("animals", "paper"), ("cifar100", "small")]
    assert [protocol.radius(*case, dataset) for case in cases] == [0.14, 0.5, 0.5]


def test_one_command_runs_every_experiment_of_the_paper_on_the_task(
    reproduce, monkeypatch, tmp_path
):
    for part in everything.PARTS:
        stub = protocol.for_each_task(part.EXPERIMENT.name, "", "", lambda task, _: f"On {task}.")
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
    monkeypatch.setattr(trace, "SAMPLES", 20)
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
    monkeypatch.setattr(trace, "SAMPLES", 1)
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
        digits_study.SIZES, "small", digits_study.Size(2, (0.2,), 8, "quick", "quick")
    )
    monkeypatch.setattr(digits_study, "MODELS", ("small+c",))
    text = " ".join(reproduce("digits-study").split())
    assert "| rejection helps | small+c/kb-reject |" in text
    lines = pd.concat(run.summary for run in pages[0])
    for defense in ("none", *digits_study.DEFENSES):
        own = lines[lines["defense"] == defense]
        clean, worst = own.query("attack == 'clean'"), own.query("attack == 'worst-case'")
        values = (clean["accuracy"], 100 * clean["rejected"] / 8, worst["accuracy"])
        assert f"| {defense} | {' | '.join(map(spread, values))} |" in text


def test_a_claim_is_certain_only_where_the_brackets_are_apart():
    brackets = {
        ("small", "none"): (30, 35),
        ("small+c", "none"): (20, 30),
        ("small", "kb-reject"): (36, 60),
        ("small", "nr"): (float("nan"), 36),
    }
    summary = pd.DataFrame(
        {"model": model, "defense": defense, "threat": "all", "attack": attack, "accuracy": value}
        for (model, defense), ends in brackets.items()
        for attack, value in zip(("certified", "worst-case"), ends, strict=True)
    )
    lines = claims.certain(SimpleNamespace(summary=summary)).splitlines()[2:]
    assert [line.split("|")[-2].strip() for line in lines] == ["certainly not", "certain", "open"]
