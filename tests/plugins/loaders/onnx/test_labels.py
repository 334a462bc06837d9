"""An ONNX file's label is its answer, as onnxruntime gives it."""

import numpy as np
import pytest
from sklearn.svm import SVC

import bench

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

DRAWS = np.random.default_rng(5)
X, WEIGHT = DRAWS.random((24, 4), np.float32), 3 * DRAWS.standard_normal((3, 4), np.float32)
BIAS, EPS = -WEIGHT.sum(1) / 2, 0.05
NAMES = ["pear", "apple", "fig"]
QUICK = {"norm": "linf", "eps": EPS, "attack": "apgd-t", "budget": "quick", "quiet": True}
LINEAR = ("Gemm", "x weight bias", "z", {"transB": 1})
TYPES = onnx.TensorProto


def saved(folder, nodes, outputs, **constants):
    """`outputs` has the type of each, or None for a ZipMap's."""
    helper, made = onnx.helper, []
    for operator, inputs, results, attributes in nodes:
        domain = "" if onnx.defs.has(operator) else "ai.onnx.ml"
        made.append(
            helper.make_node(operator, inputs.split(), results.split(), domain=domain, **attributes)
        )
    ends = [
        helper.make_tensor_value_info(name, kind, None) if kind else onnx.ValueInfoProto(name=name)
        for name, kind in outputs.items()
    ]
    constants = {"weight": WEIGHT, "bias": BIAS} | constants
    stored = [onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    x = helper.make_tensor_value_info("x", TYPES.FLOAT, ["n", 4])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(made, "graph", [x], ends, stored)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), folder / "m.onnx")
    return folder / "m.onnx"


def labels_of(path, x=X):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(path, options).run(["label"], {"x": x})[0].ravel()


def robust(path):
    """By brute force. Each class has a convex region, so the corners decide."""
    signs = np.array(np.meshgrid(*[[-1, 1]] * 4), np.float32).reshape(4, -1).T
    corners = [labels_of(path, (X + EPS * sign).clip(0, 1)) for sign in signs]
    holds = (np.array(corners) == labels_of(path)).all(0)
    assert 2 < holds.sum() < len(X) - 2
    return holds.tolist()


def assert_exact(path, **settings):
    result = bench.evaluate(path, X, labels_of(path), **QUICK | settings)
    assert (result.samples.clean == "correct").all()
    assert result.samples.evaded_at.isna().tolist() == robust(path)
    return result


def test_a_classifier_with_a_zipmap_names_its_classes_and_is_certified(tmp_path):
    own = {"coefficients": WEIGHT.ravel().tolist(), "intercepts": BIAS.tolist()}
    own |= {"classlabels_strings": NAMES, "post_transform": "LOGISTIC"}
    nodes = [
        ("LinearClassifier", "x", "label each", own),
        ("Normalizer", "each", "shares", {"norm": "L1"}),
        ("ZipMap", "shares", "probability", {"classlabels_strings": NAMES}),
    ]
    path = saved(tmp_path, nodes, {"label": TYPES.STRING, "probability": None})
    assert assert_exact(path, certify=True).samples.certified_to.notna().tolist() == robust(path)


def test_a_label_that_weighs_the_classes_decides_against_the_probabilities(tmp_path):
    nodes = [
        LINEAR,
        ("Softmax", "z", "probabilities", {}),
        ("Add", "z costs", "weighed", {}),
        ("ArgMax", "weighed", "position", {"axis": 1, "keepdims": 0}),
        ("Gather", "classes position", "label", {}),
    ]
    outputs = {"probabilities": TYPES.FLOAT, "label": TYPES.INT64}
    path = saved(tmp_path, nodes, outputs, costs=np.float32([0, 1, -0.5]), classes=[7, 3, 5])
    assert labels_of(path).tolist() != [[7, 3, 5][at] for at in (X @ WEIGHT.T + BIAS).argmax(1)]
    assert_exact(path)


def test_a_moved_threshold_decides(tmp_path):
    nodes = [
        LINEAR,
        ("Sigmoid", "z", "probability", {}),
        ("Greater", "probability threshold", "above", {}),
        ("Cast", "above", "label", {"to": TYPES.INT64}),
    ]
    outputs = {"label": TYPES.INT64, "probability": TYPES.FLOAT}
    row = {"weight": WEIGHT[1:2], "bias": BIAS[1:2], "threshold": np.float32(0.6)}
    assert_exact(saved(tmp_path, nodes, outputs, **row), attack="apgd-ce")


def test_the_vote_of_an_svm_is_scikit_learns_and_its_n_a_says_so(tmp_path):
    svm = SVC(gamma=2).fit(X, (X @ WEIGHT.T + BIAS).argmax(1))
    own = {
        "classlabels_ints": [0, 1, 2],
        "kernel_type": "RBF",
        "kernel_params": [2.0, 0.0, 3.0],
        "support_vectors": svm.support_vectors_.ravel().tolist(),
        "vectors_per_class": svm.n_support_.tolist(),
        "coefficients": svm.dual_coef_.ravel().tolist(),
        "rho": svm.intercept_.tolist(),
    }
    nodes = [("SVMClassifier", "x", "label scores", own)]
    path = saved(tmp_path, nodes, {"label": TYPES.INT64, "scores": TYPES.FLOAT})
    result = bench.evaluate(path, X, svm.predict(X), certify=True, **QUICK | {"eps": 0.9})
    assert (result.samples.clean == "correct").all() and result.samples.evaded_at.count() > 20
    assert "a vote among pairs of classes" in result.summary.set_index("attack").note["certified"]


def test_a_label_that_abstains_is_refused_and_told_to_give_a_margin(tmp_path):
    nodes = [
        LINEAR,
        ("ArgMax", "z", "best", {"axis": 1}),
        ("ReduceMax", "z", "highest", {"axes": [1]}),
        ("Greater", "highest least", "sure", {}),
        ("Where", "sure best none", "label", {}),
    ]
    outputs = {"label": TYPES.INT64, "z": TYPES.FLOAT}
    path = saved(tmp_path, nodes, outputs, least=np.float32(1), none=-1)
    with pytest.raises(bench.BenchError, match=r"gives '-1'.*an output 'margin'"):
        bench.evaluate(path, X, (X @ WEIGHT.T + BIAS).argmax(1), **QUICK)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ([("Atan", "z", "y", {})], "the operator Atan is not supported"),
        (
            [("Cast", "z", "half", {"to": TYPES.FLOAT16}), ("Cast", "half", "y", {"to": 1})],
            "it has a Cast to float16",
        ),
        (
            [
                ("Abs", "z", "size", {}),
                ("Cast", "size", "whole", {"to": TYPES.UINT32}),
                ("Max", "whole whole", "most", {}),
                ("Cast", "most", "real", {"to": 1}),
                ("Add", "z real", "y", {}),
            ],
            "this use of Max is not supported",
        ),
    ],
)
def test_an_n_a_names_the_operator_that_is_its_cause(tmp_path, last, cause):
    path = saved(tmp_path, [LINEAR, *last], {"y": TYPES.FLOAT})
    y = (X @ WEIGHT.T + BIAS).argmax(1)
    result = bench.evaluate(path, X, y, certify=True, **QUICK | {"attack": "none"})
    assert cause in result.summary.set_index("attack").note["certified"]
