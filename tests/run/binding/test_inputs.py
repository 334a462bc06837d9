"""Colour, the channel axis, the batch size, and the items of a loader."""

import numpy as np
import pytest
import torch
from linear_toys import Function, figure
from PIL import Image
from plugin_command import bench_command
from torch import nn
from torch.utils import data

import bench

pytestmark = pytest.mark.slow

LEVELS = torch.arange(130, 250, 6)
GREY = (LEVELS / 255).view(-1, 1, 1, 1).expand(-1, 1, 6, 6)
BRIGHT = torch.ones(len(LEVELS), dtype=torch.long)
EPS = 10 / 255


def broadcasting(x):
    """Bright above 1/2. An attacker in colour moves it by 7 ε, and one in grey by ε."""
    weights = torch.tensor([4.0, -3, 0]).view(3, 1, 1)
    return ((x - torch.full((3, 1, 1), 0.5)) * weights).sum(1).mean((1, 2))


def surviving(reach):
    return pytest.approx(100 * (LEVELS / 255 - reach * EPS > 0.5).float().mean().item())


def evaluate(model, x=GREY, y=BRIGHT, **settings):
    settings = {"norm": "linf", "eps": EPS, "attack": "worst-case", "budget": "quick"} | settings
    return bench.evaluate(model, x, y, labels=["dark", "bright"], quiet=True, **settings)


def test_grey_arrays_are_attacked_in_colour_if_the_model_only_broadcasts():
    result = evaluate(Function(broadcasting))
    assert figure(result) == surviving(7)
    assert result.manifest.rows[0].signature.shape == (3, 6, 6)


def two_scores(x, *masked):
    z = broadcasting(x)
    return torch.stack([-z, z, *(torch.full_like(z, score) for score in masked)], 1)


@pytest.mark.parametrize(
    "hidden",
    [
        lambda x: (400 * two_scores(x)).softmax(1),
        lambda x: sum((scale * two_scores(x)).softmax(1) for scale in (30, 60)) / 2,
        lambda x: two_scores(x, -1e9),
        lambda x: two_scores(x, -torch.inf),
        lambda x: two_scores(x + 1e-3 * torch.randn_like(x)),
        lambda x: two_scores(x).sign(),
        lambda x: two_scores(x.repeat(1, 3, 1, 1) if x.shape[1] == 1 else x),
    ],
)
def test_a_colour_model_is_known_whatever_it_does_to_its_scores(hidden):
    result = bench.evaluate(Function(hidden), GREY.flip(0), BRIGHT, eps=0, attack="mka", quiet=True)
    assert result.manifest.input_shape == [3, 6, 6]


@pytest.mark.parametrize(
    "grey_model",
    [
        lambda x: broadcasting(x.expand(-1, 3, -1, -1)),
        lambda x: x.mean((1, 2, 3)) - 0.5,
        lambda x: x[:, 0].mean((1, 2)) - 0.5,
        lambda x: broadcasting(x.mean(1, keepdim=True)),
        lambda x: x.reshape(-1, 36).mean(1) - 0.5,
    ],
)
def test_grey_arrays_stay_grey_for_a_model_that_is_written_for_them(grey_model):
    result = evaluate(Function(grey_model))
    assert figure(result) == surviving(1) and result.manifest.input_shape == [1, 6, 6]


@pytest.mark.parametrize(
    ("forward", "flags", "reach"),
    [
        ("(x.expand(-1, 3, -1, -1) * W.view(3, 1, 1)).sum(1)", (), 7),
        ("x[:, 0] * 4 - x[:, 1] * 3", (), 7),
        ("x @ W", ("--channels", "last"), 7),
        ("x.squeeze(1).reshape(len(x), 2, 5)", (), 1),
    ],
)
def test_grey_files_are_attacked_in_the_channels_that_the_model_takes(
    tmp_path, forward, flags, reach
):
    for level in (0, *LEVELS.tolist()):
        (folder := tmp_path / "data" / str(int(level > 0))).mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 2), level).save(folder / f"{level}.png")
    (tmp_path / "m.py").write_text(
        "import torch\nW = torch.tensor([4.0, -3, 0])\nclass build(torch.nn.Module):\n"
        f"    def forward(self, x): return ({forward}).mean((1, 2)) - 0.5"
    )
    flags += "--model", f"{tmp_path}/m.py:build", "--data", tmp_path / "data", "--norm", "linf"
    flags += "--eps", EPS, "--attack", "worst-case", "--budget", "quick", "--out", tmp_path / "run"
    finished = bench_command("run", *flags)
    assert finished.status == 0, finished.err
    holding = 1 + int((LEVELS / 255 - reach * EPS > 0.5).sum())
    assert figure(bench.Result.load(tmp_path / "run"), column="correct") == holding


def test_a_module_that_scales_only_integers_is_not_given_floats_in_silence():
    def bright(x):
        return (x if x.is_floating_point() else x / 255).mean((1, 2, 3)) - 0.7

    x, y = (255 * GREY).round().byte(), (LEVELS / 255 > 0.7).long()
    settings = {"bounds": (0, 255), "levels": 256, "eps": 0}
    with pytest.raises(bench.BenchError, match="100% as uint8"):
        evaluate(Function(bright), x, y, **settings)
    assert figure(evaluate(Function(lambda x: bright(x / 255)), x, y, **settings)) == 100


def test_a_grey_model_and_a_colour_model_share_no_table():
    grey = Function(lambda x: x.reshape(len(x), 36).mean(1) - 0.5)
    with pytest.raises(bench.BenchError, match="a takes colour and b only grey"):
        evaluate({"a": Function(broadcasting), "b": grey})


@pytest.mark.parametrize("shape", [(6, 7, 9), (4, 4, 3), (3, 5, 3), (5, 6, 6, 7)])
def test_an_open_channel_axis_stops_a_run_only_where_the_norm_counts_pixels(shape):
    # Black in the first place of the last axis alone does not evade, and in all of them it does.
    model = Function(lambda x: x.flatten(1, -2)[:, 0].mean(1) - 0.3)
    x, y = torch.full((4, *shape), 0.8), BRIGHT[:4]
    assert figure(evaluate(model, x, y)) == 100
    with pytest.raises(bench.BenchError, match="--channels first or --channels last"):
        evaluate(model, x, y, norm="l0", eps=1)
    assert figure(evaluate(model, x, y, norm="l0", eps=1, channels="last")) == 0
    assert figure(evaluate(model, x, y, norm="l0", eps=1, channels="first")) == 100


@pytest.mark.parametrize(
    ("shape", "moved", "bounds", "channels"),
    [
        ((6, 7, 9), False, None, "first"),
        ((6, 7, 9), True, None, "last"),
        ((5, 5, 5), False, None, None),
        ((5, 6, 2), False, [(0, 1), (0, 2)], "last"),
    ],
)
def test_the_first_convolution_or_the_bounds_show_the_channel_axis(shape, moved, bounds, channels):
    layer = nn.Conv2d(shape[-1 if moved else 0], 1, 1)
    model = nn.Sequential(
        Function(lambda x: x.movedim(-1, 1) if moved else x),
        layer,
        Function(lambda x: x.mean((1, 2, 3))),
    )
    result = evaluate(model, torch.rand(2, *shape), BRIGHT[:2], eps=0, bounds=bounds)
    assert result.manifest.rows[0].signature.channels == channels


def test_bounds_that_fit_either_end_need_the_channel_axis():
    model, x = Function(lambda x: x[:, 0, 0, 2] - 0.5), torch.full((2, 3, 4, 3), 0.55)
    bounds = [(0, 1), (0, 1), (0.52, 1)]
    with pytest.raises(bench.BenchError, match="--bounds depends on that"):
        evaluate(model, x, BRIGHT[:2], eps=0.1, bounds=bounds)
    figures = [
        figure(evaluate(model, x, BRIGHT[:2], eps=0.1, bounds=bounds, channels=channels))
        for channels in ("first", "last")
    ]
    assert figures == [0, 100]


def test_a_batch_dependent_model_is_judged_in_batches_of_the_stated_size():
    model = Function(lambda x: x[:, 0] - x[:, 0].mean())
    x = torch.rand(700, 1, generator=torch.Generator().manual_seed(0))
    y = (x[:, 0] > 0.5).long()
    with pytest.raises(bench.BenchError, match="--batch-size"):
        evaluate(model, x, y)
    answers = torch.cat([model(batch) > 0 for batch in x.split(7)])
    result = evaluate(model, x, y, batch_size=7, eps=0, attack="mka")
    assert figure(result, "clean", "correct") == (answers == y).sum()
    assert result.manifest.rows[0].signature.batch_size == 7


def test_items_of_three_parts_are_refused_and_further_keys_are_named():
    model = Function(lambda x: x.mean((1, 2, 3)) - 0.5)
    with pytest.raises(bench.BenchError, match="have 3 parts"):
        evaluate(model, data.TensorDataset(GREY, 1 - BRIGHT, BRIGHT), None)
    items = data.StackDataset(image=GREY, weight=LEVELS, label=BRIGHT)
    assert "Not used from the items of x: weight." in evaluate(model, items, None).manifest.notes


def test_a_stream_that_can_be_read_once_gives_its_figure():
    class Once(data.IterableDataset):
        items = zip(GREY, BRIGHT, strict=True)

        def __iter__(self):
            return self.items

    result = evaluate(Function(lambda x: x.mean((1, 2, 3)) - 0.5), Once(), None)
    assert figure(result) == surviving(1)


@pytest.mark.parametrize("name", ["norm", "budget", "device", "target", "out"])
def test_an_empty_setting_is_refused(name):
    with pytest.raises(bench.BenchError, match=f"--{name} is empty"):
        evaluate(nn.Identity(), np.eye(2), [0, 1], **{name: " "})
