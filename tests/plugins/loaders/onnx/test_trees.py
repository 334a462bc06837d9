"""Tree ensembles, written as skl2onnx writes them, give attacks their splits and leaves."""

import numpy as np
import pytest
import torch
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import bench
from bench_plugins.loaders import ONNX

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

DRAWS = np.random.default_rng(0)
X, OTHERS = DRAWS.random((2, 200, 4), np.float32)
ORDER, OFFSET, SCALE = [2, 0, 3, 1], np.float32([0.1, 0.5, 0, 2]), np.float32([3, -2, 1, 7])
SCALED = [
    ("ArrayFeatureExtractor", ["x", "order"], ["moved"], {}),
    ("Scaler", ["moved"], ["columns"], {"offset": OFFSET.tolist(), "scale": SCALE.tolist()}),
]


def columns(x):
    return (x[:, ORDER] - OFFSET) * SCALE


def ensemble(members, weights, word="class"):
    """`weights` gives the [nodes, outputs] of a fitted tree."""
    nodes, leaves = [], []
    for number, tree in enumerate(member.tree_ for member in members):
        for at, (left, right) in enumerate(
            zip(tree.children_left, tree.children_right, strict=True)
        ):
            if left >= 0:
                test = (tree.feature[at], tree.threshold[at], left, right)
                nodes.append((number, at, "BRANCH_LEQ", *test))
            else:
                nodes.append((number, at, "LEAF", 0, 0.0, 0, 0))
                leaves += [(number, at, *pair) for pair in enumerate(weights(tree)[at])]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    keys = [f"nodes_{name}" for name in names.split()]
    keys += [f"{word}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    lists = [*zip(*nodes, strict=True), *zip(*leaves, strict=True)]
    return {key: np.array(values).tolist() for key, values in zip(keys, lists, strict=True)}


def classifier(classes, own):
    own = own | {"classlabels_int64s": list(range(classes))}
    return "TreeEnsembleClassifier", ["columns"], ["label", "scores"], own


def loaded(folder, nodes, classes=2):
    helper = onnx.helper
    made = [
        helper.make_node(*node, domain="" if onnx.defs.has(node[0]) else "ai.onnx.ml", **own)
        for *node, own in nodes
    ]
    constants = {"order": np.int64(ORDER), "mix": np.tri(4, dtype="f")}
    stored = [onnx.numpy_helper.from_array(value, name) for name, value in constants.items()]
    kinds = {"label": onnx.TensorProto.INT64, "scores": onnx.TensorProto.FLOAT}
    ends = [helper.make_tensor_value_info(name, kinds[name], None) for name in nodes[-1][2]]
    x = helper.make_tensor_value_info("x", kinds["scores"], ["n", 4])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph, path = helper.make_graph(made, "graph", [x], ends, stored), folder / "m.onnx"
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    labels = bench.Labels(tuple("012"[:classes]), tuple(range(classes)), True)
    source = {"source": str(path), "input_shape": (4,), "params": None}
    setup = bench.LoaderSetup(dataset=bench.Dataset(labels=labels, test=None), **source)
    return ONNX.load(setup).bind(bench.Signature(exclusive=True))


def leaf_sums(trees, x):
    *_, leaves = trees.paths(x)
    return trees.value[leaves].sum(1)


def forest(classes):
    y = (X[:, :3] + X[:, 3:] * [0.3, 0, -0.3])[:, :classes].argmax(1)
    members = RandomForestClassifier(5, max_depth=4, random_state=0).fit(columns(X), y)
    first = 1 if classes == 2 else 0  # of two classes, only the second has a weight
    return classifier(classes, ensemble(members, lambda tree: tree.value[:, 0, first:] / 5))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_forest_is_carried_back_through_its_scaler_to_the_last_bit(tmp_path, classes):
    model = loaded(tmp_path, [*SCALED, forest(classes)], classes)
    trees, x = model.trees, torch.tensor(OTHERS)
    at = trees.threshold.isfinite().nonzero()[:, 0]
    on = x[: len(at)].scatter(1, trees.feature[at, None], trees.threshold[at, None])
    x = torch.cat([x, on, on.nextafter(torch.tensor(2.0))])
    leads = leaf_sums(trees, x).diff()
    if classes == 2:  # the lead is then the second's probability
        leads = 2 * leads - 1
    torch.testing.assert_close(leads, model.judged(x).diff(), atol=1e-3, rtol=0)
    assert any("search their split thresholds" in note for note in model.notes)


def boosting(word):
    members = GradientBoostingClassifier(n_estimators=5, random_state=0)
    members.fit(columns(X), X[:, 0] > X[:, 1])
    return ensemble(members.estimators_[:, 0], lambda tree: 9 * tree.value[:, 0], word)


def test_boosting_is_read_as_log_odds_that_do_not_saturate(tmp_path):
    node = classifier(2, boosting("class") | {"post_transform": "LOGISTIC"})
    model, x = loaded(tmp_path, [*SCALED, node]), torch.tensor(OTHERS)
    torch.testing.assert_close(leaf_sums(model.trees, x), model.judged(x))
    assert model.judged(x).max() > 20


def test_the_leaves_of_a_regressor_follow_the_steps_after_it(tmp_path):
    nodes = [
        ("TreeEnsembleRegressor", ["columns"], ["sum"], boosting("target") | {"n_targets": 1}),
        ("Neg", ["sum"], ["opposite"], {}),
        ("Concat", ["sum", "opposite"], ["scores"], {"axis": 1}),
    ]
    model, x = loaded(tmp_path, [*SCALED, *nodes]), torch.tensor(OTHERS)
    torch.testing.assert_close(leaf_sums(model.trees, x), model.judged(x), atol=0, rtol=1e-2)


def test_trees_on_mixed_inputs_are_left_to_queries(tmp_path):
    model = loaded(tmp_path, [("MatMul", ["x", "mix"], ["columns"], {}), forest(2)])
    assert model.trees is None and "queries attack it" in model.notes[-1]
