import io
import json

import huggingface_hub
import pandas as pd
import pytest
import torch
from PIL import Image
from plugin_command import bench_command
from scipy.io import loadmat

import bench
from bench_plugins.tasks import animals, cifar100, digits, pascal_part


def load(module, folder=None, size=None, **params):
    setup = bench.TaskSetup(folder=folder, image_size=size, params=module.TASK.params(**params))
    return module.TASK.load(setup)


def rows_of(dataset):
    return [split.index.tolist() for split in (dataset.train, dataset.val, dataset.test)]


def true_names(dataset, y):
    return {name for name, value in zip(dataset.labels.names, y, strict=True) if value == 1}


def test_digits_obey_their_rules_in_disjoint_splits_that_the_seed_changes():
    dataset = load(digits)
    assert sorted(row for rows in rows_of(dataset) for row in rows) == list(range(1797))
    assert rows_of(load(digits)) == rows_of(dataset) != rows_of(load(digits, split=1))
    assert dataset.knowledge.loss(dataset.test.y.float()).max() == 0
    seven = dataset.test.y[dataset.test.y[:, 7] == 1][0]
    assert true_names(dataset, seven) == {"seven", "odd", "prime", "large", "straight"}


def test_animals_have_the_published_attributes(real_data):
    dataset = load(animals, real_data("animals"), 16)
    published = json.loads((real_data("animals") / "attributes.json").read_text())
    assert [name.upper() for name in dataset.labels.names] == published["labels"]
    for row, y in zip(dataset.test.index, dataset.test.y, strict=True):
        species = dataset.test.source.paths[row].parent.name
        assert true_names(dataset, y) == {
            name.lower() for name in published["true_labels"][species]
        }
    assert len(dataset.test) >= 200 and dataset.test[:2].inputs().shape == (2, 3, 16, 16)
    assert dataset.knowledge.loss(dataset.test.y.float()).max() == 0


def test_cifar_has_the_published_hierarchy_and_stays_at_32_pixels(real_data):
    dataset = load(cifar100, real_data("cifar100"), 64, train_images=400)
    published = json.loads((real_data("cifar100") / "labels.json").read_text())
    assert list(dataset.labels.names[:100]) == published["fine_label"]
    fine, coarse = dataset.test.y[:, :100].argmax(1), dataset.test.y[:, 100:].argmax(1)
    assert torch.equal(torch.tensor(published["fine_to_coarse"])[fine], coarse)
    train, val, test = rows_of(dataset)
    assert (len(train), len(val), len(test)) == (400, 100, 10_000) and not set(train) & set(val)
    assert dataset.test[:2].inputs().shape == (2, 3, 32, 32) and dataset.upsample_to == 64
    assert dataset.knowledge.loss(dataset.test.y[:300].float()).max() == 0


def test_cifar_is_downloaded_when_there_is_no_folder(tmp_path, monkeypatch):
    def download(name, **options):
        assert (name, options["repo_type"]) == ("uoft-cs/cifar100", "dataset")
        assert options["revision"] == cifar100.REVISION
        Image.new("RGB", (32, 32), (255, 0, 0)).save(png := io.BytesIO(), "PNG")
        table = pd.DataFrame({"img": [{"bytes": png.getvalue()}] * 10, "fine_label": range(10)})
        (tmp_path / "cifar100").mkdir()
        for split in ("train", "test"):
            table.to_parquet(tmp_path / "cifar100" / f"{split}-00000-of-00001.parquet")
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    dataset = load(cifar100)
    assert true_names(dataset, dataset.test.y[0]) == {"apple", "fruit_and_vegetables"}
    assert dataset.test.inputs()[0, :, 0, 0].tolist() == [1, 0, 0]
    with pytest.raises(bench.BenchError, match="could not be downloaded"):
        load(cifar100)  # the mock fails, as its folder exists


@pytest.mark.parametrize(
    ("owner", "part", "label"),
    [
        ("horse", "lfuleg", "leg"),
        ("person", "llarm", "arm"),
        ("person", "rear", "ear"),
        ("person", "hair", "hair"),
        ("person", "lebrow", "ebrow"),
        ("bird", "rfoot", "foot"),
        ("train", "hfrontside", "frontside"),
        ("train", "coach_2", "coach"),
        ("cow", "lhorn", "horn"),
        ("cat", "rbpa", "paw"),
        ("horse", "lfho", "hoof"),
        ("bicycle", "fwheel", "wheel"),
        ("bicycle", "chainwheel", "chainwheel"),
        ("car", "bliplate", "plate"),
        ("car", "leftmirror", "mirror"),
        ("car", "leftside", "leftside"),
        ("train", "croofside_12", "roofside"),
        ("train", "head", "train_head"),
        ("bottle", "body", "bottle_body"),
    ],
)
def test_pascal_parts_are_merged(owner, part, label):
    assert pascal_part.part_label(owner, part) == label
    assert label in pascal_part.NAMES


def test_pascal_labels_are_those_of_the_annotations(real_data):
    folder = real_data("pascal_part")
    dataset = load(pascal_part, folder, 16)
    assert (len(dataset.labels.names), len(dataset.labels.main)) == (64, 20)
    assert sum(map(len, rows_of(dataset))) == 18 and not dataset.labels.exclusive
    abbreviations = {"paw": "pa", "hoof": "ho", "aeroplane_body": "body", "bottle_body": "body"}
    for split in (dataset.train, dataset.val, dataset.test):
        for row, y in zip(split.index, split.y, strict=True):
            file = folder / "Annotations_Part" / f"{split.source.paths[row].stem}.mat"
            things = loadmat(file)["anno"][0, 0]["objects"][0]
            objects = {thing["class"][0] for thing in things}
            parts = {p[0][0].split("_")[0] for thing in things for p in thing["parts"].ravel()}
            names = true_names(dataset, y)
            assert names & set(pascal_part.OBJECTS) == objects
            endings = tuple(abbreviations.get(name, name) for name in names - objects)
            assert all(part.endswith(endings) for part in parts)
            assert all(any(part.endswith(ending) for part in parts) for ending in endings)


@pytest.mark.slow
def test_a_whole_run_on_pascal_part_gives_f1_of_the_main_labels(real_data, tmp_path):
    flags = (
        "--task pascal_part --image-size 16 --model small+c --set small+c.steps=30 "
        "--defense kb-reject --attack mka,adaptive --threat white-box --budget quick"
    )
    ran = bench_command(
        "run", *flags.split(), "--data", real_data("pascal_part"), "--out", tmp_path
    )
    assert ran.status == 0, ran.err
    summary = bench.Result.load(tmp_path).summary
    assert set(summary["status"]) == {"ok"} and "F1Main" in ran.out
    assert summary.query("threat != 'all'")["f1_main"].between(0, 100).all()


@pytest.mark.parametrize(
    ("module", "message"),
    [(animals, "has no photos"), (cifar100, "has no train"), (pascal_part, "Annotations_Part")],
)
def test_a_wrong_folder_is_explained(tmp_path, module, message):
    with pytest.raises(bench.BenchError, match=message):
        load(module, tmp_path)
