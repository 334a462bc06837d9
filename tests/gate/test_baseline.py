import json

import pytest

import bench

pytestmark = pytest.mark.slow


def test_the_baseline_holds_each_figure_and_each_outcome(baseline, reference):
    result = bench.Result.load(reference)
    rows = json.loads(baseline.read_text())["rows"]
    cells = [cell for row in rows for cell in row["cells"]]
    assert [cell["accuracy"] for cell in cells] == pytest.approx(list(result.summary["accuracy"]))
    clean = result.records.query("attack == 'clean' and defense == 'nr'").sort_values("index")
    marks = {"correct": ".", "rejected": "r", "evaded": "x"}
    assert "".join(rows[1]["cells"][0]["outcomes"]) == "".join(map(marks.get, clean["outcome"]))


def test_the_same_run_again_writes_the_same_bytes(check, baseline, run):
    before = baseline.read_bytes()
    assert check(run(), "--update").status == 0
    assert baseline.read_bytes() == before


def test_windows_and_formatters_do_not_harm_a_baseline(check, baseline, reference):
    text = json.dumps(dict(reversed(json.loads(baseline.read_text()).items())), indent="\t")
    baseline.write_text(text, "utf-8-sig", newline="\r\n")
    assert check(reference).status == 0
    assert check(reference, "--update").status == 0


@pytest.mark.parametrize("content", [b"notes", b'{"a": 1}', b"[]", b"\xff\x00", b"1"])
def test_update_leaves_a_file_that_is_no_baseline(check, reference, tmp_path, content):
    (tmp_path / "baseline.json").write_bytes(content)
    assert check(reference, "--update").status == 2
    assert (tmp_path / "baseline.json").read_bytes() == content


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"seed"', '<<<<<<< HEAD\n"seed"', "line 5"),
        ('"accuracy": ', '"accuracy": 1', "its outcomes give"),
        ("....", "...", "199 outcomes, not 200"),
        ("....", "..z.", "rows.0.cells.0.outcomes.0"),
    ],
)
def test_a_damaged_baseline_is_refused_until_update_mends_it(
    check, baseline, reference, old, new, cause
):
    baseline.write_text(baseline.read_text().replace(old, new, 1))
    checked = check(reference)
    assert checked.status == 2
    assert cause in checked.err
    assert check(reference, "--update").status == 0
    assert check(reference).status == 0


def test_a_newer_format_is_neither_read_nor_replaced(check, baseline, reference):
    baseline.write_text(baseline.read_text().replace('_baseline": 3', '_baseline": 4'))
    for flags in ([], ["--update"]):
        assert "newer bench" in check(reference, *flags).err


def test_a_missing_baseline_or_run_is_bad_input(check, reference, tmp_path):
    assert "--update" in check(reference).err
    assert "holds no run" in check(tmp_path).err
    assert check(reference, "--update", baseline=tmp_path).status == 2


@pytest.mark.parametrize("tolerance", ["nan", "inf", "-1"])
def test_a_tolerance_that_means_nothing_is_refused(check, baseline, reference, tolerance):
    assert check(reference, "--tolerance", tolerance).status == 2
