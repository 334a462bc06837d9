"""Exported systems of format 1 open, and are read as their metadata says.

Both files hold the logits (8a, 8b, 8 − 8a − 8b) of a point (a, b), behind `confidence`.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import bench

onnx = pytest.importorskip("onnx")

ONNX, PT2 = (Path(__file__).parent / f"exported/plane-confidence.{end}" for end in ("onnx", "pt2"))
X = np.array([[0.9, 0.1], [0.1, 0.9], [0.1, 0.1], [0.7, 0.7], [0.8, 0.2]], np.float32)
NAMES = ["east", "north", "home", "east", "home"]
OUTCOMES = ["correct", "correct", "correct", "rejected", "evaded"]
WRITTEN_BY_A_NEWER_TORCH = pytest.mark.skipif(torch.__version__ < "2.14", reason="needs torch 2.14")


def evaluated(file, y=NAMES, **settings):
    return bench.evaluate(file, X, np.array(y), attack="none", eps=0.1, quiet=True, **settings)


def changed(folder, **keys):
    model = onnx.load(ONNX)
    metadata = json.loads(model.metadata_props[0].value) | keys
    onnx.helper.set_model_props(model, {"bench": json.dumps(metadata)})
    onnx.save(model, folder / "changed.onnx")
    return folder / "changed.onnx"


@pytest.mark.parametrize("file", [ONNX, pytest.param(PT2, marks=WRITTEN_BY_A_NEWER_TORCH)])
def test_a_file_rejects_and_its_labels_put_the_classes_in_order(file):
    result = evaluated(file)  # by the alphabet, home would be the second output
    assert result.samples["clean"].tolist() == OUTCOMES


def test_class_indices_count_in_the_order_of_the_outputs():
    assert evaluated(ONNX, [0, 1, 2, 0, 2]).samples["clean"].tolist() == OUTCOMES


def test_the_files_decision_rule_decides(tmp_path):
    one_hot = np.eye(3, dtype=int)[[0, 1, 2, 0, 2]]
    assert evaluated(ONNX, one_hot, labels=NAMES[:3]).manifest.exclusive
    by_label = changed(tmp_path, exclusive=False, a_later_key=1)
    assert not evaluated(by_label, one_hot, labels=NAMES[:3]).manifest.exclusive


def test_other_bounds_than_the_files_are_noted():
    notes = evaluated(ONNX, bounds=(0, 2)).manifest.notes
    assert any("exported for inputs in [0, 1]" in note for note in notes)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"format": 2, "labels": None}, "exported by a newer bench"),
        ({"labels": None}, "is damaged"),
        ({"main": [0, 1]}, "3 outputs, of which 2 decide"),
    ],
)
def test_metadata_that_cannot_be_followed_is_refused(tmp_path, keys, cause):
    with pytest.raises(bench.BenchError, match=cause):
        evaluated(changed(tmp_path, **keys))
