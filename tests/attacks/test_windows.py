from types import SimpleNamespace

import pytest
import torch

import bench
from bench.threat.randomness import keyed_randomness
from bench_attacks.black_box.square import window_share
from bench_attacks.black_box.square_windows import L2Windows

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 20, 12), (12, 20, 3), (30,), (3, 160, 160)])
def test_l2_proposals_use_the_whole_radius_and_no_more_however_many_follow_each_other(shape):
    ball = bench.Ball.of("l2", 1).within(torch.tensor([0.4, 0.1, 0.4]))
    origin = torch.full((3, *shape), 0.5)
    origin[2] = 0  # where the box clips
    random = keyed_randomness(0, "square", torch.arange(3), origin.device)
    problem = SimpleNamespace(ball=ball, x=origin, random=random)
    windows = L2Windows(problem)
    x = windows.start(problem)
    for query in range(0, 3000, 10):
        x = windows.propose(ball, x, origin, window_share(query), random.uniform(windows.draws))
        assert ball.contains(x, origin).all()
        assert ball.length(x - origin)[:2].tolist() == pytest.approx([0.4, 0.1], rel=1e-4)
