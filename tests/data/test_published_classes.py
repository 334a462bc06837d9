import numpy as np
import pytest
import torch
from PIL import Image

from bench import BenchError, ModelCard
from bench.data.user_data import read_dataset

CARD = ModelCard(
    prepare=lambda image: torch.tensor(np.array(image.resize((2, 2)))).permute(2, 0, 1) / 255,
    recipe="squeezed",
    labels=(
        ("crane (n1)", "crane", "n1"),
        ("tiger cat", "n2"),
        ("tiger", "Panthera tigris", "n3"),
        ("crane (n4)", "crane", "n4"),
        ("king penguin", "n5"),
    ),
)


def classes_of(folder, *names, card=CARD):
    for side, name in enumerate(names, 3):
        (folder / name).mkdir()
        Image.new("L", (side, 3)).save(folder / name / "a.png")
    dataset = read_dataset(folder, card=card)
    assert dataset.labels.exclusive and dataset.test.inputs().shape[1:] == (3, 2, 2)
    return [dataset.labels.names[at] for at in dataset.test.y.argmax(1)]


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["Tiger", "tiger_cat"], ["tiger", "tiger cat"]),
        (["N4", "panthera-tigris", "tiger"], ["crane (n4)", "tiger", "tiger"]),
        (["crane (n1)"], ["crane (n1)"]),
        (["1", "2"], ["tiger cat", "tiger"]),
    ],
)
def test_folders_match_by_name_synonym_id_or_index(tmp_path, folders, labels):
    assert classes_of(tmp_path, *folders) == labels


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        ("crane", r"could be the model's 'crane \(n1\)'.* or 'crane \(n4\)'"),
        ("penguin", "nearest are 'king penguin'"),
        ("tigre", "nearest are 'tiger'"),
    ],
)
def test_a_folder_that_matches_none_or_several_is_refused(tmp_path, folder, message):
    with pytest.raises(BenchError, match=message):
        classes_of(tmp_path, "tiger", folder)


def test_numbers_are_names_where_the_models_labels_are_numbers(tmp_path):
    card = ModelCard(prepare=CARD.prepare, recipe="squeezed", labels=(("1",), ("10",), ("2",)))
    assert classes_of(tmp_path, "02", "10", card=card) == ["2", "10"]


def test_a_list_of_outputs_comes_before_the_models_own_labels(tmp_path):
    (tmp_path / "outputs.txt").write_text("dog\ncat\n")
    assert classes_of(tmp_path, "cat", "dog") == ["cat", "dog"]


def test_the_columns_of_a_csv_file_and_the_names_in_arrays_match_too(tmp_path):
    Image.fromarray(np.full((3, 3), 257 * 51, np.uint16)).save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("file,Tiger,n2\na.png,1,0\n")
    listed = read_dataset(tmp_path, card=CARD).test
    assert listed.y.tolist() == [[-1, 0, 1, -1, -1]] and (listed.inputs() == 0.2).all()
    np.savez(tmp_path / "d.npz", x=np.zeros((2, 3, 2, 2)), y=["n5", "Tiger cat"])
    arrays = read_dataset(tmp_path / "d.npz", card=CARD)
    assert arrays.test.y.argmax(1).tolist() == [4, 1] and "not resized" in arrays.notes[-1]
