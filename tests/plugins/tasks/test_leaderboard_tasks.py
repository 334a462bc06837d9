import numpy as np
import pytest
import torch

import bench


@pytest.fixture
def setup(tmp_path):
    return bench.ExperimentSetup(size="small", out=tmp_path, device=torch.device("cpu"), seed=0)


def rows(split):
    return set(split.index.tolist())


def test_cifar10s_test_images_are_divided_into_disjoint_parts(setup, real_data):
    data = setup.dataset("cifar10", data=real_data("cifar10"))
    parts = [rows(split) for split in (data.train, data.val, data.test)]
    assert list(map(len, parts)) == [6000, 2000, 2000]
    assert set.union(*parts) == set(range(10_000))


def test_resnet2b_has_about_its_published_accuracy(setup, real_data):
    real_data("models")
    data = setup.dataset("cifar10", data=real_data("cifar10"))
    test = data.test[:1000]
    right = setup.trained("resnet2b", data)(test.inputs()).argmax(1) == test.y.argmax(1)
    assert 100 * right.float().mean() == pytest.approx(69.25, abs=4)


@pytest.mark.parametrize(
    ("task", "sizes"), [("imclef07a", (8000, 2000, 1006)), ("yeast", (1200, 300, 917))]
)
def test_validation_rows_are_taken_from_the_training_rows(setup, real_data, task, sizes):
    published = np.load(real_data("multilabel") / f"{task}.npz")
    data = setup.dataset(task)
    assert (len(data.train), len(data.val), len(data.test)) == sizes
    assert not rows(data.train) & rows(data.val)
    for split, key in ((data.train, "x_train"), (data.val, "x_train"), (data.test, "x")):
        assert np.array_equal(split.inputs(), published[key][split.index])
        data.domain.require(split.inputs(), key)


@pytest.mark.parametrize("task", ["cifar10", "imclef07a", "yeast"])
def test_a_task_without_its_data_says_where_to_put_it(setup, monkeypatch, task):
    monkeypatch.delenv("BENCH_DATA", raising=False)
    with pytest.raises(bench.BenchError, match=r"\$BENCH_DATA"):
        setup.dataset(task)


def test_a_file_without_the_training_rows_is_refused(setup, tmp_path):
    np.savez(tmp_path / "yeast.npz", x=np.zeros((3, 103)), y=np.zeros((3, 14)))
    with pytest.raises(bench.BenchError, match="x_train"):
        setup.dataset("yeast", data=tmp_path)


def test_resnet2b_without_its_weights_says_where_to_put_them(setup, monkeypatch):
    monkeypatch.delenv("BENCH_DATA", raising=False)
    images = bench.Split(torch.rand(4, 3, 32, 32), torch.eye(10)[:4])
    labels = bench.Labels(tuple("abcdefghij"), tuple(range(10)), exclusive=True)
    with pytest.raises(bench.BenchError, match="--weights"):
        setup.trained("resnet2b", bench.Dataset(labels=labels, test=images))


def test_convnet_learns_images_of_an_odd_size(setup):
    classes = torch.arange(64) % 2
    noise = torch.rand(64, 3, 9, 13, generator=torch.Generator().manual_seed(0))
    images = bench.Split((noise + classes[:, None, None, None]) / 2, torch.eye(2)[classes])
    labels = bench.Labels(("dark", "bright"), (0, 1), exclusive=True)
    data = bench.Dataset(labels=labels, train=images, val=images, test=images)
    network = setup.trained("convnet", data, params={"convnet": {"steps": 40}})
    assert torch.equal(network(images.inputs()).argmax(1), classes)
