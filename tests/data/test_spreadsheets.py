"""Tables as people save them, read as labels of images."""

import gzip
import random
from unicodedata import normalize

import pandas as pd
import pytest
from PIL import Image

from bench import BenchError
from bench.data.model_card import ModelCard
from bench.data.spreadsheets import lines_of, read_sheet
from bench.data.user_data import read_dataset

FRAME = pd.DataFrame({"file": ["a.png", "é.png", "c.png"], "label": ["crème", "Öl", "crème"]})
SAVERS = {
    "labels.csv": lambda path: FRAME.to_csv(path, sep=";", index=False, encoding="cp1252"),
    "labels.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "Labels.CSV.GZ": lambda path: path.write_bytes(gzip.compress(FRAME.to_csv().encode())),
    "labels.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
}


@pytest.fixture
def folder(tmp_path):
    for name in FRAME.file:
        Image.new("L", (1, 1)).save(tmp_path / name)
    return tmp_path


def rows_of(path):
    sheet = read_sheet(path, lambda titles: "y" in titles)
    return sheet and (sheet.header, sheet.rows)


@pytest.mark.parametrize("name", SAVERS)
def test_labels_read_the_same_in_every_format(folder, name):
    SAVERS[name](folder / name)
    for path in (folder, folder / name):
        dataset = read_dataset(path)
        assert dataset.labels.names == ("crème", "Öl")
        assert dataset.test.y.argmax(1).tolist() == [0, 1, 0]


def test_an_accent_may_be_a_character_of_its_own(folder):
    lines = "file,label\na.png,crème\n" + normalize("NFD", "é.png,Öl\nc.png,crème\n")
    (folder / "labels.csv").write_text(lines, "utf-8")
    assert read_dataset(folder).labels.names == ("crème", "Öl")


def test_short_and_sparse_text_is_never_garbled(tmp_path):
    generator = random.Random(0)
    words = ["€uro", "µm", "½", "ÉCOLE", "naïve", "°", "x²", "Œuf"]
    for _ in range(60):
        encoding = generator.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        known = words if encoding == "cp1252" else [*words, "犬", "кот"]
        lines = ["cat\n"] * generator.choice([0, 1, 600])
        lines += [f"{word}\n" for word in generator.sample(known, generator.randint(1, 2))]
        (tmp_path / "t").write_text("".join(lines), encoding, newline="\r\n")
        assert lines_of(tmp_path / "t") == lines


def test_an_index_that_pandas_saved_three_times_is_no_label(folder):
    FRAME[["file"]].assign(ripe=[1, 0, 0], big=[1, 1, 0]).to_csv(folder / "labels.csv")
    for _ in range(2):
        pd.read_csv(folder / "labels.csv").to_csv(folder / "labels.csv")
    assert read_dataset(folder).labels.names == ("ripe", "big")


def test_an_index_that_is_asked_for_keeps_its_title(tmp_path):
    (tmp_path / "t.csv").write_text("Unnamed: 0,y\n7,1\n")
    header, *_ = read_sheet(tmp_path / "t.csv", lambda titles: "Unnamed: 0" in titles)
    assert header == ["Unnamed: 0", "y"]


def test_a_workbook_gives_its_cells_as_text_under_excels_row_numbers(tmp_path):
    frame = pd.DataFrame({"code": ["01", "NA"], "x": [0.123456789012, None], "y": [True, False]})
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame().to_excel(workbook, sheet_name="Blank")
        pd.DataFrame({"Saved": ["May"], "by": ["Ann"]}).to_excel(workbook, sheet_name="Notes")
        frame.to_excel(workbook, sheet_name="Data", index=False, startrow=3)
    assert rows_of(tmp_path / "t.xlsx") == (
        ["code", "x", "y"],
        [(5, ["01", "0.123456789012", "True"]), (6, ["NA", "", "False"])],
    )


def test_a_workbook_with_two_sheets_of_samples_is_refused(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        for name in ("March", "April"):
            FRAME.assign(y=1).to_excel(workbook, sheet_name=name)
    with pytest.raises(BenchError, match="2 sheets with data: 'March', 'April'"):
        rows_of(tmp_path / "t.xlsx")


@pytest.mark.parametrize("name", ["Labels.CSV.GZ", "labels.xlsx"])
@pytest.mark.parametrize("kept", [1, 40, -9])
def test_a_file_that_was_cut_short_is_refused(tmp_path, name, kept):
    SAVERS[name](tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:kept])
    with pytest.raises(BenchError, match="is no whole"):
        rows_of(tmp_path / name)


@pytest.mark.parametrize("spelling", ["NA", "#N/A", "<NA>", "NULL", "?"])
def test_a_missing_class_is_refused_and_a_missing_label_unknown(folder, spelling):
    FRAME.assign(label=["x", spelling, "z"]).to_csv(folder / "labels.csv")
    with pytest.raises(BenchError, match="line 3: the class is missing"):
        read_dataset(folder)
    FRAME[["file"]].assign(p=[1, spelling, 0], q=1).to_csv(folder / "labels.csv")
    assert read_dataset(folder).test.y[:, 0].tolist() == [1, -1, 0]


def test_none_is_a_class_and_so_is_a_listed_na(folder):
    FRAME.assign(label=["K", "Na", "none"]).to_csv(folder / "labels.csv")
    (folder / "outputs.txt").write_text("none\nK\nNa\n")
    assert read_dataset(folder).test.y.argmax(1).tolist() == [1, 2, 0]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_class_order_is_assumed_until_it_is_listed(folder, encoding):
    FRAME.to_csv(folder / "labels.csv")
    assert "classes" in read_dataset(folder).assumed
    (folder / "outputs.txt").write_text("Öl\ncrème\n", encoding)
    dataset = read_dataset(folder)
    assert dataset.labels.names == ("Öl", "crème") and "classes" not in dataset.assumed


def test_a_published_models_labels_state_the_class_order(folder):
    FRAME.to_csv(folder / "labels.csv")
    card = ModelCard(labels=(("Öl",), ("crème",)))
    assert "classes" not in read_dataset(folder, card=card).assumed


@pytest.mark.parametrize("separator", ",;\t|")
def test_the_separator_is_that_of_the_header_whatever_the_cells_hold(tmp_path, separator):
    (tmp_path / "t.csv").write_text(f'x{separator}y\n"a,b;c"{separator}1\n')
    assert read_sheet(tmp_path / "t.csv", lambda titles: "y" in titles).separator == separator
