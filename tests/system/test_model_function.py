from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from bench import BenchError
from bench.cache.store import save_tensors
from bench.model.checkpoints import load_weights
from bench.system.model_function import load_function

SOURCE = """
from torch import nn
ready = nn.Linear(2, 3)
def build(): return nn.Linear(2, 3)
def forgetful(): nn.Linear(2, 3)
"""
STATE = {"weight": torch.ones(3, 2), "bias": torch.arange(3.0)}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


def test_a_function_builds_the_same_model_each_time_and_spares_the_generator(file):
    generator = torch.get_rng_state()
    assert torch.equal(load_function(f"{file}:build").weight, load_function(f"{file}:build").weight)
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("biuld", "Did you mean 'build'"),
        ("forgetful", "returned NoneType"),
        ("ready", "is a model itself"),
        ("", "FILE.py:FUNCTION"),
    ],
)
def test_a_wrong_function_is_explained(file, name, message):
    with pytest.raises(BenchError, match=message):
        load_function(f"{file}:{name}")


@pytest.mark.parametrize(
    "saved",
    [
        STATE,
        {f"module.{name}": value for name, value in STATE.items()},
        {"epoch": 3, "state_dict": {f"_orig_mod.{name}": value for name, value in STATE.items()}},
        {"state_dict": {f"task.net.{name}": value for name, value in STATE.items()}},
        {"network": STATE, "args": Namespace(out=Path("runs"), lr=np.float32(0.1))},
        {
            "model": STATE,
            "best": np.float64(0.9),
            "losses": np.arange(3.0),
            "classes": np.array(["a"]),
        },
        STATE | {"epoch": np.int64(3)},
        STATE | {"loss_fn.pos_weight": torch.ones(3)},
        {f"model.{name}": value for name, value in STATE.items()}
        | {"criterion.weight": torch.ones(3), "val_acc.tp": torch.ones(1)},
    ],
)
def test_checkpoints_load_as_people_save_them(tmp_path, saved):
    torch.save(saved, tmp_path / "weights.pt")
    model = nn.Linear(2, 3)
    load_weights(model, tmp_path / "weights.pt")
    torch.testing.assert_close(dict(model.state_dict()), STATE)


def test_safetensors_load_into_a_parallel_model(tmp_path):
    save_tensors(tmp_path / "weights.safetensors", STATE)
    model = nn.DataParallel(nn.Linear(2, 3))
    load_weights(model, tmp_path / "weights.safetensors")
    assert torch.equal(model.module.bias.cpu(), STATE["bias"])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"weight": STATE["weight"]}, "it lacks bias"),
        (
            {"a.weight": STATE["weight"], "b.bias": STATE["bias"]},
            "it lacks bias; the model has no b.bias",
        ),
        (
            {f"net.{name}": value for name, value in STATE.items()} | {"norm.std": torch.ones(2)},
            "the model has no norm.std",
        ),
        (STATE | {"extra": torch.ones(1)}, "the model has no extra"),
        (STATE | {"bias": torch.ones(4)}, "size mismatch for bias"),
        (nn.Linear(2, 3), "could run code"),
        ([1, 2], "holds no state_dict"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, saved, message):
    torch.save(saved, tmp_path / "weights.pt")
    with pytest.raises(BenchError, match=message):
        load_weights(nn.Linear(2, 3), tmp_path / "weights.pt")


def test_two_state_dicts_are_not_chosen_between(tmp_path):
    torch.save({"student": STATE, "teacher": nn.Linear(2, 3).state_dict()}, tmp_path / "weights.pt")
    with pytest.raises(BenchError, match=r"several sets of weights.*'student', 'teacher'"):
        load_weights(nn.Linear(2, 3), tmp_path / "weights.pt")


def test_no_code_in_a_checkpoint_is_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": STATE, "args": Namespace(hook=Touches())}, tmp_path / "weights.pt")
    with pytest.raises(BenchError, match="could run code"):
        load_weights(nn.Linear(2, 3), tmp_path / "weights.pt")
    assert not (tmp_path / "ran").exists()
