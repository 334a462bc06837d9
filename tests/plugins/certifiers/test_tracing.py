import numpy as np
import pytest
import torch
from claims import Lambda, claim_of, frozen, labels_of
from torch import nn
from torch.nn import functional

import bench
from bench_plugins.certifiers.crown.neuron_bounds import bounded, lower_bounds
from bench_plugins.certifiers.crown.regions import regions_of
from bench_plugins.certifiers.crown.sparse_bounds import local_bounds
from bench_plugins.certifiers.crown.tracing import trace_network


def trace(model, shape=(3,), margin=None):
    x = torch.rand(4, *shape, generator=torch.Generator().manual_seed(0))
    claim = claim_of(frozen(model), x, torch.zeros(4, 3), labels_of(3), margin=margin)
    with torch.no_grad():
        return trace_network(claim, with_margin=True)


def through_a_view(x):
    x = x + 1
    flat = x.flatten(1)
    x[:, 0] *= -2
    return flat


def everything(x, strided, grouped, line):
    parts = [
        functional.leaky_relu(strided(x), 0.3),
        grouped(x),
        line(x.flatten(2)),
        functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        functional.avg_pool2d(x, (2, 3), divisor_override=5),
        functional.adaptive_avg_pool2d(x, (4, 2)),
        functional.avg_pool1d(x.flatten(2), 4, 3),
        functional.max_pool2d(x - 2, (3, 2), 2, 1, dilation=(1, 2), ceil_mode=True),
        functional.adaptive_max_pool2d(x, 2),
        functional.pad(x, (1, 0, 0, 2), value=0.5).permute(0, 2, 3, 1)[:, ::2] @ torch.ones(2, 3),
        torch.minimum(x[:, 0], 1 - x[:, 1]).clamp(0.2, 0.4).amin(1),
        x.mean((1, 3)) - x.sum(-1).max(1).values + torch.ones_like(x)[:, 0, :, 0],
        through_a_view(x),
    ]
    return torch.cat([part.flatten(1) for part in parts], 1)


@pytest.fixture(scope="module")
def varied():
    """A model with awkward settings of every layer, and its graph."""
    torch.manual_seed(0)
    model = Lambda(
        everything,
        nn.Conv2d(2, 3, (3, 2), (2, 3), (1, 0), (1, 2)),
        nn.Conv2d(2, 4, 2, padding="same", groups=2, bias=False, padding_mode="reflect"),
        nn.Conv1d(2, 2, 3, 4),
    )
    return model, trace(model, (2, 6, 7))


def test_the_graph_has_the_models_outputs_and_gradient_also_at_the_edges_of_windows(varied):
    model, network = varied
    x = torch.rand(5, 2, 6, 7).requires_grad_()
    expected, slopes = model(x), {}
    c = torch.randn(expected.shape)

    points = x.detach().flatten(1).double()
    for index, layer in enumerate(network.layers):
        if layer.neurons:
            slopes[index] = network.up_to(index).run(points) > 0
    assert torch.allclose(network.run(points).float(), expected, atol=1e-5)
    gradient = network.pull(c.double(), lambda index, a: a * slopes[index]).a
    assert torch.allclose(
        gradient.float(), torch.autograd.grad(expected, x, c)[0].flatten(1), atol=1e-4
    )


@pytest.mark.parametrize("norm", ["l1", "l2", "linf"])
def test_sparse_bounds_equal_dense_ones_and_hold_at_points_of_the_ball(varied, norm):
    model, network = varied
    x, ball = torch.rand(1, 2, 6, 7), bench.Ball.of(norm, 0.2)
    (region,) = regions_of(claim_of(model, x, None, None, norm, ball.eps))
    outputs = model(ball.project(x + torch.randn(200, 2, 6, 7), x))
    known, every = bounded(network, region), torch.arange(outputs.shape[1])
    for sign in (1, -1):
        sparse = local_bounds(*known, region, every, sign)
        dense = lower_bounds(known, region, sign * torch.eye(len(every)).double())[0]
        assert torch.allclose(sparse, dense, atol=1e-7)
        assert (sparse <= sign * outputs + 1e-5).all()


def test_hooks_a_padded_batch_and_a_last_softmax_are_traced_as_the_judge_runs_them():
    layer = nn.Linear(3, 3)
    layer.register_forward_pre_hook(lambda _layer, inputs: (inputs[0].flip(1),))
    model = bench.Classifier(nn.Sequential(layer, nn.Softmax(1)), "squashed")
    model.batches = (3, 3)
    model.register_forward_hook(torch.no_grad()(lambda _model, _inputs, scores: -2 * scores))
    x = torch.eye(3)
    expected = -2 * functional.linear(x.flip(1), layer.weight, layer.bias)
    assert torch.allclose(trace(model).run(x.double()).float(), expected, atol=1e-6)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return x + 1e-9 * self.calls.add_(1)


REFUSED = {
    "'mish' is not supported": lambda: nn.Mish(),
    "'mul' is not supported": lambda: Lambda(lambda x: x * x),
    "'to' is not supported": lambda: Lambda(lambda x: x.half().float()),
    "branches on its input": lambda: Lambda(lambda x: -x if x.max() > 2 else x),
    "'randn_like' can be random": lambda: Lambda(lambda x: x + torch.randn_like(x) / 1e9),
    "does not give the model's outputs": lambda: Lambda(lambda x: x - x.mean(0)),
    "leaves torch for NumPy": lambda: Lambda(lambda x: torch.from_numpy(np.round(x.numpy()))),
    "changes its own state": Counting,
    "too large: it has 12,000,000 parameters": lambda: nn.Linear(3, 3_000_000, device="meta"),
}  # fmt: skip


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause_and_prints_nothing(cause, capfd):
    with pytest.raises(bench.NotApplicable, match=cause):
        trace(REFUSED[cause]())
    assert capfd.readouterr() == ("", "")


def test_a_small_network_on_large_images_is_too_large():
    with pytest.raises(bench.NotApplicable, match="too large: bounding its first"):
        trace(nn.Sequential(nn.Conv2d(1, 4, 1), nn.ReLU(), nn.Flatten()), (1, 224, 224))


def test_the_models_own_error_is_not_taken_for_a_refusal():
    with pytest.raises(ZeroDivisionError):
        trace(Lambda(lambda x: 1 / 0))
