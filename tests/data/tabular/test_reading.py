from functools import partial
from io import StringIO

import numpy as np
import pandas as pd
import pytest

import bench
from bench.data.tabular.from_file import read_feature_table

CSV = """id,region,income,age,member,granted
1,south,1200.5,30,True,yes
2,east,0,45,False,no
3,north,800,61,True,no
"""
TOML = 'label = "granted"\nignore = ["id"]\n'
INPUTS = [[0, 0, 1, 1200.5, 30, 1], [1, 0, 0, 0, 45, 0], [0, 1, 0, 800, 61, 1]]


@pytest.fixture
def read(tmp_path):
    def dataset(csv=CSV, toml=""):
        (tmp_path / "t.csv").write_text(csv, encoding="utf-8")
        (tmp_path / "f.toml").write_text(TOML + toml, encoding="utf-8")
        return read_feature_table(tmp_path / "t.csv", tmp_path / "f.toml")

    return dataset


@pytest.mark.parametrize(
    "csv",
    [
        CSV,
        CSV.replace(",", ";").replace(".", ","),
        "\ufeffLoans of May\n\n" + CSV.replace("granted", "Granted").replace("\n", "\r\n\r\n"),
        CSV.replace(",", " , ").replace("True", "TRUE"),
    ],
)
def test_a_module_gets_own_units_and_sorted_one_hot_however_the_file_is_saved(read, csv):
    dataset = read(csv)
    assert dataset.test.inputs().tolist() == INPUTS
    assert dataset.labels.names == ("no", "yes") and dataset.test.y[:, 1].tolist() == [1, 0, 0]
    assert [f.kind for f in dataset.domain.features] == ["category", "real", "real", "integer"]
    assert dataset.domain.features[2].bounds == (30, 61)


def test_csv_parquet_and_frames_agree_and_inputs_turn_back_into_rows(read, tmp_path):
    dataset, frame = read(), pd.read_csv(tmp_path / "t.csv")
    frame.to_parquet(tmp_path / "t.parquet")
    x, y = frame.drop(columns=["granted"]), frame.granted
    for other in (
        read_feature_table(tmp_path / "t.parquet", tmp_path / "f.toml"),
        bench.dataset_from_frames(x, y, features=tmp_path / "f.toml"),
    ):
        assert other.test.digest() == dataset.test.digest()
        assert other.domain.record == dataset.domain.record
    rows = dataset.domain.frame(dataset.test.inputs())
    assert np.array_equal(rows, x.drop(columns="id")) and list(rows) == list(x)[1:]


def test_the_features_file_sets_the_order_only_if_it_lists_every_feature(read):
    some = "[features]\nage = {}\nincome = {}\n"
    assert read(toml=some).test.inputs().tolist() == INPUTS
    every = read(toml=some + "member = {}\nregion = {}")
    assert every.test.inputs()[0].tolist() == [30, 1200.5, 1, 0, 0, 1]


def test_bounds_and_categories_span_all_splits(read):
    lines = zip(CSV.split(), ("split", "train", "Test", "val"), strict=True)
    dataset = read("\n".join(map(",".join, lines)))
    assert [s.inputs()[0].tolist() for s in (dataset.train, dataset.test, dataset.val)] == INPUTS


@pytest.mark.parametrize(
    ("change", "toml", "message"),
    [
        ("", "[features]\nincom = {}", "no column 'incom'. Did you mean 'income'"),
        ("", "[features]\nage = {bounds = [20, 50]}", "line 4: age is 61, outside its bounds"),
        ("", "[features]\nincome = {kind = 'integer'}", "line 2: income is 1200.5, which is no wh"),
        ("", "[features]\nage = {may = 'grow'}", "features.age.may is 'grow'"),
        ("", "[features]\nage = {bound = [1, 2]}", "no key 'bound' for age. Did you mean 'bounds'"),
        ("", "[features]\nregion = {may = 'rise'}", "region is a category, which has no order"),
        ("", "[features]\nregion = {categories = ['east']}", "line 2: 'south' is no category"),
        ("", "[features]\nrelations = ['age > 0']", r"stands under \[features\]"),
        ("", "[features]\nage = {may = stay}", "not valid TOML"),
        ("", "relations = ['age > 40 -> income > 0']", "line 3 breaks the relation.*income is 0"),
        ("800>", "", "line 4: income is missing"),
        ("800>N/A", "", "line 4: income is missing"),
        ("north>", "", "line 4: region is missing"),
        ("800>$800", "", r"line 4: income is '\$800', which is no plain number"),
        ('1200.5>"1,200"', "", "line 2: income is '1,200', which is no plain number"),
        ("north>South", "", "both 'South' and 'south'"),
        ("member>age", "", "column 'age' twice"),
    ],
)
def test_a_fault_is_refused_by_name(read, change, toml, message):
    with pytest.raises(bench.BenchError, match=message):
        read(CSV.replace(*change.split(">")) if change else CSV, toml)


@pytest.mark.parametrize("name", ["t.csv", "t.txt", "t.csv.gz", "t.xlsx"])
def test_a_table_reads_the_same_in_every_encoding_and_container(tmp_path, name):
    frame = pd.read_csv(StringIO(CSV.replace("north", "nörth €")))
    savers = {
        "t.csv": partial(frame.to_csv, sep=";", decimal=",", encoding="cp1252"),
        "t.txt": partial(frame.to_csv, sep="\t", encoding="utf-16"),
        "t.csv.gz": partial(frame.to_csv, index_label="Unnamed: 0"),
        "t.xlsx": frame.to_excel,
    }
    savers[name](tmp_path / name)
    dataset = read_feature_table(tmp_path / name, {"label": "granted", "ignore": "id"})
    assert dataset.test.inputs().tolist() == INPUTS
    assert dataset.domain.features[0].categories == ("east", "nörth €", "south")


@pytest.mark.parametrize(
    ("lines", "decimal", "first"),
    [
        ("2.500;0,75;0 12.000;1,5;1", None, [2500, 0.75]),
        ("2.500;1.204,5;0 12.000;3;1", None, [2500, 1204.5]),
        ("2,500;0.75;0 12,000;1.5;1", None, [2500, 0.75]),
        ("2,500;0,75;0 12,000;1,5;1", None, [2.5, 0.75]),
        ("2.500;4;0 0.125;5;1", None, [2.5, 4]),
        ("2.500;4;0 1.200.000;5;1", None, [2500, 4]),
        ("2\u202f500;1\xa0204,5;0 12;3;1", None, [2500, 1204.5]),
        ("2.500,4,0 12.000,5,1", None, [2.5, 4]),
        ("2.500;4;0 12.000;5;1", ",", [2500, 4]),
        ("2.500;4;0 12.000;5;1", ".", [2.5, 4]),
        ("2.500;4;0 12.000;5;1", None, None),
        ("2.500;0,5;0.5;0 12.000;1;1;1", None, None),
    ],
)
def test_a_point_before_three_digits_is_read_as_the_other_numbers_are(
    tmp_path, lines, decimal, first
):
    separator = ";" if ";" in lines else ","
    titles = [*"abc"[: lines.split(" ")[0].count(separator)], "y"]
    (tmp_path / "t.csv").write_text("\n".join([separator.join(titles), *lines.split(" ")]), "utf-8")
    reading = partial(read_feature_table, tmp_path / "t.csv", {"label": "y", "decimal": decimal})
    if first:
        assert reading().test.inputs()[0].tolist() == first
    else:
        with pytest.raises(bench.BenchError, match=r"line 2: a .* 2.5 or 2500. Write decimal"):
            reading()


@pytest.mark.parametrize("spelling", ["NA", "n/a", "#N/A", "NULL", "NaN", "<NA>"])
def test_a_spelling_of_missing_is_no_category_unless_it_is_listed(read, spelling):
    with pytest.raises(bench.BenchError, match=r"line 3: region is missing.*list the feature's"):
        read(CSV.replace("east", spelling))
    listed = f"[features]\nregion = {{categories = ['north', 'south', '{spelling}']}}"
    assert spelling in read(CSV.replace("east", spelling), listed).domain.features[0].categories


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}])
def test_a_parquet_column_of_several_values_is_named_and_can_be_ignored(tmp_path, cell):
    pd.DataFrame({"a": [1, 2], "more": [None, cell], "y": [0, 1]}).to_parquet(tmp_path / "t.pq")
    with pytest.raises(bench.BenchError, match="row 1: more holds several values"):
        read_feature_table(tmp_path / "t.pq", {"label": "y"})
    assert len(read_feature_table(tmp_path / "t.pq", {"label": "y", "ignore": "more"}).test) == 2


def test_only_the_rows_that_are_read_are_made_one_hot(monkeypatch):
    encoded, inputs = [], bench.TableDomain.inputs

    def counted(domain, values):
        encoded.append(len(values))
        return inputs(domain, values)

    monkeypatch.setattr(bench.TableDomain, "inputs", counted)
    frame = pd.DataFrame({"shop": np.arange(9000) % 900, "y": np.arange(9000) % 2})
    features = {"label": "y", "features": {"shop": {"kind": "category"}}}
    test = bench.dataset_from_frames(frame, features=features).test[898:901]
    assert test.inputs().argmax(1).tolist() == [898, 899, 0] and encoded == [3]
    test.digest()
    assert max(encoded) < len(frame)
