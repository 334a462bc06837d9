"""The translation against the standard's own tests, and against onnxruntime."""

import ast
import importlib
import inspect
import pkgutil
import warnings

import numpy as np
import pytest
import torch

import bench

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

from bench_plugins.loaders.onnx.graphs import Graph  # noqa: E402
from bench_plugins.loaders.onnx.node_dispatch import OPERATORS  # noqa: E402
from bench_plugins.loaders.onnx.operations import OPERATIONS  # noqa: E402
from bench_plugins.loaders.onnx.random_values import RANDOM  # noqa: E402
from bench_plugins.loaders.onnx.translation import Translation  # noqa: E402
from bench_plugins.loaders.onnx.values import Untranslatable  # noqa: E402

OTHER_MODULES = "batchnorm greaterequal instancenorm lessequal rangeop"
WITH_OTHER_VALUES = {"DynamicQuantizeLinear", *RANDOM}
"""It leaves the rounding out, and draws its own random numbers."""


def node_tests():
    """Importing a module makes its cases. `collect_testcases` would make every operator's."""
    from onnx.backend.test.case import node

    ours = {name.lower() for name in OPERATORS} | set(OTHER_MODULES.split())
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.walk_packages(node.__path__, f"{node.__name__}."):
            if module.name.rpartition(".")[2].replace("_", "") in ours:
                importlib.import_module(module.name)
    known = {*OPERATORS, "Constant"} - WITH_OTHER_VALUES
    return [c for c in node._NodeTestCases if {n.op_type for n in c.model.graph.node} <= known]


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def translated(model, inputs, as_tensor):
    """The first output. Inputs are constants, but with `as_tensor` the first comes from outside."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for (
        opset
    ) in model.opset_import:  # an operator that has not changed since is tested in its first
        opset.version = opset.version if opset.domain else max(opset.version, 7)
    stored = dict(zip((one.name for one in model.graph.input), inputs, strict=True))
    name, x = "unused", torch.zeros(1)
    if as_tensor:
        name = next(iter(stored))
        x = torch.tensor(stored.pop(name))
        x = x.float() if x.is_floating_point() else x
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in stored.items())
    dtype = "float16" if inputs[0].dtype == np.float16 else "float32"
    outputs = [one.name for one in model.graph.output]
    if model.graph.node[0].op_type not in ("Split", "TopK", "RNN", "GRU", "LSTM", "Loop"):
        outputs = outputs[:1]
    translation = Translation(Graph(model), name, dtype, outputs)
    return [np.asarray(one, np.float64) for one in translation(x)], translation.inexact


@pytest.mark.slow
def test_no_node_test_of_the_standard_gets_a_wrong_value():
    wrong, passed = [], set()
    for case in node_tests():
        inputs, expected = case.data_sets[0]
        if any(isinstance(one, list) or one is None for one in inputs):  # sequences
            continue
        for as_tensor in (False, True):
            try:
                with warnings.catch_warnings(action="ignore"):
                    seen, inexact = translated(case.model, list(map(as_array, inputs)), as_tensor)
            except Exception:  # the loader then has no translation, and says so
                continue
            tolerance = 1e-2 if inexact else 1e-4
            for one, true in zip(seen, map(as_array, expected), strict=False):
                true = true.astype(np.float64)
                if one.shape == true.shape and np.allclose(one, true, tolerance, tolerance, True):
                    passed.add(case.model.graph.node[-1].op_type)
                else:
                    wrong.append(case.name)
    assert wrong == []
    assert set(OPERATIONS) - passed == WITH_OTHER_VALUES


@pytest.mark.parametrize(
    ("name", "given", "mean", "deviation"),
    [
        ("Bernoulli", {}, 0.2, 0.4),
        ("RandomNormalLike", {"mean": 1.0, "scale": 2.0}, 1, 2),
        ("RandomNormal", {"mean": 1.0, "scale": 2.0, "shape": [10**5]}, 1, 2),
        ("RandomUniformLike", {"low": 1.0, "high": 4.0}, 2.5, 0.75**0.5),
        ("RandomUniform", {"low": 1.0, "high": 4.0, "shape": [10**5]}, 2.5, 0.75**0.5),
    ],
)
def test_a_random_operator_has_the_standards_distribution(name, given, mean, deviation):
    with bench.seeded(0):
        draws = RANDOM[name](*([] if "shape" in given else [torch.full((10**5,), 0.2)]), **given)
    assert [draws.mean().item(), draws.std().item()] == pytest.approx([mean, deviation], rel=0.03)


def test_each_operator_uses_every_attribute_that_it_accepts():
    for module in {inspect.getmodule(function) for function in OPERATORS.values()}:
        for function in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(function, ast.FunctionDef | ast.Lambda):
                taken = {one.arg for one in ast.walk(function.args) if isinstance(one, ast.arg)}
                used = {one.id for one in ast.walk(function) if isinstance(one, ast.Name)}
                unused = {name for name in taken - used if not name.startswith("_")}
                assert not unused and function.args.kwarg is None, (module, function.lineno)


def one_node(operator, constants=(), opset=21, **attributes):
    helper = onnx.helper
    names = ["" if value is None else f"c{place}" for place, value in enumerate(constants)]
    stored = [
        onnx.numpy_helper.from_array(v, n) for n, v in zip(names, constants, strict=True) if n
    ]
    x, y = (helper.make_tensor_value_info(name, 1, None) for name in "xy")
    node = helper.make_node(operator, ["x", *names], ["y"], **attributes)
    graph = helper.make_graph([node], "graph", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def random_window(draw):
    kernel = draw.integers(1, 4, 2)
    own = {"kernel_shape": kernel.tolist(), "strides": draw.integers(1, 4, 2).tolist()}
    own["dilations"] = draw.choice([1, 1, 2], 2).tolist()
    if draw.random() < 0.7:
        own["pads"] = draw.integers(0, np.tile(kernel, 2)).tolist()
    else:
        own["auto_pad"] = str(draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]))
    operator = str(draw.choice(["Conv", "MaxPool", "AveragePool"]))
    if operator == "Conv":
        return one_node(operator, [draw.normal(size=(3, 2, *kernel)).astype("f")], **own)
    if operator == "AveragePool":
        own["count_include_pad"] = int(draw.integers(2))
    return one_node(operator, ceil_mode=int(draw.integers(2)), **own)


def random_resize(draw):
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    own = {
        "mode": str(draw.choice(["nearest", "linear", "cubic"])),
        "coordinate_transformation_mode": str(draw.choice(coordinates)),
        "nearest_mode": str(
            draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
        ),
    }
    if own["mode"] != "nearest":
        own["antialias"] = int(draw.integers(2))
    if own["mode"] == "cubic" or own.get("antialias"):
        own["exclude_outside"] = int(draw.integers(2))
    if draw.random() < 0.5:
        return one_node("Resize", [None, np.float32([1, 1, *draw.uniform(0.3, 2.5, 2)])], **own)
    return one_node("Resize", [None, None, np.int64([1, 2, *draw.integers(1, 15, 2)])], **own)


@pytest.mark.parametrize("random_node", [random_window, random_resize])
def test_random_attributes_give_what_onnxruntime_gives_or_are_refused(random_node):
    draw, compared, wrong = np.random.default_rng(0), 0, []
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    for _ in range(150):
        model = random_node(draw)
        x = draw.normal(size=(1, 2, *draw.integers(5, 10, 2))).astype("f")
        try:
            (seen,) = Translation(Graph(model), "x", "float32", ["y"])(torch.tensor(x))
        except Untranslatable:
            continue
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            (true,) = session.run(None, {"x": x})
        except onnxruntime.capi.onnxruntime_pybind11_state.RuntimeException:  # it has no answer
            continue
        compared += 1
        if seen.shape != true.shape or not np.allclose(seen, true, atol=1e-4):
            wrong.append((onnx.helper.printable_node(model.graph.node[0]), x.shape))
    assert wrong == [] and compared > 100


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: one_node("Cast", to=onnx.TensorProto.FLOAT8E4M3FN), "Cast to float8e4m3fn"),
        (lambda: one_node("QuantizeLinear", [np.ones((1, 2), "f")], block_size=2), "block_size=2"),
        (lambda: one_node("LayerNormalization", [np.ones(4, "f")], stash_type=16), "stash_type=16"),
        (lambda: one_node("Softmax", flatten=1), "flatten=1"),
        (
            lambda: one_node(
                "Resize", [None, None, np.int64([1, 2])], keep_aspect_ratio_policy="not_larger"
            ),
            "keep_aspect_ratio_policy=not_larger",
        ),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(model, cause):
    with pytest.raises(Untranslatable, match=cause):
        Translation(Graph(model()), "x", "float32", ["y"])(torch.ones(1, 4))
