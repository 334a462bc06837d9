"""The corrupted images, against the library applied directly."""

import sys

import numpy as np
import pytest
import torch
from digit_images import digits_problem

import bench
from bench.search.judge.admission import inputs_of
from bench_plugins import norms
from bench_plugins.norms.corruption import CorruptionBall, CorruptionParams, seed_of

library = pytest.importorskip("imagecorruptions")


def ball_of(kinds="common", **fields):
    return CorruptionBall(5, params=CorruptionParams(kinds=kinds), **fields)


def pictures(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0)) / 255


@pytest.mark.slow
def test_every_kind_and_severity_is_the_librarys_image():
    ball, x = ball_of("all", seed=3), pictures(1, 3, 32, 40)
    image = (255 * x[0]).round().byte().permute(1, 2, 0).numpy().copy()
    assert ball.kinds[:15] == ball_of().kinds == tuple(library.get_corruption_names())
    for place, kind in enumerate(ball.kinds):
        for severity in range(1, 6):
            np.random.seed(seed := seed_of(image, kind, severity, 3))
            own = {"seed": seed} if kind in ("impulse_noise", "glass_blur") else {}
            expected = library.corrupt(image, severity, kind, **own)
            made, distance = inputs_of(ball.point(place, severity, ball.origin_of(x)), x, ball)
            assert torch.equal(made[0], torch.tensor(expected).permute(2, 0, 1) / 255), kind
            assert distance == severity


@pytest.mark.slow
def test_draws_belong_to_the_sample_and_the_seed_and_leave_numpy_alone():
    x, before = pictures(3, 1, 8, 8), np.random.get_state()[1].copy()
    for kind in ball_of("all").kinds:
        together = ball_of().changed(x, kind, 3)
        assert torch.equal(together.flip(0), ball_of().changed(x.flip(0), kind, 3)), kind
        assert torch.equal(together[1:2], ball_of().changed(x[1:2], kind, 3)), kind
    for kind in ("gaussian_noise", "impulse_noise", "glass_blur", "frost"):
        assert not torch.equal(ball_of().changed(x, kind, 3), ball_of(seed=1).changed(x, kind, 3))
    assert (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize("shape", [(1, 8, 8), (28, 28), (3, 9, 40)])
def test_small_and_grey_images_keep_their_place_and_the_full_noise(shape):
    x = 0.4 + 0.2 * pictures(50, *shape)
    added = ball_of().changed(x, "gaussian_noise", 1) - x
    assert added.std() == pytest.approx(0.08, rel=0.05)  # ImageNet-C's σ at severity 1


def test_layout_bounds_and_levels_change_no_picture():
    x, points = pictures(2, 3, 32, 32), torch.tensor([[2.0, 0, 0], [0, 0, 5]])
    plain = inputs_of(points, x, ball_of("noise"))[0]
    low, width = torch.tensor([-2.0, 0, 5]), torch.tensor([4.0, 255, 1])
    domain = bench.Domain(((-2, 2), (0, 255), (5, 6)), channels="last")
    made = inputs_of(points, low + width * x.movedim(1, -1), ball_of("noise", domain=domain))[0]
    assert torch.allclose((made - low) / width, plain.movedim(1, -1), 0, 1e-5)
    coarse = inputs_of(points, x, ball_of("noise", domain=bench.Domain(levels=16)))[0]
    assert torch.allclose(coarse, (15 * plain).round() / 15)


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((64,), {}, "changes images"),
        ((2, 4, 8), {"channels": "first"}, "neither 1 nor 3 channels"),
        ((1, 8, 8), {"eps": 6}, "severity, from 1 to 5"),
        ((1, 8, 8), {"eps": 0.5}, "must be a whole number"),
        ((1, 8, 8), {"params": {"corruption": {"kinds": ["fog", "rain"]}}}, "unknown 'rain'"),
        ((1, 8, 8), {"search": "apgd"}, "--search has nothing to find"),
        ((1, 8, 8), {"threat": "transfer"}, "--threat transfer has nothing to find"),
    ],
)
def test_what_makes_no_sense_is_refused(shape, settings, message):
    model, x, y = digits_problem(4)
    with pytest.raises(bench.BenchError, match=message):
        bench.evaluate(model, x.reshape(4, *shape), y, norm="corruption", **settings)


def test_a_library_that_is_missing_or_does_not_load_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecorruptions", None)
    with pytest.raises(bench.BenchError, match=r"cannot load imagecorruptions-imaug.*libGL"):
        bench.evaluate(*digits_problem(4), norm="corruption")
    monkeypatch.setattr(norms, "library_version", lambda: "")
    with pytest.raises(bench.BenchError, match="pip install imagecorruptions-imaug"):
        bench.evaluate(*digits_problem(4), norm="corruption")
