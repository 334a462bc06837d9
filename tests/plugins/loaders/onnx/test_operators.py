"""Exported layers, hard steps, branches and dynamic quantisation keep their translation."""

import logging
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from model_files import save_onnx
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

import bench
from bench.views.translation import Translated, with_translation
from bench_plugins.loaders import ONNX

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

X = torch.rand(5, 4, 6, 6, generator=torch.Generator().manual_seed(0))
ANY_BATCH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}}


def loaded(path):
    dataset = bench.Dataset(labels=bench.Labels(("a", "b"), (0, 1), True), test=None)
    source = {"source": str(path), "input_shape": tuple(X.shape[1:]), "params": None}
    return ONNX.load(bench.LoaderSetup(dataset=dataset, **source)).bind(bench.Signature())


def gradient(model):
    x = X.clone().requires_grad_()
    scores = model(x)
    return torch.autograd.grad((scores * torch.linspace(-1, 2, scores.shape[1])).sum(), x)[0]


class Flat(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x).flatten(1)


class Rows(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.recurrent = kind(24, 5, batch_first=True, **options)

    def forward(self, x):
        return self.recurrent(x.reshape(-1, 6, 24))[0]


def scattered(x):
    values, indices = x.topk(2, 1)
    return torch.zeros_like(x).scatter(1, indices, values)


LAYERS = {
    "repeat": lambda: lambda x: x.repeat(1, 3, 1, 2),
    "rnn": lambda: Rows(nn.RNN, nonlinearity="relu", bidirectional=True),
    "gru": lambda: Rows(nn.GRU, bidirectional=True),
    "lstm": lambda: Rows(nn.LSTM, bidirectional=True, num_layers=2),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2, dilation=2),
    "response norm": lambda: nn.LocalResponseNorm(3, alpha=1.0),
    "shuffle": lambda: nn.PixelShuffle(2),
    "winners": lambda: scattered,
    "chosen": lambda: lambda x: x.gather(1, x.argmin(1, keepdim=True)),
    "levels": lambda: lambda x: functional.one_hot((4 * x).long(), 4).cumsum(-1) * x[..., None],
    "sums": lambda: lambda x: torch.einsum("bchw,bcwv->bhv", x.tril(1), x).prod(1),
    "crop and reflect": lambda: lambda x: functional.pad(x, (-1, 2, 1, -2), mode="reflect"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_an_exported_layer_has_onnxruntimes_values_and_the_modules_gradient(tmp_path, name):
    with bench.seeded(0):
        module = Flat(LAYERS[name]()).eval()
    model = loaded(save_onnx(module, X[:2], tmp_path / "m.onnx", **ANY_BATCH))
    assert model.notes == ()
    torch.testing.assert_close(model.searched(X), model.judged(X))
    torch.testing.assert_close(gradient(model.searched), gradient(module))


def one_node(path, operator, constants=(), before=(), **attributes):
    """`before` is a shape that the input gets first."""
    helper, domain = onnx.helper, "" if onnx.defs.has(operator) else "ai.onnx.ml"
    named = {f"c{at}": value for at, value in enumerate(constants) if value is not None}
    names = [f"c{at}" if f"c{at}" in named else "" for at in range(len(constants))]
    named |= {"in": np.int64(before or X.shape), "out": np.int64([len(X), -1])}
    nodes = [
        helper.make_node("Reshape", ["x", "in"], ["a"]),
        helper.make_node(operator, ["a", *names], ["b"], domain=domain, **attributes),
        helper.make_node("Reshape", ["b", "out"], ["y"]),
    ]
    stored = [onnx.numpy_helper.from_array(value, name) for name, value in named.items()]
    x, y = (helper.make_tensor_value_info(n, 1, s) for n, s in (("x", X.shape), ("y", None)))
    graph = helper.make_graph(nodes, "graph", [x], [y], stored)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path


def test_attributes_that_torch_never_exports_give_what_onnxruntime_gives(tmp_path):
    draws = np.random.default_rng(0)

    def drawn(*shape):
        return draws.normal(0, 0.3, shape).astype("f")

    def recurrent(gates, sides):
        weights = [drawn(sides, 3 * gates, 24), drawn(sides, 3 * gates, 3), drawn(sides, 6 * gates)]
        return [*weights, np.int32([6, 1, 3, 6, 4]), drawn(sides, 5, 3)]

    steps, kernel = {"before": (6, 5, 24), "hidden_size": 3}, [drawn(4, 2, 3, 4), drawn(2)]
    peeping = [*recurrent(4, 2), drawn(2, 5, 3), drawn(2, 9)]
    rows = {"before": (5, 144)}
    linear = rows | {"coefficients": drawn(288), "intercepts": drawn(2), "targets": 2}
    svm = rows | {"coefficients": drawn(2), "rho": drawn(1), "support_vectors": drawn(288)}
    svm |= {"n_supports": 2, "kernel_params": [0.02, 0.5, 2.0]}
    gap = {"imputed_value_floats": drawn(144), "replaced_value_float": float(X[0, 0, 0, 1])}
    for operator, constants, attributes in [
        ("LinearRegressor", [], linear),
        *[("SVMRegressor", [], svm | {"kernel_type": kind}) for kind in ("RBF", "POLY", "LINEAR")],
        ("Imputer", [], rows | gap),
        ("LSTM", peeping, steps | {"direction": "bidirectional"}),
        ("GRU", recurrent(3, 1), steps | {"direction": "reverse"}),
        ("RNN", recurrent(1, 1), steps),
        ("LRN", [], {"size": 3, "alpha": 2.0, "bias": 0.5}),
        ("ConvTranspose", kernel, {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", kernel, {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ("ConvTranspose", kernel, {"strides": [2, 3], "output_shape": [12, 16]}),
        ("ConvTranspose", kernel, {"strides": [2, 2], "pads": [0, 2, 1, 0]}),
        ("SpaceToDepth", [], {"blocksize": 2}),
    ]:
        model = loaded(one_node(tmp_path / "m.onnx", operator, constants, **attributes))
        assert model.searched is not None, model.notes
        assert torch.allclose(model.searched(X), model.judged(X), atol=1e-5), (operator, attributes)


def test_top_k_breaks_ties_as_onnxruntime_does(tmp_path):
    module = Flat(lambda x: x.flatten(1).round().topk(9).indices.float())
    model = loaded(save_onnx(module, X[:2], tmp_path / "m.onnx", **ANY_BATCH))
    assert torch.equal(model.searched(X), model.judged(X))


def test_indices_go_straight_from_one_torch_call_to_the_next(tmp_path):
    calls = {}

    class Spy(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            calls[function.__name__] = args, result
            return result

    module = Flat(lambda x: functional.one_hot(scattered(x).argmax(1), 4).float())
    model = loaded(save_onnx(module, X[:2], tmp_path / "m.onnx", **ANY_BATCH))
    with Spy():
        model.searched(X)
    assert calls["scatter"][0][2] is calls["topk"][1].indices
    assert calls["one_hot"][0][0] is calls["argmax"][1] and "__bool__" not in calls


class Branching(nn.Module):
    def forward(self, x):
        x = x.flatten(1)
        for _ in range(x.size(1) // 48):
            x = x * 0.5 + 0.25
        if x[:, 0].max() > 0.44:
            return x[:, :2]
        return -x[:, 2:4]


@pytest.mark.filterwarnings("ignore")
def test_each_input_takes_its_own_branch_and_nothing_is_certified(tmp_path):
    x = X.clone()
    x[::2, 0, 0, 0] = 0
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {2: "height"}}}
    path = save_onnx(torch.jit.script(Branching()), x[:1], tmp_path / "m.onnx", **axes)
    assert {"If", "Loop"} <= {node.op_type for node in onnx.load(path).graph.node}
    model = loaded(path)
    torch.testing.assert_close(model.searched(x), model.judged(x))
    assert (model.judged(x)[:, 0] < 0).tolist() == [True, False, True, False, True]
    with pytest.raises(bench.NotApplicable, match="which of its nodes run"):
        torch.export.export(model.searched, (x[:1],))


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantisation_keeps_the_gradient_and_is_not_certified(
    tmp_path, monkeypatch, per_channel
):
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])  # or it adds its own
    from onnxruntime.quantization import quantize_dynamic

    with bench.seeded(0):
        layers = [nn.Conv2d(4, 4, 3, padding=1), Flat(Rows(nn.LSTM, bidirectional=True))]
        module = nn.Sequential(*layers, nn.Linear(60, 3)).eval()
    path = save_onnx(module, X[:2], tmp_path / "m.onnx", **ANY_BATCH)
    quantize_dynamic(path, path, per_channel=per_channel)
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert {"ConvInteger", "DynamicQuantizeLSTM", "MatMulInteger"} <= operators
    model = loaded(path)
    assert isinstance(with_translation(model, X, bench.Domain())[0], Translated)
    assert (gradient(model.searched) - gradient(module)).norm() < 0.05 * gradient(module).norm()
    assert torch.equal(model.judged(X / 9)[:1], model.judged(torch.cat([X[:1] / 9, X]))[:1])
    with pytest.raises(bench.NotApplicable, match="not exact"):
        torch.export.export(model.searched, (X,))


def test_static_quantisation_keeps_its_translation_where_8_bit_products_saturate(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])
    from onnxruntime.quantization import quantize_static

    with bench.seeded(0):
        module = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))
    path = save_onnx(module, X[:2], tmp_path / "m.onnx", **ANY_BATCH)
    quantize_static(path, path, SimpleNamespace(get_next=[None, {"x": X.numpy()}].pop))
    model = loaded(path)
    assert isinstance(with_translation(model, X, bench.Domain())[0], Translated)
    with pytest.raises(bench.NotApplicable, match="multiplies quantised values"):
        torch.export.export(model.searched, (X,))


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(X[0].numel(), 3)

    def forward(self, x):
        x = x.flatten(1)
        return self.layer((x + 0.1 * torch.randn_like(x)) * (torch.rand_like(x) < 0.9))


class Masked(Noisy):
    """Rules a class out with a score of −∞."""

    def __init__(self, noise):
        super().__init__()
        self.noise = noise

    def forward(self, x):
        scores = super().forward(x) if self.noise else self.layer(x.flatten(1))
        return torch.cat([scores, torch.full_like(scores[:, :1], -torch.inf)], 1)


@pytest.mark.parametrize("noise", [False, True])
def test_a_graph_with_an_infinite_score_keeps_its_gradient(tmp_path, noise):
    model = loaded(save_onnx(Masked(noise).eval(), X[:2], tmp_path / "m.onnx", **ANY_BATCH))
    network, _ = with_translation(model, X, bench.Domain())
    x = X.clone().requires_grad_()
    scores = network(x).scores
    assert scores[:, -1].isneginf().all()
    assert torch.autograd.grad(scores[:, 0].sum(), x)[0].any()


def test_a_random_graph_has_its_modules_mean_gradient(tmp_path):
    with bench.seeded(0):
        module = Noisy().eval()
        model = loaded(save_onnx(module, X[:2], tmp_path / "m.onnx", **ANY_BATCH))
        network, (note, *_) = with_translation(model, X, bench.Domain())
        x = X.repeat(100, 1, 1, 1).requires_grad_()
        slopes = torch.autograd.grad(network(x).scores[:, 0].sum(), x)[0].flatten(1).mean(0)
    torch.testing.assert_close(slopes, 0.9 * module.layer.weight[0], rtol=0.1, atol=0)
    assert "no certificates" in note
