"""A few samples without a gradient, which the probe of the first ones does not meet."""

import pytest
import torch
from linear_toys import figure
from torch import nn

import bench

pytestmark = pytest.mark.slow


class PartlyCut(nn.Linear):
    """Linear everywhere. Where the first value is high, most or all of the gradient is cut."""

    def __init__(self, kept):
        super().__init__(16, 4)
        self.kept = kept

    def forward(self, x):
        scores = 10 * super().forward(x - 0.5)
        cut = torch.from_numpy(scores.detach().numpy().copy())
        wrong_way = cut - self.kept * (scores - cut)
        return torch.where(x[:, :1] > 0.7, wrong_way, scores)


@pytest.mark.parametrize("kept", [0, 0.01])
def test_they_fall_as_the_closed_form_says(kept):
    torch.manual_seed(0)
    model, x, eps = PartlyCut(kept), 0.1 + 0.8 * torch.rand(300, 16), 0.04
    x[:, 0] = torch.where(torch.arange(300) < 270, 0.3, 0.9)
    with torch.no_grad():
        top, y = model(x).max(1)
        reach = 10 * eps * torch.cdist(model.weight, model.weight, p=1)[y]
        holds = (top[:, None] - model(x) >= reach).all(1)
    result = bench.evaluate(model, x, y, attack="worst-case", norm="linf", eps=eps)
    assert (~holds[270:]).sum() >= 10
    # A gradient that points the wrong way leaves only queries, which may miss a narrow corner.
    assert 0 <= figure(result, column="correct") - int(holds.sum()) <= (kept > 0)
