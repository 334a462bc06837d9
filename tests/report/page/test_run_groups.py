from dataclasses import replace

import numpy as np
import pytest

from bench import Signature
from bench.report.run_groups import obstacles, studies_of
from bench.report.table_builder import clean_table, side_by_side


def altered(run, part, **changes):
    manifest = run.manifest.model_copy(update={part: getattr(run.manifest, part) | changes})
    return replace(run, manifest=manifest)


@pytest.mark.slow
def test_seeds_and_splits_are_repeats_and_reject_rates_a_sweep(sweep):
    (study,) = studies_of([*sweep.high, *sweep.low])
    assert [len(variant.runs) for variant in study.variants] == [2, 2]
    (rates,) = study.rate_sweeps()
    assert [variant.title for variant in rates] == ["Reject rate 0.05", "Reject rate 0.3"]


def test_repeats_are_shown_as_mean_and_sample_deviation(sweep):
    (study,) = studies_of(sweep.low)
    values = [run.summary.query("attack == 'worst-case'")["accuracy"].iloc[0] for run in sweep.low]
    shown = side_by_side(study, 0.5).groups[0][0].figures[2].text
    assert shown == f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}"


def test_a_figure_that_one_repeat_lacks_is_not_averaged(sweep):
    whole, other = sweep.low
    cut = replace(other, records=other.records[other.records["attack"] == "clean"])
    (study,) = studies_of([whole, cut])
    assert side_by_side(study, 0.5).groups[0][0].figures[2].text == "n/a"


@pytest.mark.slow
def test_the_clean_table_has_f1_accuracy_and_constraint_loss(run):
    clean = run.records.query("attack == 'clean' and defense == 'none'")
    ((line,),) = clean_table([run]).groups
    assert [figure.text for figure in line.figures] == [
        f"{run.summary['f1'][0]:.1f}",
        f"{100 * (clean['outcome'] == 'correct').mean():.1f}",
        f"{clean['constraint_loss'].mean():.4f}",
    ]


@pytest.mark.parametrize(
    ("part", "changes"),
    [
        ("protocol", {"rules": "other"}),
        ("fingerprints", {"attack adaptive": "other"}),
        ("settings", {"weights": "other.pt"}),
        ("settings", {"params": {"digits": {"split": 1, "labelled_percent": 5}}}),
    ],
)
def test_runs_that_differ_in_more_than_the_draw_are_not_averaged(sweep, part, changes):
    (study,) = studies_of([sweep.low[0], altered(sweep.low[1], part, **changes)])
    assert len(study.variants) == 2
    assert study.differences
    assert not study.rate_sweeps()


def test_the_same_draw_twice_is_no_repeat(run):
    (study,) = studies_of([run, replace(run, folder=run.folder / "copy")])
    assert len(study.variants) == 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"budget": "paper"}, "budget"), ({"norm": "linf"}, "norm"), ({"data": "x"}, "test data")],
)
def test_another_protocol_is_not_comparable(run, changes, cause):
    assert obstacles(run, altered(run, "protocol", **changes)) == [cause]


def test_runs_that_upsample_to_other_sizes_are_not_averaged(sweep):
    (study,) = studies_of([sweep.low[0], altered(sweep.low[1], "protocol", image_size=224)])
    assert (len(study.variants), study.differences) == (2, ["image size"])


def test_runs_that_read_the_model_differently_are_not_averaged(sweep):
    one, other = sweep.low
    read = {"signature": Signature(scores="1", batch_size=7)}
    rows = [row.model_copy(update=read) for row in other.manifest.rows]
    other = replace(other, manifest=other.manifest.model_copy(update={"rows": rows}))
    (study,) = studies_of([one, other])
    assert (len(study.variants), study.differences) == (2, ["how the models are read"])
