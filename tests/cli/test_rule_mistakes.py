import numpy as np
import pandas as pd
import pytest
from plugin_command import bench_command

import bench

LABELS = ["cat", "animal"]


def compiled(tmp_path, theory, *flags):
    (tmp_path / "t.p").write_text(theory)
    return bench_command("rules", "compile", tmp_path / "t.p", "--labels", "cat,dog", *flags)


def test_mending_a_symbol_that_looks_built_in_is_not_answered_from_the_cache(tmp_path):
    assert "0 terms" in compiled(tmp_path, "fof(a, axiom, (cat & dog) => false).").out
    assert "1. cat and dog" in compiled(tmp_path, "fof(a, axiom, (cat & dog) => $false).").out


@pytest.mark.parametrize(
    ("theory", "cause"),
    [
        ("fof(a, axiom, ![X]: (cat(X) => ~dog)).", "Write cat, not cat(X)"),
        ("tff(a, axiom, $let(c: $o, c := cat, c)).", "'$let' is not supported"),
    ],
)
def test_a_natural_mistake_is_named(tmp_path, theory, cause):
    assert cause in compiled(tmp_path, theory).err


def test_the_exported_loss_takes_a_batch_and_replaces_no_file_but_its_own(tmp_path):
    theory, path = "fof(a, axiom, ~(cat & dog)).", tmp_path / "loss.py"
    path.write_text("mine = 1\n")
    assert compiled(tmp_path, theory, "--python", path).status == 2
    assert path.read_text() == "mine = 1\n"
    path.unlink()
    assert [compiled(tmp_path, theory, "--python", path).status for _ in range(2)] == [0, 0]
    exec(path.read_text(), scope := {})
    batch = np.array([[0.5, 0.2], [1, 1], [0, 1]])
    assert scope["constraint_loss"](batch) == pytest.approx([0.1, 1, 0])


def test_a_data_frame_is_read_by_its_columns_names():
    knowledge = bench.Knowledge.from_text("cat -> animal", LABELS)
    frame = pd.DataFrame({"animal": [0.9], "cat": [0.1]})
    assert float(knowledge.loss(frame)) == pytest.approx(0.01)
    assert float(knowledge.loss(frame.values[:, ::-1])) == pytest.approx(0.01)
    with pytest.raises(bench.BenchError, match="indices"):
        knowledge.repair(frame, fixed=["cat"])
