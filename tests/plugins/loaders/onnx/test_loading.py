import numpy as np
import pytest
import torch
from model_files import save_onnx
from torch import nn
from torch.nn import functional

import bench
from bench_plugins.loaders import ONNX

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

X = torch.rand(5, 3, 7, 6, generator=torch.Generator().manual_seed(0))
QUICK = {"norm": "linf", "eps": 0.1, "attack": "worst-case", "budget": "quick"}


def loaded(path, shape=X.shape[1:]):
    dataset = bench.Dataset(labels=bench.Labels(("a", "b"), (0, 1), True), test=None)
    source = {"source": str(path), "input_shape": tuple(shape), "params": None}
    return ONNX.load(bench.LoaderSetup(dataset=dataset, **source)).bind(bench.Signature())


def one_node(path, operator, constants, attributes, opset=20, shape=("n", 3, 7, 6)):
    helper, names = onnx.helper, [f"c{place}" for place in range(len(constants))]
    stored = [
        onnx.numpy_helper.from_array(value.astype("f") if value.dtype == float else value, name)
        for name, value in zip(names, map(np.array, constants), strict=True)
    ]
    x, y = (helper.make_tensor_value_info(n, 1, s) for n, s in (("x", shape), ("y", None)))
    node = helper.make_node(operator, ["x", *names], ["y"], **attributes)
    graph = helper.make_graph([node], "graph", [x], [y], stored)
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


KERNEL = np.random.default_rng(0).normal(size=(3, 1, 2, 3))
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 2]}
THREE = [0.5, 1.0, 2.0]
PLAIN = """Ceil Cos Erf Exp Floor Log Reciprocal Round Sqrt Elu Gelu HardSigmoid HardSwish Softplus
Softmax GlobalAveragePool GlobalMaxPool Flatten Dropout"""
BINARY = "Add Sub Mul Div Pow Max Min Sum Clip PRelu"
NODES = [
    *[(name, [], {}) for name in PLAIN.split()],
    *[(name, [0.4], {}) for name in BINARY.split()],
    *[
        (f"Reduce{name}", [[-1, 1]], {"keepdims": 0})
        for name in ["L2", "Max", "Mean", "Min", "Sum"]
    ],
    *[
        (name, constants, WINDOW | padding)
        for name, constants in (("MaxPool", []), ("AveragePool", []))
        for padding in (
            {"pads": [1, 0, 0, 1]},
            {"pads": [1, 1, 1, 1]},
            {"auto_pad": "SAME_LOWER"},
            {"ceil_mode": 1, "strides": [3, 3]},
        )
    ],
    ("AveragePool", [], WINDOW | {"pads": [1, 0, 1, 1], "count_include_pad": 1}),
    ("Conv", [KERNEL, THREE], {"group": 3, "auto_pad": "SAME_UPPER", "strides": [2, 1]}),
    ("Conv", [KERNEL], {"group": 3, "pads": [0, 2, 1, 0], "dilations": [2, 1]}),
    ("BatchNormalization", [THREE] * 4, {"epsilon": 0.1}),
    ("InstanceNormalization", [THREE] * 2, {}),
    ("LayerNormalization", [THREE * 2] * 2, {}),
    ("Pad", [[0, 0, 1, 2, 0, 0, 0, 1], 0.3], {}),
    ("Pad", [[0, 0, 1, 2, 0, 0, 0, 1]], {"mode": "reflect"}),
    ("Slice", [[-1, 1], [-99, 99], [2, 3], [-2, 2]], {}),
    ("Gather", [[[2, -1], [0, 0]]], {"axis": -2}),
    ("Gather", [1], {"axis": 1}),
    ("Reshape", [[0, -1, 2]], {}),
    ("Unsqueeze", [[1, -1]], {}),
    ("Transpose", [], {"perm": [0, 3, 1, 2]}),
    ("Softmax", [], {}, 11),
    ("Clip", [], {"min": 0.2, "max": 0.6}, 9),
    ("ReduceMean", [], {"axes": [2, 3]}, 13),
]


def test_each_operator_gives_what_onnxruntime_gives(tmp_path):
    for node in NODES:
        model = loaded(one_node(tmp_path / "m.onnx", *node))
        assert model.searched is not None, (node, model.notes)
        assert torch.allclose(model.searched(X), model.judged(X).flatten(1), atol=1e-5), node


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = nn.TransformerEncoderLayer(6, 2, 8, activation="gelu", batch_first=True)

    def forward(self, x):
        x = functional.interpolate(x, size=(4, 6), mode="bilinear")
        first, second = self.mix(x.flatten(1, 2)).chunk(2, -1)
        return torch.where(first > 0, first, second)[:, 0]


@pytest.mark.parametrize("axes", [None, {"x": {0: "n"}}])
def test_the_translation_has_the_modules_gradient(tmp_path, axes):
    with bench.seeded(0):
        module = Attention().eval()
    path = save_onnx(module, X[:2], tmp_path / "m.onnx", input_names=["x"], dynamic_axes=axes)
    x = X.clone().requires_grad_()
    seen, true = (
        torch.autograd.grad(one(x).square().sum(), x)[0] for one in (loaded(path).searched, module)
    )
    torch.testing.assert_close(seen, true, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [((1, 7, 6, 3), X.permute(0, 2, 3, 1)), ((2, 126, 1), X.reshape(5, 126, 1))],
)
def test_inputs_get_the_declared_shape_with_a_note(tmp_path, declared, expected):
    model = loaded(one_node(tmp_path / "m.onnx", "Identity", [], {}, shape=declared))
    assert torch.equal(model.judged(X), expected.flatten(1)) and len(model.notes) == 1


def test_another_image_of_the_same_size_is_not_reshaped(tmp_path):
    path = one_node(tmp_path / "m.onnx", "Identity", [], {}, shape=(1, 3, 6, 7))
    with pytest.raises(bench.BenchError, match="3 × 6 × 7, but the data's are 3 × 7 × 6"):
        loaded(path)


def test_external_weights_are_hashed_and_missed(tmp_path):
    digests = []
    for value in (1.0, 2.0):
        path = one_node(tmp_path / "m.onnx", "Mul", [np.full((3, 7, 6), value)], {})
        external = {"save_as_external_data": True, "location": "m.data", "size_threshold": 0}
        onnx.save(onnx.load(path), path, **external)
        digests.append((path.read_bytes(), loaded(path).digest))
        (tmp_path / "m.data").unlink()
    assert digests[0][0] == digests[1][0] and digests[0][1] != digests[1][1]
    with pytest.raises(bench.BenchError, match="Copy that file beside it"):
        loaded(path)


class Sums(nn.Module):
    def __init__(self, before):
        super().__init__()
        self.before = before

    def forward(self, x):
        total = self.before(x).flatten(1).mean(1, keepdim=True)
        return torch.cat([total - 0.5, 0.5 - total], 1)


def test_queries_attack_what_cannot_be_translated_and_nothing_is_certified(tmp_path):
    path = save_onnx(Sums(lambda x: x.tan().atan()), X, tmp_path / "m.onnx")
    x = torch.linspace(0.52, 0.77, 6).view(6, 1, 1, 1).expand(6, 3, 7, 6)
    result = bench.evaluate(path, x, [0] * 6, certify=True, **QUICK | {"attack": "square"})
    assert result.samples.evaded_at.notna().tolist() == [True] * 2 + [False] * 4
    assert result.samples.certified_to.isna().all()
    assert "the operator Tan is not supported" in " ".join(str(result).split())


def test_a_quantised_graph_is_translated(tmp_path):
    path = one_node(
        tmp_path / "m.onnx", "QuantizeLinear", [[0.004, 0.01, 0.1], np.int8([0, 40, -3])], {}
    )
    model = onnx.load(path)
    model.graph.node[0].output[0] = "q"
    model.graph.node.append(onnx.helper.make_node("DequantizeLinear", ["q", "c0", "c1"], ["y"]))
    onnx.save(model, path)
    assert torch.equal(loaded(path).searched(X), loaded(path).judged(X))


def test_half_precision_gets_gradients_but_no_certificates(tmp_path):
    with bench.seeded(0):
        module = nn.Sequential(nn.Flatten(), nn.Linear(126, 3))
    y = module(X).argmax(1)
    path = save_onnx(module.half(), X.half(), tmp_path / "m.onnx")
    settings = QUICK | {"eps": (1e-5, 0.5), "attack": "apgd-ce"}
    result = bench.evaluate(path, X, y, certify=True, **settings)
    assert result.samples.found_by.eq("apgd-ce").all() and result.samples.certified_to.isna().all()
    assert "gradients but no certificates" in " ".join(str(result).split())


class Steps(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(300, 20), nn.Linear(20, 3, bias=False)

    def forward(self, x):
        return self.last((self.first(x - 0.5) > 0).float() - 0.5)


def test_a_step_in_the_graph_gets_the_modules_stand_in_gradients(tmp_path):
    with bench.seeded(0):
        module, x = Steps(), torch.rand(6, 300)
    path = save_onnx(module, x[:1], tmp_path / "m.onnx")
    result = bench.evaluate([path, module], x, module(x).argmax(1), **QUICK | {"eps": 0.04})
    evaded = result.samples.groupby("model").evaded_at.count()
    assert evaded["m"] == evaded["model"] > 3
    file, plain = ([view.remedies for view in row.stand_ins] for row in result.manifest.rows)
    assert file == plain != []
