import json
import shutil
from pathlib import Path

import pytest
from own_work import own_work, started, table
from plugin_command import bench_command

import bench

RELEASED = Path(__file__).parents[1] / "released" / "run"


@pytest.fixture
def run(tmp_path):
    words = [*own_work(tmp_path), "--out", tmp_path / "out", "--attack", "marked"]
    return lambda *flags: bench_command(*words, "--eps", "0.02", "--keep-adversarial", *flags)


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["records/*marked*", "adversarial/*marked*_0.npz"])
def test_a_flipped_bit_in_a_stored_number_is_computed_again(tmp_path, run, pattern):
    run()
    out = tmp_path / "out"
    (path,), before = out.glob(pattern), table(out)
    content = bytearray(path.read_bytes())
    wrongness = bench.Result.load(out).records.query("attack == 'marked'")["wrongness"].to_numpy()
    content[content.index(wrongness[5].tobytes()) if "records" in pattern else 1000] ^= 1
    path.write_bytes(content)
    if "records" in pattern:
        with pytest.raises(bench.BenchError, match="damaged"):
            bench.Result.load(out)
    assert run().status == run().status == 0
    assert started(tmp_path) == [0.02, 0.02]
    assert table(out).equals(before)


@pytest.mark.slow
@pytest.mark.parametrize("content", [b"", b'{"format": 1, "bench', b"\xff\x00", b"{}", None])
def test_overwrite_replaces_a_run_with_a_broken_manifest(tmp_path, run, content):
    run()
    manifest = tmp_path / "out" / "manifest.json"
    manifest.unlink() if content is None else manifest.write_bytes(content)
    refused = run()
    assert refused.status == 2 and "--overwrite" in refused.err
    assert run("--overwrite").status == 0
    assert started(tmp_path) == [0.02, 0.02]


def test_overwrite_removes_the_old_run_and_none_of_a_users_files(tmp_path, run):
    out = shutil.copytree(RELEASED, tmp_path / "out")
    assert bench_command("check", out, "--baseline", RELEASED.parent / "baseline.json").status == 0
    old = [*out.glob("*/*"), *out.glob("check.*")]
    (out / "figures").mkdir()
    names = ["records/mine.parquet", "adversarial/best_1.npz", "figures/headline.png"]
    mine = [out / name for name in (*names, "report.html", ".draft.partial")]
    for path in mine:
        path.write_text("mine")
    assert run("--overwrite").status == 0
    assert all(path.read_text() == "mine" for path in mine)
    assert not any(path.exists() for path in old)


@pytest.mark.parametrize(
    ("name", "content", "in_a_run"),
    [
        ("samples.csv", "model,defense,index,mine", True),
        ("manifest.json", json.dumps({"name": "my app"}), True),
        ("manifest.json", json.dumps({"format": 1}), False),
        ("manifest.json", "notes", False),
    ],
)
def test_a_users_file_under_a_name_that_the_run_needs_is_refused(
    tmp_path, run, name, content, in_a_run
):
    out = tmp_path / "out"
    shutil.copytree(RELEASED, out) if in_a_run else out.mkdir()
    (out / name).write_text(content)
    before = {path: path.read_bytes() for path in out.rglob("[!.]*.*")}
    refused = run("--overwrite")
    assert refused.status == 2 and name in refused.err
    assert before == {path: path.read_bytes() for path in out.rglob("[!.]*.*")}
