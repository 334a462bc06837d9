import numpy as np
import pytest

import bench
from bench.data.attribute_file import read_attributes

LABELS = bench.Labels(("cat", "fruit bat", "hen", "plane"), (0, 1, 2, 3), exclusive=True)
NUMBERED = bench.Labels(("0", "1", "2", "3"), (0, 1, 2, 3), exclusive=True)


@pytest.fixture
def read(tmp_path):
    def of(text, labels=LABELS):
        (tmp_path / "a.csv").write_text(text.replace(" / ", "\n"))
        attributes, notes = read_attributes(tmp_path / "a.csv", labels)
        values = dict(zip(attributes.names, attributes.values.T.tolist(), strict=True))
        return values, [[attributes.names[at] for at in g] for g in attributes.groups], notes

    return of


@pytest.mark.parametrize(
    "text",
    [
        "class,flies / cat,0 / fruit bat,1 / hen,0 / plane,1",
        "flies;Species / Yes;PLANE / no;Hen / TRUE;Fruit_Bat / false;cat",
        "My classes, /  / class,flies / cat, / fruit bat,x / hen, / plane,X",
        "class,flies / 3,1.0 / 2,0.0 / 1.0,1E+00 / 0,0",
        ",flies / plane,1 / hen,0 / fruit bat,1 / cat,0",
        ",species,flies / 0,plane,1 / 1,hen,0 / 2,fruit bat,1 / 3,cat,0",
    ],
)
def test_every_spelling_gives_the_same_attribute(read, text):
    assert read(text) == ({"flies": [0, 1, 0, 1]}, [], ())


def test_parents_of_parents_are_attributes_and_each_full_level_is_a_group(read):
    values, groups, _ = read(
        "class,parent / cat,Mammal. / fruit bat,mammal / hen,bird / plane,vehicle"
        " / mammal,animal / bird,animal"
    )
    assert values == {
        "animal": [1, 1, 1, 0],
        "mammal": [1, 1, 0, 0],
        "bird": [0, 0, 1, 0],
        "vehicle": [0, 0, 0, 1],
    }
    assert groups == [["animal", "vehicle"]]


def test_numbered_parents_and_words_are_groups(read):
    values, groups, _ = read("class,parent,in / 0,1,land / 1,1,air / 2,0,land / 3,0,air", NUMBERED)
    assert groups == [["parent_1", "parent_0"], ["in_land", "in_air"]]
    assert values["parent_1"] == [1, 1, 0, 0] and values["in_air"] == [0, 1, 0, 1]


def test_the_caption_names_unknown_values_and_columns_that_group_nothing(read):
    values, _, notes = read(
        "class,real,note,flies / cat,1,aa,0 / fruit bat,1,bb,1 / hen,1,cc,? / plane,1,dd,"
    )
    assert values == {"flies": [0, 1, -1, -1]}
    assert "real, note" in notes[0] and "2 of 4" in notes[1]


@pytest.mark.parametrize(
    "text, message",
    [
        ("class,a / cat,0 / hen,1", "fruit bat, plane"),
        ("class,a / cat,0 / Cat,1", "line 3: 'Cat' is on line 2 too"),
        ("class,a / cta,0", "Did you mean 'cat'"),
        ("class,a / 1,0 / 2,1 / 3,0 / 4,1", "from 0 to 3"),
        ("class,Hen / 0,0 / 1,1 / 2,0 / 3,1", "also a label"),
        ("class,a,A / 0,0,0 / 1,1,1 / 2,0,1 / 3,1,0", "another attribute"),
        ("class,a / 0, / 1,1 / 2, / 3,1", "could mean no or unknown"),
        ("class,a / 0,-1 / 1,1 / 2,-1 / 3,1", "could mean no or unknown"),
        ("class,a / 0,no / 1,yse / 2,no / 3,yes", "line 3: 'yse'"),
        ("class,a,b / 0,0.1,0 / 1,0.7,0 / 2,0.3,1 / 3,0.9,1", "line 2: '0.1'"),
        ("class,a / 0,1 / 1,1 / 2,1 / 3,1", "no column divides"),
        ("class,parent / 0,a / 1,a / 2,b / 3,b / a,b / b,a", "its own ancestor"),
        ("class,parent,c / 0,a,1 / 1,a,0 / 2,b,0 / 3,b,0 / a,,1", "is a superclass"),
        ("cat / hen", "no header"),
    ],
)
def test_a_mistake_is_named(read, text, message):
    with pytest.raises(bench.BenchError, match=message):
        read(text)


def test_names_are_not_matched_to_numbered_classes_by_their_order(read):
    with pytest.raises(bench.BenchError, match="name the classes in the data"):
        read(",species,a / 0,cat,0 / 1,bat,1 / 2,hen,0 / 3,plane,1", NUMBERED)


def test_numbers_are_refused_where_the_model_has_the_classes_in_another_order(tmp_path):
    from sklearn.linear_model import LogisticRegression

    (tmp_path / "a.csv").write_text("class,big\n0,0\n1,0\n2,1\n")
    x, y, names = np.eye(3).repeat(8, 0), np.arange(3).repeat(8), ["zero", "one", "two"]
    model = LogisticRegression().fit(x, np.array(names)[y])  # which sorts them
    settings = {"defense": "kb-reject", "attributes": tmp_path / "a.csv", "eps": 0.1}
    with pytest.raises(bench.BenchError, match="in different orders"):
        bench.evaluate(model, x, y, labels=names, **settings)
