"""A run that read its model in another way than the baseline did is not compared with it."""

import json

import pytest
import torch
from torch import nn

import bench

pytestmark = pytest.mark.slow

X = torch.tensor([[0.2], [0.45], [0.55], [0.8]])


class Guarded(nn.Module):
    def forward(self, x):
        return {"logits": torch.cat([0.5 - x, x - 0.5], 1), "doubt": 0.02 - (x[:, 0] - 0.5).abs()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = {margin: tmp_path_factory.mktemp("run") for margin in ("doubt", "none")}
    for margin, out in folders.items():
        settings = {"attack": "apgd-ce", "eps": 0.06, "budget": "quick", "scores": "logits"}
        bench.evaluate(Guarded(), X, (X[:, 0] > 0.5).long(), margin=margin, out=out, **settings)
    return folders


@pytest.mark.parametrize(("then", "now"), [("doubt", "none"), ("none", "doubt")])
def test_a_margin_that_has_come_or_gone_is_refused_until_the_update(check, runs, then, now):
    check(runs[then], "--update")
    assert check(runs[then]).status == 0
    refused = check(runs[now])
    assert refused.status == 2
    assert "rejection margin" in refused.err and "--margin" in refused.err
    assert check(runs[now], "--update").status == check(runs[now]).status == 0


@pytest.mark.parametrize(
    ("field", "value", "status", "text"),
    [
        ("shape", "3x8x8", 2, "input shape is 1, not 3x8x8"),
        ("exclusive", False, 2, "--multi-label"),
        ("classes", "1, 0", 2, "classes are [0, 1], not [1, 0]"),
        ("columns", "age", 2, "features file"),
        ("batch_size", 16, 2, "--batch-size 16"),
        ("dtype", "float64", 0, "takes float32, not float64"),
        ("scores", "output_0", 0, "'logits', not 'output_0'"),
    ],
)
def test_another_reading_is_refused_and_another_form_noted(
    check, runs, tmp_path, field, value, status, text
):
    check(runs["doubt"], "--update")
    stored = json.loads((tmp_path / "baseline.json").read_text())
    stored["rows"][0]["signature"][field] = value
    (tmp_path / "baseline.json").write_text(json.dumps(stored))
    checked = check(runs["doubt"])
    assert checked.status == status
    assert text in checked.out + checked.err
