"""Hardening for a vote."""

import json

import pytest
from linear_toys import figure
from weak_features import TEST, TRAIN, VAL, fragile

import bench

FOR_A_VOTE = {
    "x_val": VAL[0][:30], "y_val": VAL[1][:30], "norm": "l2", "eps": 0.24, "budget": "quick",
    "defense": "smoothing", "steps": 60, "learning_rate": 0.1,
}  # fmt: skip


def record_in(folder):
    return json.loads((folder / "hardening.json").read_text())


def test_it_trains_with_the_votes_noise_and_shows_the_vote_before_and_after(tmp_path, capsys):
    """The fragile model's boundary is 0.22 from the samples, and a better one's is 0.37."""
    test = {"x_test": TEST[0][:40], "y_test": TEST[1][:40]}
    bench.harden(fragile(), *TRAIN, certify=True, out=tmp_path, **test, **FOR_A_VOTE)
    record, result = record_in(tmp_path), bench.Result.load(tmp_path)
    assert (record["settings"]["method"], record["settings"]["sigma"]) == ("noise", 0.12)
    assert {row.sigma for row in result.manifest.rows} == {None, 0.12}
    given, *trained = (one["certified"] for one in record["checkpoints"])
    before, after = (
        figure(result, "certified", model=name, defense="smoothing") for name in ("before", "after")
    )
    assert max(trained) > given + 30 and after > before + 30
    said = " ".join(capsys.readouterr().err.split())
    assert f"The certified accuracy went from {before:.1f}% to {after:.1f}%" in said


@pytest.mark.parametrize("given", [{"sigma": 0.2}, {"params": {"smoothing": {"sigma": 0.2}}}])
def test_either_sigma_serves_for_both_also_without_test_data(given, tmp_path):
    bench.harden(fragile(), *TRAIN, out=tmp_path, quiet=True, **FOR_A_VOTE | {"steps": 1}, **given)
    record = record_in(tmp_path)
    assert record["settings"]["sigma"] == 0.2 and record["checkpoints"][0]["certified"] is not None


def test_a_hardening_for_another_vote_is_not_continued(tmp_path):
    settings = FOR_A_VOTE | {"steps": 1, "out": tmp_path, "quiet": True}
    bench.harden(fragile(), *TRAIN, **settings)
    with pytest.raises(bench.BenchError, match="other parameters of the vote"):
        bench.harden(fragile(), *TRAIN, params={"smoothing": {"votes": 64}}, **settings)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"norm": "linf"}, "Give --sigma"), ({"max_clean_drop": 1}, "a vote never runs")],
)
def test_what_has_no_meaning_for_a_vote_is_refused(changes, message):
    with pytest.raises(bench.BenchError, match=message):
        bench.harden(fragile(), *TRAIN, **FOR_A_VOTE | changes)
