import pytest
import torch
from torch import nn

from bench.training.hardening.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(1, 9), (6, 40), (40, 6), (128, 300)])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_a_step_keeps_the_gradients_singular_vectors_and_levels_their_values(shape, scale):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised(scale * matrix) @ right.T / max(shape) ** 0.5
    assert torch.allclose(core, core.diag().diag(), atol=1e-2)
    assert core.diag().min() > 0.67 and core.diag().max() < 1.22


def test_a_gradient_of_zeros_gives_no_direction():
    assert not orthogonalised(torch.zeros(3, 5)).any()


def test_one_rate_suits_layers_of_any_scale():
    start, gradient = torch.randn(2, 4, 7, generator=torch.Generator().manual_seed(0))
    small, large = nn.Parameter(start.clone()), nn.Parameter(1000 * start)
    small.grad, large.grad = gradient, gradient / 1000
    Muon([small, large]).step(0.1)
    assert torch.allclose(large / 1000, small, atol=1e-4)
    assert 0.06 < (small - start).norm() / start.norm() < 0.14
