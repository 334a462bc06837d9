import gzip
import hashlib
from dataclasses import replace

import pytest
import torch
from idx_files import write_idx

import bench
from bench.training.trained_models import built_network, trained_network
from bench_plugins.models import cnn
from bench_plugins.tasks import fashion
from bench_plugins.tasks.idx import read_idx


def load(folder):
    params = fashion.FASHION.params()
    return fashion.FASHION.load(bench.TaskSetup(folder=folder, image_size=None, params=params))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return load(write_idx(tmp_path_factory.mktemp("fashion")))


def test_a_collage_shows_one_item_of_each_true_label(dataset):
    test = dataset.test[:300]
    tiles = test.inputs().unfold(2, 28, 28).unfold(3, 28, 28).reshape(300, 9, -1)
    assert torch.equal(tiles.amin(2), tiles.amax(2))
    shown = torch.nn.functional.one_hot((tiles[..., 0] * 255 / 20).round().long(), 11).sum(1)
    assert torch.equal(shown[:, 1:], test.y.long())


def test_every_collage_is_an_outfit(dataset):
    y = dataset.train.y.bool()
    for group in ([0, 3, 6], [1, 3], [5, 7, 9]):
        assert y[:, group].any(1).all()
    assert not (y[:, 3] & y[:, 7]).any()
    assert y.sum(1).unique().tolist() == [3, 4, 5] and not dataset.labels.exclusive


@pytest.mark.parametrize("convolution_steps", [0, 2])
def test_appendix_ds_network_has_the_published_size_and_trains(dataset, convolution_steps):
    entry = cnn.MODELS[1]
    setup = bench.ModelSetup(
        dataset=replace(dataset, train=dataset.train[:8], val=dataset.val[:2]),
        input_shape=(1, 84, 84),
        params=entry.params(steps=2, convolution_steps=convolution_steps),
        seed=0,
        surrogate=False,
        device=torch.device("cpu"),
    )
    before, after = built_network(entry, setup), trained_network(entry, setup)
    assert sum(parameter.numel() for parameter in after.parameters()) == 329_690
    assert not any(map(torch.equal, before.parameters(), after.parameters()))


def test_unpacked_files_read_the_same_and_a_cut_one_is_named(tmp_path):
    images, _ = read_idx(write_idx(tmp_path), "train")
    packed = tmp_path / "train-images-idx3-ubyte.gz"
    content = gzip.decompress(packed.read_bytes())
    packed.unlink()
    packed.with_suffix("").write_bytes(content)
    assert torch.equal(read_idx(tmp_path, "train")[0], images)
    packed.with_suffix("").write_bytes(content[:-5])
    with pytest.raises(bench.BenchError, match="train-images-idx3-ubyte is not a whole IDX file"):
        read_idx(tmp_path, "train")


def test_without_a_folder_the_files_are_downloaded(tmp_path, monkeypatch, dataset):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(fashion, "DEBIAN_FOLDER", tmp_path / "not installed")
    monkeypatch.setattr(fashion, "HOME", (tmp_path / "home").as_uri())
    with pytest.raises(bench.BenchError, match="could not be downloaded"):
        load(None)
    write_idx(tmp_path / "home")
    with pytest.raises(bench.BenchError, match="invalid hash"):
        load(None)
    for file in (tmp_path / "home").iterdir():
        checksum = hashlib.sha256(file.read_bytes()).hexdigest()
        monkeypatch.setitem(fashion.SHA256, file.name.partition("-idx")[0], checksum)
    assert load(None).test.digest() == dataset.test.digest()


@pytest.mark.skipif(not fashion.DEBIAN_FOLDER.is_dir(), reason="needs dataset-fashion-mnist")
def test_the_real_test_set_has_a_thousand_items_of_each_class():
    assert read_idx(fashion.DEBIAN_FOLDER, "t10k")[1].bincount().tolist() == [1000] * 10
