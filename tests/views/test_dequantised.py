import copy

import pytest
import torch
from torch import nn

import bench
from bench.model.copying import deep_copy
from bench.views.dequantised import float_copy

quantization = pytest.importorskip("torch.ao.quantization")
pytestmark = pytest.mark.filterwarnings("ignore")


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2)
        self.sum, self.both = (torch.ao.nn.quantized.FloatFunctional() for _ in range(2))

    def forward(self, x):
        return self.both.cat([x, self.sum.add_relu(x, self.convolution(x))], 1)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer = kind(8, 6, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.layer(x[:, 0])[0]


BODIES = {
    "fused": lambda: [nn.Conv2d(1, 4, 3, stride=2), nn.ReLU(), nn.MaxPool2d(2, 1)],
    "residual": lambda: [nn.Conv2d(1, 4, 3), nn.ReLU6(), nn.BatchNorm2d(4), Residual()],
    "1d": lambda: [nn.Flatten(1, 2), nn.Conv1d(8, 4, 3, 2, 1), nn.Hardswish(), nn.GroupNorm(2, 4)],
    "3d": lambda: [nn.Unflatten(2, (2, 4)), nn.Conv3d(1, 4, 2), nn.ELU(0.5), nn.LayerNorm(7)],
    "linear": lambda: [nn.Linear(8, 8), nn.LeakyReLU(0.3), nn.Linear(8, 8), nn.Sigmoid()],
    "lstm": lambda: [Recurrent(nn.LSTM)],
    "gru": lambda: [Recurrent(nn.GRU)],
}


def eager(model, x):
    if isinstance(model[1], nn.ReLU):
        model = quantization.fuse_modules(model, ["0", "1"])
    model = quantization.QuantWrapper(model).eval()
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare(model)
    model(x)
    return quantization.convert(model)


def fx(model, x):
    from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

    mapping = quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
    model = prepare_fx(model, mapping, (x,))
    model(x)
    return convert_fx(model)


def dynamic(model, _x):
    return quantization.quantize_dynamic(model)


def half(model, _x):
    return quantization.quantize_dynamic(model, dtype=torch.float16)


def gradient(module, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(module(x)[:, 0].sum(), x)[0]


@pytest.mark.parametrize(
    ("body", "quantise"),
    [
        *[(body, eager) for body in ("fused", "residual", "1d", "3d", "linear")],
        *[(body, fx) for body in ("fused", "residual")],
        *[(body, dynamic) for body in ("linear", "lstm", "gru")],
        ("linear", half),
    ],
)
def test_the_copy_has_the_quantised_scores_and_the_float_originals_gradient(body, quantise):
    with bench.seeded(0):
        x = (1.2 * torch.rand(64, 1, 8, 8) - 0.2).clamp_min(0)
        original = nn.Sequential(*BODIES[body](), nn.Flatten())
        original = original.append(nn.Linear(original(x).shape[1], 5)).eval()
    system = bench.Classifier(quantise(copy.deepcopy(original), x))
    before = system(x)
    floats = float_copy(system)
    assert (floats(x) - before).norm() < 0.05 * before.norm()
    expected = gradient(original, x)
    assert (gradient(deep_copy(floats), x) - expected).norm() < 0.2 * expected.norm()
    assert torch.equal(system(x), before)


def test_the_copy_saturates_where_the_model_does_and_keeps_a_slope_there():
    with bench.seeded(0):
        x = torch.rand(64, 8)
        model = eager(nn.Sequential(nn.Linear(8, 2), nn.Identity()), 0.1 * x)
    floats = float_copy(model)
    assert floats(x).detach() == pytest.approx(model(x), abs=0.02)
    assert gradient(floats, x).all()


def test_a_float_model_has_no_copy():
    assert float_copy(nn.Sequential(nn.Conv2d(1, 4, 3), Residual())) is None
