import subprocess
import sys

import numpy as np
import pytest
from own_work import own_work, table
from plugin_command import bench_command

from bench import BenchError
from bench.run.settings.config_file import merged_settings

CLEAN = """defense = ["kb-reject", "nr"]
eps = [0.5, "8/255"]
norm = "linf"
reject-rate = 0.05
rules = "my.rules"

[params.mka]
kappa = 3
"""


def read(tmp_path, content, assignments=(), **flags):
    path = tmp_path / "run.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return merged_settings(path, list(assignments), flags)


def test_a_file_sets_everything_and_flags_override_it(tmp_path):
    settings = read(tmp_path, CLEAN, ["mka.kappa=4"], norm="l2")
    assert (settings.defense, settings.eps) == (("kb-reject", "nr"), (8 / 255, 0.5))
    assert (settings.norm, settings.reject_rate) == ("l2", (0.05,))
    assert (settings.rules, settings.params) == (tmp_path / "my.rules", {"mka": {"kappa": "4"}})


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        "# My run\n\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("defense", "Defence").replace("reject-rate", "REJECT_RATE"),
        CLEAN.replace('["kb-reject", "nr"]', '"kb-reject, nr"').replace("linf", "Linf"),
        CLEAN.replace('[0.5, "8/255"]', '"0.5; 8 / 255"'),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("eps = 8/255", "line 1.*quotes"),
        ("atack = 'mka'", "Did you mean 'attack'"),
        ("[mka]\nkappa = 2", r"\[params.mka\]"),
        ("eps = 1\nEPS = 2", "twice"),
        pytest.param("eps = " + "[" * 5000 + "]" * 5000, "nested more than", id="deep list"),
        pytest.param("eps = " + "[" * 300 + "]" * 300, "nested more than", id="list tomllib reads"),
        pytest.param("params" + ".a" * 5000 + " = 1", "nested more than", id="long key"),
        pytest.param("seed = " + "9" * 5000, "not valid TOML", id="long number"),
        ("data = '~nobody-at-all/d.npz'", "no home folder"),
        ("eps = 'nan'", "finite"),
        ("eps = -1", "negative"),
        ("eps = '0,5'", "decimal"),
        ("reject_rate = 10", "less than 1"),
        ("samples = 0", "greater than or equal to 1"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, content, cause):
    with pytest.raises(BenchError, match=cause):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "--eps"),
        (("--eps", "0.1", "--attack", "apdg-ce"), "Did you mean 'apgd-ce'"),
        (("--eps", "0.1", "--defense", "kb-reject"), "--rules"),
        (("--eps", "0.1", "--config", "absent.toml"), "absent.toml"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(tmp_path, flags, cause):
    ran = bench_command(*own_work(tmp_path), *flags, "--out", tmp_path / "out")
    assert (ran.status, ran.out) == (2, "")
    assert cause in ran.err


def test_a_users_own_rules_surrogate_and_layer(tmp_path):
    (tmp_path / "my.rules").write_text("exactly_one(a, b, c, d, e)\n")
    flags = own_work(tmp_path)
    np.savez(tmp_path / "data.npz", **np.load(tmp_path / "data.npz"), labels=list("abcde"))
    ran = bench_command(
        *flags, "--rules", tmp_path / "my.rules", "--defense", "kb-reject,nr",
        "--set", "nr.layer=0", "--surrogate", f"{tmp_path}/net.py:build",
        "--surrogate-weights", tmp_path / "net.pt", "--attack", "apgd-ce", "--eps", "0.02",
        "--out", tmp_path / "out",
    )  # fmt: skip
    assert ran.status == 0, ran.err
    assert "hold-out of 15" in " ".join(ran.out.split())
    cells = table(tmp_path / "out").query("attack == 'apgd-ce' and defense != 'nr'")
    assert set(cells.samples) == {45}
    # The surrogate is the model itself, so the transferred examples are the white-box ones.
    assert (
        cells.groupby("defense").accuracy.agg(["size", "nunique"]).values.tolist() == [[2, 1]] * 2
    )


def test_help_does_not_import_torch():
    code = "import sys, bench.cli.app; sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_path_in_a_file_is_relative_to_it(tmp_path):
    lines = 'model = "small, net.py:build"\nplugin = "a.py,b.py"\n[params.kb-reject]\nrules = "k.p"'
    settings = read(tmp_path, lines)
    assert settings.model == ("small", f"{tmp_path}/net.py:build")
    assert settings.plugin == (tmp_path / "a.py", tmp_path / "b.py")
    assert settings.params["kb-reject"]["rules"] == str(tmp_path / "k.p")


def test_a_defences_own_theory_is_enough_and_the_caption_shows_its_stray_atom(tmp_path):
    (tmp_path / "k.p").write_text("fof(a, axiom, ~(y(1) & y(2))). fof(b, axiom, y(4) | y(5)).")
    flags = ("--defense", "kb-reject", "--set", f"kb-reject.rules={tmp_path}/k.p", "--eps", "0.1")
    ran = bench_command(*own_work(tmp_path), *flags, "--attack", "mka", "--out", tmp_path / "out")
    assert ran.status == 0, ran.err
    assert "minimum cover" in " ".join(ran.out.split())
    assert "y(5)" in ran.out
