"""Diagnostics that put the figures in doubt, and models under another name."""

import json
import shutil
from xml.etree import ElementTree

import pytest
import torch
from torch import nn

import bench


class Rounding(nn.Module):
    def forward(self, x):
        return (x * 255).round() / 255


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A plain model, and one with other weights that reads higher since it has no gradients."""
    x = torch.tensor([[0.55], [0.45], [0.9], [0.1]]).repeat(5, 1)
    folders = []
    for slope, steps in ((10.0, []), (11.0, [Rounding()])):
        linear = nn.Linear(1, 2)
        linear.weight.data = torch.tensor([[0], [slope]])
        linear.bias.data = torch.tensor([0, -slope / 2])
        folders.append(tmp_path_factory.mktemp("run"))
        bench.evaluate(
            nn.Sequential(*steps, linear), x, (x[:, 0] > 0.5).long(), out=folders[-1],
            attack="apgd-ce", norm="linf", eps=0.1, budget="quick",
        )  # fmt: skip
    return folders


def edit(path, change):
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


def outputs(checked, folder):
    return [checked.out, *((folder / f).read_text("utf-8") for f in ("check.md", "check.xml"))]


def test_a_new_doubt_fails_in_all_three_outputs(check, runs):
    assert "accepts" not in check(runs[0], "--update").out
    checked = check(runs[1])
    assert checked.status == 1
    assert checked.failures == ["model/none [zero-gradients] FAIL: the figures may be too high"]
    assert all("gradients are zero" in text for text in outputs(checked, runs[1]))
    assert "check failed" in (runs[1] / "check.md").read_text("utf-8")
    (case,) = ElementTree.parse(runs[1] / "check.xml").findall(".//testcase[failure]")
    assert case.get("name") == "[zero-gradients]"


def test_update_says_that_it_accepts_a_doubt_which_then_passes(check, runs):
    assert "now accepts [zero-gradients]" in check(runs[1], "--update").out
    checked = check(runs[1])
    assert checked.status == 0
    assert all("the baseline accepts it" in text for text in outputs(checked, runs[1]))


def test_a_doubt_that_is_accepted_for_another_row_fails(check, runs, tmp_path):
    check(runs[1], "--update")
    edit(tmp_path / "baseline.json", lambda stored: stored["rows"][0].update(defense="other"))
    assert any("[zero-gradients]" in line for line in check(runs[1]).failures)


def test_against_a_baseline_of_format_1_a_doubt_fails_like_any_other(check, runs, tmp_path):
    def as_released(stored):
        stored["bench_baseline"] = 1
        (row,) = stored["rows"]
        row["signature"] = row.pop("first_outputs")
        del row["diagnostics"]

    check(runs[0], "--update")
    edit(tmp_path / "baseline.json", as_released)
    assert check(runs[0]).status == 0
    checked = check(runs[1])
    assert checked.status == 1
    assert checked.failures == ["model/none [zero-gradients] FAIL: the figures may be too high"]
    assert all("are zero" in text for text in outputs(checked, runs[1]))


@pytest.mark.parametrize(("baseline", "now", "status"), [(1, 1, 0), (0, 1, 1)])
def test_a_renamed_model_is_held_to_its_old_row(check, runs, tmp_path, baseline, now, status):
    check(runs[baseline], "--update")
    edit(tmp_path / "baseline.json", lambda stored: stored["rows"][0].update(model="old"))
    checked = check(runs[now])
    assert (checked.status, len(checked.failures)) == (status, status)
    assert "model is compared with the baseline's old" in checked.out


def test_among_several_models_the_weights_say_which_was_renamed(check, runs, tmp_path):
    def doubled(stored):
        (row,) = stored["rows"]
        stored["rows"] = [row | {"model": "gone", "weights": "0"}, row | {"model": "old"}]

    check(runs[0], "--update")
    edit(tmp_path / "baseline.json", doubled)
    failures = check(runs[0]).failures
    assert failures and all(line.startswith("gone/none") for line in failures)


def test_a_users_own_check_file_is_not_replaced(check, runs, tmp_path):
    folder = shutil.copytree(runs[0], tmp_path / "run")
    check(folder, "--update")
    (folder / "check.md").write_text("mine")
    assert check(folder).status == 2
    assert (folder / "check.md").read_text() == "mine"
