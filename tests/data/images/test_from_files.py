import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from bench import BenchError, ImageFiles
from bench.data.images import files as images
from bench.data.user_data import read_dataset

FIRST = torch.tensor([0])


def paint(folder, *names, size=(4, 4)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (255, 0, 51)).save(folder / name)


@pytest.mark.parametrize("size", [None, 2])
@pytest.mark.parametrize(
    ("image", "pixel"),
    [
        (Image.new("RGB", (4, 4), (255, 0, 51)), [1, 0, 0.2]),
        (Image.new("RGB", (4, 4), (255, 0, 51)).convert("P"), [1, 0, 0.2]),
        (Image.new("RGBA", (4, 4), (9, 9, 9, 0)), [1, 1, 1]),
        (Image.new("L", (4, 4), 51), [0.2]),
        (Image.fromarray(np.full((4, 4), 13107, np.uint16)), [0.2]),
    ],
)
def test_every_kind_of_pixel_lands_in_the_unit_interval(tmp_path, image, pixel, size):
    image.save(tmp_path / "a.png")
    x = ImageFiles([tmp_path / "a.png"], size).read(FIRST)
    assert x[0, :, 1, 1].tolist() == pytest.approx(pixel)


def test_a_photo_is_turned_upright_and_grey_joins_colour(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # to be shown a quarter turn clockwise
    Image.fromarray(np.array([[255, 0]], np.uint8)).save(tmp_path / "a.png", exif=exif)
    paint(tmp_path, "b.png", size=(1, 2))
    x = ImageFiles(ImageFiles.under(tmp_path)).read(FIRST)
    assert x.tolist() == [[[[1], [0]]] * 3]


def test_the_digest_follows_the_pixels_and_the_size(tmp_path):
    paint(tmp_path, "a.png", "same.png")
    paint(tmp_path, "other.png", size=(5, 5))
    a, same, other = (ImageFiles([tmp_path / f"{n}.png"], 2) for n in ("a", "same", "other"))
    assert other.digest() != a.digest() == same.digest() != ImageFiles(a.paths, 3).digest()


def test_sizes_past_the_limits_and_broken_files_are_refused(tmp_path, monkeypatch):
    paint(tmp_path, "wide.png", size=(5000, 1))
    paint(tmp_path, "a.png")
    (tmp_path / "broken.png").write_text("no image")
    for names, size, message in [
        (["wide"], None, "over the limit of 4096"),
        (["a", "wide"], None, "differ in size"),
        (["a"], 5000, "from 1 to 4096"),
        (["broken"], 8, "broken.png cannot be read"),
    ]:
        with pytest.raises(BenchError, match=message):
            ImageFiles([tmp_path / f"{name}.png" for name in names], size)
    monkeypatch.setattr(images, "MAX_FILE_PIXELS", 4999)
    with pytest.raises(BenchError, match="Scale it down"):
        ImageFiles([tmp_path / "wide.png"], 8)


def test_class_folders_are_read_without_their_stray_files(tmp_path):
    paint(tmp_path, "dog/a.PNG", "cat/deep/b.jpg", "cat/._b.jpg", "__MACOSX/cat/b.jpg")
    for stray in (".DS_Store", "dog/Thumbs.db", "manifest.csv"):
        (tmp_path / stray).touch()
    dataset = read_dataset(tmp_path, 2)
    assert dataset.labels.names == ("cat", "dog") and not dataset.keep_order
    assert dataset.test.y.tolist() == [[1, 0], [0, 1]]
    assert dataset.test.inputs().shape == (2, 3, 2, 2)


def test_splits_share_their_classes(tmp_path):
    paint(tmp_path, "Train/cat/a.png", "Train/dog/b.png", "valid/cat/c.png", "test/dog/d.png")
    dataset = read_dataset(tmp_path)
    assert len(dataset.train) == 2
    assert (dataset.val.y.tolist(), dataset.test.y.tolist()) == ([[1, 0]], [[0, 1]])


def test_folders_with_numbers_for_names_are_class_indices(tmp_path):
    paint(tmp_path, "10/a.png", "2/b.png")
    assert read_dataset(tmp_path).test.y.argmax(1).tolist() == [10, 2]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png"], "no class folders"),
        (["cat/a.png"], "only the class 'cat'"),
        (["cat/a.png", "dog/a.png", "b.png"], "in no class folder"),
        (["train/cat/a.png", "train/dog/a.png"], "only training images"),
        (["train/cat/a.png", "test/Cat/a.png"], "Rename one"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, names, message):
    paint(tmp_path, *names)
    with pytest.raises(BenchError, match=message):
        read_dataset(tmp_path)


def test_files_that_are_no_samples_are_counted_in_the_caption(tmp_path):
    paint(tmp_path, "cat/a.png", "dog/b.png")
    (tmp_path / "dog/Thumbs.db").touch()
    assert not any("skipped" in note for note in read_dataset(tmp_path).notes)
    for name in ("cat/c.jpe", "dog/d"):
        (tmp_path / name).touch()
    assert "2, such as cat/c.jpe" in " ".join(read_dataset(tmp_path).notes)
    paint(tmp_path, "dog/unlisted.png")
    (tmp_path / "labels.csv").write_text("file,label\ncat/a.png,cat\ndog/b.png,dog")
    assert "1, such as dog/unlisted.png" in " ".join(read_dataset(tmp_path).notes)


def test_a_link_to_a_folder_above_does_not_repeat_the_images(tmp_path):
    paint(tmp_path, "cat/a.png", "dog/b.png")
    (tmp_path / "dog/again").symlink_to(tmp_path / "dog")
    with pytest.raises(BenchError, match="Remove the link"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("folders", "outputs", "classes"),
    [
        (["cat", "dog"], "dog\r\nfox\r\ncat\r\n\r\n", [2, 0]),
        (["02", "10"], "10\n02", [1, 0]),
        (["0", "2"], "dog\nfox\ncat", [0, 2]),
    ],
)
def test_a_file_lists_the_models_outputs_in_its_own_order(tmp_path, folders, outputs, classes):
    paint(tmp_path, *(f"{folder}/a.png" for folder in folders))
    (tmp_path / "outputs.txt").write_bytes(outputs.encode("utf-8-sig"))
    dataset = read_dataset(tmp_path)
    assert dataset.labels.names == tuple(outputs.split()) and not dataset.numbered
    assert dataset.test.y.argmax(1).tolist() == classes and "skipped" not in str(dataset.notes)


def test_that_file_orders_a_tables_columns_and_must_name_them_all(tmp_path):
    (tmp_path / "outputs.txt").write_text("pet\nwild\ncat")
    dataset = from_csv(tmp_path, "file,cat,pet\na.png,0,1\nb.png,1,1")
    assert dataset.test.y.tolist() == [[1, -1, 0], [1, -1, 1]]
    with pytest.raises(BenchError, match=r"'pets'.*outputs.txt.*Did you mean 'pet'"):
        from_csv(tmp_path, "file,cat,pets\na.png,0,1\nb.png,1,1")


def test_a_class_called_train_is_not_a_split(tmp_path):
    paint(tmp_path, "bus/a.png", "train/b.png")
    assert read_dataset(tmp_path).labels.names == ("bus", "train")


def from_csv(folder, content):
    paint(folder, "a.png", "images/b.png")
    (folder / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_dataset(folder)


@pytest.mark.parametrize(
    "content",
    [
        "file,label\na.png,dog\nb.png,cat\n",
        "\ufeffFile Name;Class\r\na.png;dog\r\n;\r\nimages\\b.png;cat\r\n",
        'Pets, by image\n\nlabel\tfile\twidth\n"dog"\t a.png \t4\ncat\tb.png\t4',
        ",file,species\n0,a.png,dog\n1,b.png,cat\n",
        "file,label\na.png,1.0\nb.png,0\n",
        "file,label\na.png,+1\nb.png,-1\n",
        "file,cat,dog\na.png,0,TRUE\nb.png,1.0e+00,no\n",
    ],
)
def test_a_csv_file_reads_the_same_however_it_was_saved(tmp_path, content):
    dataset = from_csv(tmp_path, content)
    assert dataset.test.y.tolist() == [[0, 1], [1, 0]] and dataset.labels.exclusive


def test_a_csv_file_has_unknown_labels_and_splits(tmp_path):
    dataset = from_csv(tmp_path, "file,cat,pet,split\na.png,1,1,test\nb.png,0,,Train\n")
    assert dataset.labels.names == ("cat", "pet") and not dataset.labels.exclusive
    assert (dataset.test.y.tolist(), dataset.train.y.tolist()) == ([[1, 1]], [[0, -1]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.png,dog\n", "no header"),
        ("file,label\nc.png,dog\n", "line 2: there is no image 'c.png'"),
        ("file,label\na.png,dog\na.png,cat\n", "already on line 2"),
        ("file,label\na.png,dog\nb.png,\n", "line 3: the class is missing"),
        ("file,label\na.png,dog,cat\n", "3 cells, but the header has 2"),
        ("file,cat,dog\na.png,0,0.7\n", "'0.7' under 'dog'"),
        ("file,cat,dog\na.png,1,\nb.png,-1,1\n", "Write 0 where"),
        ("file,cat,dog\na.png,1,0\nb.png,,\n", "b.png has no known main label"),
        ("file,label\na.png,dog\n".encode("utf-32"), "Save it as UTF-8"),
    ],
)
def test_an_unclear_csv_file_is_refused_by_line(tmp_path, content, message):
    with pytest.raises(BenchError, match=message):
        from_csv(tmp_path, content)


def test_a_column_of_splits_is_known_by_its_values_under_any_title(tmp_path):
    paint(tmp_path, "a.png", "b.png", "c.png")
    rows = "file,label,Subset\na.png,cat,train\nb.png,dog,Test\nc.png,cat,test"
    (tmp_path / "labels.csv").write_text(rows)
    dataset = read_dataset(tmp_path)
    assert (len(dataset.train), len(dataset.test)) == (1, 2)
