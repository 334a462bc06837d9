import tracemalloc
import zipfile

import numpy as np
import pytest
import torch

from bench import BenchError
from bench.data import arrays, npz
from bench.data.model_classes import with_output_count
from bench.data.user_data import dataset_from_arrays, read_dataset

X = np.random.default_rng(0).random((4, 1, 2, 3), dtype=np.float32)
Y = np.array([0, 2, 1, 2])
ONE_HOT = np.eye(3)[Y]


@pytest.mark.parametrize(
    "y",
    [Y, Y.tolist(), Y[:, None], Y * 1.0, torch.tensor(Y), ONE_HOT, ONE_HOT > 0, list("acbc")],
)
def test_every_spelling_of_classes_gives_the_same_labels(y):
    dataset = dataset_from_arrays(X, y)
    assert dataset.test.y.tolist() == ONE_HOT.tolist()
    assert dataset.labels.exclusive and dataset.keep_order


@pytest.mark.parametrize("x", [X, X.reshape(4, 6), X.astype(float), torch.tensor(X), X[::-1]])
def test_inputs_of_any_shape_are_read_as_float32(x):
    inputs = dataset_from_arrays(x, Y).test.inputs()
    assert inputs.dtype == torch.float32
    np.testing.assert_array_equal(inputs, x)


def test_rounding_errors_are_clipped_and_the_users_array_is_not():
    x = np.array([[-3e-8, 1 + 1e-7]] * 4, np.float32)
    assert dataset_from_arrays(x, Y).test.inputs()[0].tolist() == [0, 1]
    assert x[0, 0] < 0


def test_only_what_was_not_stated_is_assumed():
    y = [[1, 0, 1], [0, 1, -1], [1, 0, 0], [0, 1, 1]]
    several = dataset_from_arrays(X, y)
    assert not several.labels.exclusive and several.assumed >= {"exclusive", "classes"}
    assert dataset_from_arrays(X, y, main=[0, 1]).labels.exclusive
    stated = dataset_from_arrays(X, y, labels=list("abc"), main=["a", "b"], exclusive=False)
    assert not stated.labels.exclusive and not stated.assumed & {"exclusive", "classes"}


def test_class_indices_leave_other_labels_unknown():
    dataset = dataset_from_arrays(X, Y, labels=list("abcd"), main=[0, 1, 2])
    assert dataset.test.y[1].tolist() == [0, 0, 1, -1]


@pytest.mark.parametrize(("y", "outputs"), [(Y, 3), (Y % 2, 2), (Y % 2, 1)])
def test_classes_from_one_fit_a_model_with_one_output_each(y, outputs):
    dataset = with_output_count(dataset_from_arrays(X, y + 1, x_val=X, y_val=y + 1), outputs)
    assert dataset.test.y.tolist() == dataset.val.y.tolist() == np.eye(y.max() + 1)[y].tolist()
    assert dataset.labels.names[0] == "1" and "class 1 is taken to be" in dataset.notes[-1]


def test_classes_are_not_shifted_if_any_split_has_a_zero():
    with pytest.raises(BenchError, match="number the classes from 0"):
        with_output_count(dataset_from_arrays(X, Y + 1, x_train=X, y_train=Y), 3)


@pytest.mark.parametrize(
    "y", [[-1, 1, 1, -1], [[-1.0], [1], [1], [-1]], 2 * np.eye(2)[[0, 1, 1, 0]] - 1]
)
@pytest.mark.parametrize("labels", [None, ["no", "yes"]])
def test_labels_of_plus_and_minus_one_are_two_classes(y, labels):
    dataset = dataset_from_arrays(X, y, labels=labels)
    assert dataset.test.y.tolist() == [[1, 0], [0, 1], [0, 1], [1, 0]] and dataset.labels.exclusive


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.r_[np.arange(49_999) % 10, 99_999], r"99999 \(first in row 49999\)"),
        (np.arange(50_000).astype(str), "50,000 samples of 50,000 labels"),
    ],
)
def test_labels_that_would_take_gigabytes_are_refused(y, message):
    with pytest.raises(BenchError, match=message):
        dataset_from_arrays(np.zeros((50_000, 1)), y)


@pytest.mark.parametrize(("dtype", "shape"), [("<f4", (10**7, 10**6)), ("<U0", (10**13,))])
def test_a_header_that_claims_more_than_the_file_holds_is_refused(tmp_path, dtype, shape):
    np.savez(tmp_path / "d.npz", x=X)
    with zipfile.ZipFile(tmp_path / "d.npz", "a") as archive, archive.open("y.npy", "w") as file:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(BenchError, match="claims the shape"):
        read_dataset(tmp_path / "d.npz")


def test_only_unnamed_class_indices_are_widened_to_the_model():
    dataset = with_output_count(dataset_from_arrays(X, Y, x_train=X, y_train=[0, 1, -1, 2]), 1000)
    assert dataset.test.y.shape == (4, 1000) and len(dataset.labels.main) == 1000
    assert dataset.labels.true_class(dataset.test.y).tolist() == Y.tolist()
    assert (dataset.train.y[2] == -1).all()
    for fixed in (dataset_from_arrays(X, ONE_HOT), dataset_from_arrays(X, Y, labels=list("abc"))):
        assert with_output_count(fixed, 1000) is fixed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": (X * 255).astype(np.uint8)}, "divide them by 255"),
        ({"x": (X - 0.5) / 0.2}, "give --bounds with a pair for each channel"),
        ({"x": np.where(np.arange(4)[:, None, None, None] == 2, np.nan, X)}, r"x\[2\] holds NaN"),
        ({"x": X[:0], "y": Y[:0]}, "x is empty"),
        ({"x": [[0.1], [0.2, 0.3]]}, "the same shape"),
        ({"x": np.broadcast_to(np.uint8(0), (4, 3, 5000, 5000))}, "over the limit"),
        ({"y": Y[:3]}, "4 rows, but y has 3"),
        ({"y": ONE_HOT * 0.9}, "Round soft labels"),
        ({"y": Y + 0.5}, "whole numbers"),
        ({"y": [0, 1, -1, 2]}, "Row 2 of y has no known main label"),
        ({"y": Y + 1, "labels": list("abc")}, "subtract 1"),
        ({"y": np.ones((4, 3)), "exclusive": True}, "does not have exactly one"),
        ({"y": ONE_HOT, "labels": list("ab")}, "3 columns, but there are 2 labels"),
        ({"labels": list("aab")}, "'a' twice"),
        ({"labels": list("abcd"), "main": [1, 2, 3]}, "ambiguous"),
        ({"main": [0, 7]}, "distinct indices"),
        ({"exclusive": "no"}, "True or False"),
        ({"x_val": X}, "x_val and y_val go together"),
        ({"x_val": X[:, 0], "y_val": Y}, "Prepare them alike"),
    ],
)
def test_bad_arrays_are_refused_with_cause_and_fix(changes, message):
    with pytest.raises(BenchError, match=message):
        dataset_from_arrays(**{"x": X, "y": Y} | changes)


def test_an_npz_file_holds_every_part(tmp_path):
    parts = {"X": X, "y": ONE_HOT, "x_val": X[:2], "y_val": Y[:2], "x_train": X, "y_train": Y}
    np.savez(tmp_path / "d.npz", **parts, labels=list("abc"), exclusive=True, ids=Y)
    dataset = read_dataset(tmp_path / "d.npz")
    assert (len(dataset.test), len(dataset.val), len(dataset.train)) == (4, 2, 4)
    assert dataset.labels.names == ("a", "b", "c")
    assert dataset.notes[-1] == "Not used from d.npz: ids."


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_npz_file_is_never_whole_in_memory(tmp_path, monkeypatch, save):
    monkeypatch.setattr(npz, "_BYTES_IN_MEMORY", 2**16)
    monkeypatch.setattr(arrays, "_VALUES_PER_CHUNK", 2**14)
    x = np.repeat(np.linspace(0, 1, 1000, dtype=np.float32)[:, None], 4000, 1)
    save(tmp_path / "d.npz", x=x, y=np.arange(1000) % 2)
    tracemalloc.start()
    batch = read_dataset(tmp_path / "d.npz").test[torch.tensor([900, 3])].inputs()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(batch, x[[900, 3]])
    assert peak < x.nbytes / 8


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: np.savez(path, X, Y), "no array 'x'"),
        (lambda path: np.savez(path, x=X, y=Y.astype(object)), "never loaded"),
        (lambda path: path.write_bytes(b"PK"), "not a whole .npz"),
        (lambda path: None, "no file or folder"),
    ],
)
def test_a_bad_npz_file_is_explained(tmp_path, write, message):
    write(tmp_path / "d.npz")
    with pytest.raises(BenchError, match=message):
        read_dataset(tmp_path / "d.npz")
