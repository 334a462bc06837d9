import pytest

from bench import BenchError, Knowledge
from bench.knowledge.rule_reader import MAX_NESTING, MAX_RULES
from bench.knowledge.source_text import MAX_BYTES

LABELS = ("Aquarium fish", "t-shirt/top", "notebook", "orange", "C#", "y(3)")


def digest(text):
    return Knowledge.from_text(text, LABELS).digest


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (
            "∀x ORANGE(x) ∧ ¬NOTEBOOK(x) ⇒ AQUARIUM_FISH(x),",
            "orange and not notebook -> aquarium fish",
        ),
        ("forall x: orange(x) => notebook(x).", "orange -> notebook"),
        ("aquarium-fish->T_Shirt_Top", "'Aquarium fish' -> “t-shirt/top”"),
        ("orange\u00a0OR\tnotebook;", "orange or notebook"),
        ("orange & !notebook | orange", "(orange and (not notebook)) or orange"),
        ("orange -> notebook -> orange", "orange -> (notebook -> orange)"),
        ("orange -> notebook <=> orange", "(orange -> notebook) <-> orange"),
        ("10.0 : MUTUAL_EXCL(orange(x), notebook(x),)", "10: exactly_one(orange, notebook)"),
        ('"C#" or Y( 3 ) # it\'s a comment', "'c#' or y(3)"),
    ],
)
def test_spellings_of_one_rule_mean_the_same(typed, clean):
    assert digest(typed) == digest(clean)


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_from_another_system_reads_like_a_clean_one(tmp_path, newline):
    path = tmp_path / "saved.rules"
    path.write_bytes(f"\ufefforange -> notebook  {newline}{newline}2: orange".encode())
    assert Knowledge.from_file(path, LABELS).digest == digest("orange -> notebook\n2: orange")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("orang -> notebook", "no label 'orang'. Did you mean 'orange'"),
        ("orange ->", "ends where a label"),
        ("(orange or notebook", "closing bracket"),
        ("orange > notebook", "unexpected '>'"),
        ("orange <- notebook", "unexpected '<'"),
        ("orange, notebook", "unexpected ','"),
        ("orange <-> notebook <-> orange", "unexpected '<->'"),
        ("0: orange", "weight '0'"),
        ("-1: orange", "weight '-1'"),
        ("0,5: orange", "weight '0,5'"),
        ("exactly_one(orange, notebook, Orange)", "'orange' stands twice"),
        ("not " * 5000 + "orange", f"nested more than {MAX_NESTING}"),
        ("orange or " * 30_000, "characters"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_the_file_the_line_and_the_cause(tmp_path, rule, message):
    path = tmp_path / "my.rules"
    path.write_text(f"# header\norange\n{rule}\n")
    with pytest.raises(BenchError, match=rf"my\.rules, line 3: .*{message}"):
        Knowledge.from_file(path, LABELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# nothing\n", "no rule"),
        ("orange".encode("utf-16"), "Save the file as UTF-8"),
        (b"orange\n" * (MAX_RULES + 1), "more than the limit"),
        (b" " * (MAX_BYTES + 1), "larger than"),
        (None, "Cannot read"),
    ],
    ids=["empty", "utf-16", "many", "large", "missing"],
)
def test_a_file_that_cannot_be_used_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "my.rules").write_bytes(content)
    with pytest.raises(BenchError, match=message):
        Knowledge.from_file(tmp_path / "my.rules", LABELS)


@pytest.mark.parametrize("compiler", ["tnorm", "proof"])
def test_the_deepest_rule_that_is_allowed_compiles(compiler):
    rule = "a <-> (" * MAX_NESTING + "b" + ")" * MAX_NESTING
    assert Knowledge.from_text(rule, ["a", "b"], compiler).loss([[0, 0], [0, 1]]).tolist() == [1, 0]


def test_labels_that_differ_only_in_case_must_be_spelt_exactly():
    assert Knowledge.from_text("Ab", ["ab", "Ab"]).loss([[0, 1]]) == 0
    with pytest.raises(BenchError, match="could be 'ab'"):
        Knowledge.from_text("AB", ["ab", "Ab"])
