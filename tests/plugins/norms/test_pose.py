"""Rotation and translation, against scipy and against a fine grid."""

from functools import cache

import numpy as np
import pytest
import torch
from digit_images import digits_problem
from linear_toys import Function, figure
from scipy import ndimage

import bench
from bench_plugins.norms.pose import PoseBall, PoseParams

LIMITS = {"degrees": 10, "pixels": 0.3}
GRID = torch.cartesian_prod(*[torch.linspace(-1, 1, 21)] * 3)


def ball_of(domain=None, **params):
    return PoseBall(1.0, params=PoseParams(**params), domain=domain or bench.Domain())


def in_pose(model, x, y, **settings):
    settings = {"params": {"pose": LIMITS}, "attack": "worst-case", "budget": "quick"} | settings
    return bench.evaluate(model, x, y, norm="pose", **settings)


@cache
def nearest_on_the_grid():
    """For each digit, the least ε at which a point of the grid is misclassified."""
    model, x, y = digits_problem()
    nearest = []
    for one, own in zip(x, y, strict=True):
        moved = ball_of(**LIMITS).inputs(GRID, one.expand(len(GRID), 1, 8, 8))
        nearest.append(GRID.abs().amax(1).where(model(moved).argmax(1) != own, torch.inf).min())
    return torch.stack(nearest)


def test_it_turns_and_shifts_an_oblong_image_as_scipy_does():
    x = torch.rand(1, 1, 7, 12, generator=torch.Generator().manual_seed(0))
    points = torch.tensor([[1, 0, 0], [0, 1, -0.5]])
    moved = ball_of(degrees=20, pixels=2).inputs(points, x.repeat(2, 1, 1, 1))
    options = {"order": 1, "mode": "grid-constant"}
    turned = ndimage.rotate(x[0, 0].numpy(), 20, reshape=False, **options)
    shifted = ndimage.shift(x[0, 0].numpy(), (1, -2), **options)
    assert moved[:, 0].numpy() == pytest.approx(np.stack([turned, shifted]), abs=1e-5)


def test_layout_and_bounds_change_no_picture_and_no_move_changes_no_value():
    x = torch.rand(2, 3, 7, 12, generator=torch.Generator().manual_seed(0))
    points = torch.tensor([[0.7, -1, 0.3], [0, 0, 0]])
    low, width = torch.tensor([-2.0, 0, 5]), torch.tensor([4.0, 255, 1])
    domain = bench.Domain(((-2, 2), (0, 255), (5, 6)), channels="last")
    last = low + width * x.movedim(1, -1)
    moved = ball_of(domain).inputs(points, last)
    assert torch.allclose(
        (moved - low) / width, ball_of().inputs(points, x).movedim(1, -1), 0, 1e-5
    )
    assert torch.equal(moved[1], last[1])


@pytest.mark.slow
@pytest.mark.parametrize("given", ["gradients", "scores", "labels"])
def test_the_worst_case_is_within_a_point_of_a_fine_grid(given):
    model, x, y = digits_problem()
    shown = {
        "gradients": model,
        "scores": Function(lambda x: model(x).detach()),
        "labels": Function(lambda x: 2 * torch.eye(10)[model(x).argmax(1)] - 1),
    }
    result, holds = in_pose(shown[given], x, y), int(nearest_on_the_grid().isinf().sum())
    assert 20 < holds < figure(result, "clean") - 20
    assert figure(result) == pytest.approx(holds, abs=1)
    assert "Pose, ε = 1 (up to 10° of rotation and 0.3 px of shift)" in str(result)


@pytest.mark.slow
def test_no_point_of_the_grid_is_clearly_nearer_than_what_minimal_finds():
    found = in_pose(*digits_problem(30), attack="minimal").samples["evaded_at"].fillna(np.inf)
    assert (found.to_numpy() <= 1.03 * nearest_on_the_grid()[:30].numpy()).all()


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((64,), {}, r"changes images, and inputs of shape \(64,\) are none"),
        ((1, 8, 8), {"eps": 15}, "a share from 0 to 1, and 1 is up to 10° of rotation"),
        ((1, 8, 8), {"params": {"pose": {"degrees": 0, "pixels": 0}}}, "nothing could move"),
    ],
)
def test_what_makes_no_sense_is_refused(shape, settings, message):
    model, x, y = digits_problem(4)
    with pytest.raises(bench.BenchError, match=message):
        in_pose(model, x.reshape(4, *shape), y, **settings)


def test_a_plugins_own_pose_stays_in_use_and_the_caption_says_so(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import bench\n"
        "from bench_plugins.norms.convex import LinfBall\n"
        "@bench.hookimpl\n"
        "def register_norms():\n"
        "    return [bench.Norm(name='pose', title='Mine', ball=LinfBall)]\n"
    )
    result = in_pose(*digits_problem(4), plugin=tmp_path / "mine.py", params={}, eps=1)
    assert result.manifest.norm.title == "Mine" and figure(result) == 0
    assert "its norm 'pose' is used in the place of that of kb-bench" in result.report.caption
