import pytest
import torch
from linear_toys import figure, informative_eps, linear_problem
from torch import nn

import bench

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_every_attack_reaches_the_exact_figure_on_cuda_and_the_model_stays_put(norm):
    model, x, y = linear_problem()
    eps, exact = informative_eps(model, x, y, norm)
    result = bench.evaluate(model, x, y, norm=norm, eps=eps, device="cuda")
    assert not result.failed
    for attack in ("apgd-t", "fab-t", "adaptive", "worst-case"):
        assert figure(result, attack) == pytest.approx(exact)
    assert not model[-1].weight.is_cuda


def test_a_defended_network_gives_the_same_clean_outcomes_and_worst_case_as_on_the_cpu():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 3)
    model, x = nn.Sequential(*layers).eval(), torch.rand(200, 3, 8, 8)
    with torch.no_grad():
        model[-1].bias -= model(x).mean(0)
        y = model(x).argmax(1)
    settings = {"defense": "nr", "norm": "l2", "eps": 0.05, "budget": "quick"}
    cpu, cuda = (bench.evaluate(model, x, y, device=d, **settings) for d in ("cpu", "cuda"))
    assert not cuda.failed
    for attack in ("clean", "worst-case"):
        on_cpu = figure(cpu, attack, defense="nr")
        assert figure(cuda, attack, defense="nr") == pytest.approx(on_cpu, abs=2)
