"""Each figure's plotted values against the records, worked out here without the report's code."""

import numpy as np
import pytest
from scipy.stats import binomtest

import bench
from bench.report.figures.attack_curves import quality_against_radius
from bench.report.figures.bounds_bars import headline
from bench.report.figures.drawing import row_style
from bench.report.figures.examples import examples
from bench.report.figures.loss_scatter import losses, threshold
from bench.report.figures.rejection_tradeoff import CLEAN_REJECTION, worst_case_against
from bench.report.figures.robustness_curve import curve
from bench.report.run_groups import studies_of

pytestmark = pytest.mark.slow

DEFENSES = {"Net": "none", "Net (Rej)": "kb-reject"}


def cell(run, defense, attack="clean", threat="none", eps=0):
    where = "defense == @defense and attack == @attack and threat == @threat and eps == @eps"
    return run.records.query(f"{where} and not shared").sort_values("index")


def clean_share(run, defense, outcome="correct"):
    return 100 * (cell(run, defense)["outcome"] == outcome).mean()


def worst_case(run, defense, eps):
    evaded = run.records.query("defense == @defense and eps <= @eps and query_evaded")["index"]
    clean = cell(run, defense)
    return 100 * ((clean["outcome"] == "correct") & ~clean["index"].isin(evaded)).mean()


def test_the_bars_end_at_both_accuracies_and_have_exact_intervals(run):
    (panel,) = headline(*studies_of([run])).figure.axes
    for place, defense in enumerate(DEFENSES.values()):
        clean, worst = (bar.get_width() for bar in panel.patches[2 * place : 2 * place + 2])
        assert clean == pytest.approx(clean_share(run, defense))
        assert worst == pytest.approx(worst_case(run, defense, 0.3))
        exact = binomtest(round(0.4 * worst), 40).proportion_ci()
        assert panel.lines[place].get_xdata() / 100 == pytest.approx(list(exact))
    assert [text.get_text() for text in panel.texts[::2]] == [*DEFENSES]


def test_a_comparison_draws_every_run(sweep):
    (study,) = studies_of([*sweep.low, *sweep.high])
    expected = [
        worst_case(run, defense, 0.5)
        for runs in (sweep.low, sweep.high)
        for defense in DEFENSES.values()
        for run in runs
    ]
    dots = [x for line in headline(study).figure.axes[0].lines for x in line.get_xdata()]
    ends = [line.get_ydata()[1] for line in curve(study).figure.axes[0].lines]
    assert dots == pytest.approx(expected) and ends == pytest.approx(expected)


def test_quality_against_radius_counts_rejections_as_safe_only_under_attack(run):
    figures = {drawing.name: drawing.figure for drawing in quality_against_radius([run])}
    figures["radius-worst-case"], checked = run.plot(), 0
    for threat in ("white-box", "transfer", "worst-case"):
        for panel in figures[f"radius-{threat}"].axes:
            for line in panel.lines:
                defense, attack = DEFENSES[line.get_label()], panel.get_title().lower()
                attacked = [
                    100 * (cell(run, defense, attack, threat, eps)["outcome"] != "evaded").mean()
                    if attack
                    else worst_case(run, defense, eps)
                    for eps in (0.3, 0.6)
                ]
                assert list(line.get_xdata()) == [0, 0.3, 0.6]
                assert line.get_ydata() == pytest.approx([clean_share(run, defense), *attacked])
                checked += 1
    assert checked == 8


def test_repeats_are_averaged_against_the_radius(sweep):
    *_, drawing = quality_against_radius(sweep.low)
    cells = [cell(run, "none", "adaptive", "white-box", 0.5) for run in sweep.low]
    mean = np.mean([100 * (records["outcome"] != "evaded").mean() for records in cells])
    assert drawing.figure.axes[0].lines[0].get_ydata()[1] == pytest.approx(mean)


def test_multi_label_quality_is_f1_and_a_missing_worst_case_is_not_drawn(multi_label):
    (drawing,) = quality_against_radius([multi_label])
    expected = multi_label.summary["f1_main"].dropna()
    assert list(drawing.figure.axes[0].lines[0].get_ydata()) == list(expected)
    assert list(losses(multi_label)) == []
    with pytest.raises(bench.BenchError, match="No row has a worst case"):
        multi_label.plot()


def test_the_losses_are_the_records_and_tau_parts_rejected_from_accepted(run):
    (drawing,) = losses(run)
    attacks = [("apgd-ce", "white-box"), ("adaptive", "white-box"), ("apgd-ce", "transfer")]
    cells = [cell(run, "kb-reject"), *(cell(run, "kb-reject", *pair, 0.3) for pair in attacks)]
    for panel, records in zip(drawing.figure.axes, cells, strict=True):
        *outcomes, tau = panel.lines
        for line in outcomes:
            own = records[records["outcome"] == line.get_label()]
            assert np.array_equal(line.get_xydata(), own[["constraint_loss", "supervision_loss"]])
        beyond = records["constraint_loss"] > tau.get_xdata()[0]
        assert beyond.equals(records["outcome"] == "rejected")


def test_no_tau_is_drawn_for_a_margin_of_another_kind(run):
    plain, defended = (c for key, c in run.cells.items() if key.attack == "clean")
    assert threshold(plain) is None
    other = type(defended)(defended.key, "ok", records=defended.records.eval("margin = wrongness"))
    assert threshold(other) is None


def test_examples_are_the_kept_inputs_with_the_rules_that_they_break(run):
    (drawing,) = examples(run)
    right = cell(run, "kb-reject").query("outcome == 'correct'")["index"]
    records = cell(run, "kb-reject", "apgd-ce", "white-box", 0.3)
    records = records[records["index"].isin(right)]
    evaded = records.query("outcome == 'evaded'").nlargest(4, "supervision_loss")
    rejected = records.query("outcome == 'rejected'").nlargest(4, "constraint_loss")
    assert len(evaded) and len(rejected)
    kept = np.load(run.folder / "adversarial" / "small-kb-reject_white-box_apgd-ce_0.3_0.npz")
    truth = cell(run, "kb-reject").set_index("index")["truth"]
    shown = [*evaded.to_dict("records"), *rejected.to_dict("records")]
    for panel, record in zip(drawing.figure.axes, shown, strict=True):
        assert (panel.images[0].get_array() == kept["x"][kept["index"] == record["index"]]).all()
        text = " ".join(panel.texts[0].get_text().split())
        true = run.manifest.labels[np.frombuffer(truth[record["index"]], np.int8).argmax()]
        assert text.startswith(f"Sample {record['index']}: {true} →")
        assert f"φ = {record['constraint_loss']:.3g}" in text
        if record["outcome"] == "rejected":
            assert all(f"✗ {rule[:15]}" in text for rule in record["broken_rules"].splitlines())


def test_there_are_no_examples_unless_the_run_kept_them(sweep):
    assert list(examples(sweep.low[0])) == []


def test_the_worst_case_is_plotted_at_the_measured_rejection(sweep):
    (drawing,) = worst_case_against(CLEAN_REJECTION, [sweep.low, sweep.high])
    plain, defended = drawing.figure.axes[0].containers
    assert list(plain[0].get_xdata()) == [0]
    for place, runs in enumerate((sweep.low, sweep.high)):
        rejected = [clean_share(run, "kb-reject", "rejected") for run in runs]
        worst = [worst_case(run, "kb-reject", 0.5) for run in runs]
        assert defended[0].get_xydata()[place] == pytest.approx([np.mean(rejected), np.mean(worst)])
        bar = defended[2][1].get_segments()[place]
        assert np.ptp(bar[:, 1]) == pytest.approx(2 * np.std(worst, ddof=1))


def test_rows_differ_without_colour(run):
    first = run.manifest.rows[0]
    rows = [
        first.model_copy(update={"model": model, "defense": defense})
        for model in "abcde"
        for defense in ("none", "b", "c", "d", "e", "f")
    ]
    styles = [row_style(row, rows) for row in rows]
    assert len({(style["marker"], style.get("linestyle")) for style in styles}) == len(rows)
