"""Where ε allows any input, a sample of another class is an evasion."""

import pytest
import torch
from linear_toys import codes, figure

import bench

X = torch.rand(6, 30, generator=torch.Generator().manual_seed(0))
Y = torch.tensor([0, 0, 0, 0, 0, 1])


class Needle(torch.nn.Module):
    """The second class holds only close to its one sample, and no slope leads there."""

    def forward(self, x):
        near = (0.01 - (x - X[-1]).abs().amax(1)).relu()
        return torch.stack([0.005 + 0 * near, near], 1)


@pytest.mark.parametrize(
    ("attack", "norm", "eps"), [("worst-case", "linf", 1), ("adaptive", "l2", 99)]
)
def test_no_sample_holds(attack, norm, eps):
    result = bench.evaluate(Needle(), X, Y, attack=attack, norm=norm, eps=eps, budget="quick")
    assert figure(result, "clean") == 100 and figure(result) == 0
    assert "flat-in-eps" not in codes(result)


def test_no_sample_of_a_randomised_model_holds():
    class Noisy(Needle):
        def forward(self, x):
            return super().forward(x) + 1e-4 * torch.rand(len(x), 2)

    result = bench.evaluate(
        Noisy(), X, Y, attack="worst-case", norm="linf", eps=1, budget="quick", draws=10
    )
    assert figure(result, "clean") == 100 and figure(result) == 0


@pytest.mark.slow
def test_a_rejected_sample_is_not_the_one_that_is_tried():
    class TwoNeedles(Needle):
        def forward(self, x):
            rejected = (0.02 - (x - X[0]).abs().amax(1)).relu()
            scores = super().forward(x) + torch.stack([0 * rejected, rejected], 1)
            return bench.Output(scores, rejected - 1e-9)

    result = bench.evaluate(
        TwoNeedles(), X, Y, attack="worst-case", norm="l2", eps=6, budget="quick"
    )
    assert figure(result) == 0
