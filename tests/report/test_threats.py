"""Tables and figures of several radii, of curves, and of inputs outside [0, 1]."""

import numpy as np
import pytest
import torch
import toy_minimal
from linear_toys import figure, linear_problem
from plugin_command import bench_command
from torch import nn

import bench
from bench.report.adversarial_examples import gallery_of
from bench.report.terminal import terminal_text

MODEL, X, Y = linear_problem(shape=(3, 5, 5), samples=20)
RADII = [steps / 255 for steps in range(1, 11)]
USUAL = {"plugin": toy_minimal.__file__, "budget": "quick", "attack": "exact"}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    settings = USUAL | {"attack": "exact,blind", "out": tmp_path_factory.mktemp("run")}
    return bench.evaluate(MODEL, X, Y, norm="linf", eps=RADII, certify=True, **settings)


@pytest.mark.slow
def test_ten_radii_are_one_table_of_each_kind_within_80_columns(sweep):
    attacks, worst, _ = sweep.report.tables
    titles = [f"{steps}/255" for steps in range(1, 11)]
    expected = [f"{figure(sweep, eps=eps):.1f}" for eps in RADII]
    assert [column.title for column in worst.columns] == ["Clean", *titles, *titles]
    assert [shown.text for shown in worst.groups[0][0].figures[1:11]] == expected
    lines = [(line.figures[0].text, line.figures[3].text) for line in attacks.groups[0]]
    assert lines == list(zip(titles, expected, strict=True))
    assert max(map(len, terminal_text(sweep.report, 80).plain.splitlines())) <= 80


def test_the_plotted_steps_are_the_share_of_samples_beyond_each_radius(sweep):
    upper, lower = sweep.plot().axes[0].lines
    for line, distances in ((upper, sweep.samples.evaded_at), (lower, sweep.samples.certified_to)):
        assert line.get_drawstyle() == "steps-post"
        expected = [100 * (distances > eps).mean() for eps in line.get_xdata()]
        assert line.get_ydata() == pytest.approx(expected)
    assert upper.get_xdata()[upper.get_markevery()] == figure(sweep, column="median", eps=np.inf)


@pytest.mark.parametrize(
    ("bounds", "eps", "text"),
    [([0, 1], 0.2, "0.2"), ([0, 255], 8 / 255, "0.03137"), ([0, 1], 12345, "12345")],
)
def test_a_radius_is_in_255ths_only_where_it_was_meant_so(sweep, bounds, eps, text):
    protocol = sweep.manifest.protocol | {"bounds": [bounds]}
    assert sweep.manifest.model_copy(update={"protocol": protocol}).radius_text(eps) == text


@pytest.mark.slow
def test_a_run_without_radii_has_a_page_and_examples_scaled_by_the_bounds(tmp_path):
    widths = torch.tensor([1.0, 2, 4])

    class ChannelsLast(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = MODEL

        def forward(self, x):
            return self.net((x / widths + 0.5).movedim(-1, 1))

    bounds = [(-width / 2, width / 2) for width in widths.tolist()]
    result = bench.evaluate(
        ChannelsLast(), (X.movedim(1, -1) - 0.5) * widths, Y, bounds=bounds, out=tmp_path,
        keep_adversarial=True, **USUAL,
    )  # fmt: skip
    ((example, *_),) = gallery_of(result, result.manifest.rows[0]).values()
    assert example.original == pytest.approx(X[example.index].movedim(0, -1).numpy(), abs=1e-6)
    assert 0 < np.abs(example.image - example.original).max() < 0.05
    assert bench_command("report", tmp_path).status == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Median distance" in page and "figures/curve.pdf" in page and "× [-2, 2]" in page


def test_a_curve_never_replaces_a_users_file_or_outlasts_its_run(tmp_path):
    (tmp_path / "curve.csv").write_text("mine")
    with pytest.raises(bench.BenchError, match=r"curve\.csv"):
        bench.evaluate(MODEL, X, Y, out=tmp_path, **USUAL)
    (tmp_path / "curve.csv").unlink()
    bench.evaluate(MODEL, X, Y, out=tmp_path, **USUAL)
    assert len(list(tmp_path.glob("curve.*"))) == 2
    bench.evaluate(MODEL, X, Y, out=tmp_path, **USUAL | {"attack": "bounded", "eps": 0.1})
    assert not list(tmp_path.glob("curve.*"))
