"""Which weights of a checkpoint are loaded."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from plugin_command import bench_command
from safetensors.torch import save_file
from timm.utils import CheckpointSaver, ModelEmaV3
from torch import nn
from torch.optim.swa_utils import AveragedModel

import bench
from bench.errors import BenchError
from bench.model.checkpoint_files import file_and_key
from bench.model.checkpoints import load_weights
from bench.run.settings.config_file import merged_settings

X = torch.rand(30, 5, generator=torch.Generator().manual_seed(0))


def network(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.ReLU(), nn.Linear(7, 3))
    for _ in range(30):
        model(X)
    return model.eval()


LAST, MEAN = network(1), network(2)
A, B = LAST.state_dict(), MEAN.state_dict()


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def answers(source, model=None):
    model = network(9) if model is None else model
    load_weights(model, source)
    return model(X)


def keys_offered(source, model=None):
    with pytest.raises(BenchError, match="several sets of weights") as refusal:
        answers(source, model)
    return re.findall(r"'([^']+)'", str(refusal.value))


CALLBACK = "Averaging{'decay': 0.99, 'every': 1}"


@pytest.mark.parametrize(
    ("saved", "last", "mean"),
    [
        ({"model": A, "model_ema": AveragedModel(MEAN).state_dict()}, "model", "model_ema"),
        ({"module": A, "ema": B}, "module", "ema"),
        ({"net": A, "extra": {"slow": {"weights": B}}}, "net", "extra.slow"),
        ({"state_dict": under("model.", A) | under("ema.module.", B)}, "model", "state_dict.ema"),
        ({"state_dict": B, "current_model_state": A}, "current_model_state", "state_dict"),
        ({"state_dict": A, "callbacks": {CALLBACK: {"average": B}}}, "state_dict", "average"),
        ({"state_dict": A, "history": [{"best": B}]}, "state_dict", "history/0"),
        (A | {"ema": B}, ".", "ema"),
        (A | under("ema.", B), ".", "ema"),
        (A | under("module.", B), ".", "module"),
        (
            under("online_model.", A)
            | under("ema_model.", B)
            | {"initted": torch.tensor(True), "step": torch.tensor(40)},
            "online_model",
            "ema_model",
        ),
    ],
)
def test_two_sets_are_refused_until_a_key_chooses(saved, last, mean):
    torch.save(saved, "c.pt")
    assert torch.equal(answers(f"c.pt:{last}"), LAST(X))
    assert torch.equal(answers(f"c.pt:{mean}"), MEAN(X))
    listed = {answers(f"c.pt:{key}").sum().item() for key in keys_offered("c.pt")}
    assert listed == {LAST(X).sum().item(), MEAN(X).sum().item()}


def test_safetensors_have_their_keys_as_prefixes():
    save_file(under("student.", A) | under("teacher.", B), "c.safetensors")
    assert keys_offered("c.safetensors") == ["student", "teacher"]
    assert torch.equal(answers("c.safetensors:teacher"), MEAN(X))


def test_what_timms_saver_writes_has_two_sets_and_its_optimiser_is_none():
    model = copy.deepcopy(LAST)
    optimiser = torch.optim.Adam(model.parameters(), lr=0)
    model(X).sum().backward()
    optimiser.step()
    CheckpointSaver(model, optimiser, model_ema=ModelEmaV3(MEAN)).save_checkpoint(0)
    assert keys_offered("last.pth.tar") == ["state_dict", "state_dict_ema"]
    assert torch.equal(answers("last.pth.tar:state_dict_ema"), MEAN(X))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("layout", ["list", "names", "names without dots"])
def test_shadow_parameters_take_the_rest_from_the_model_they_follow(layout, frozen):
    expected, fresh = copy.deepcopy(LAST), network(9)
    for model in (expected, fresh):
        model[0].requires_grad_(not frozen)
    shadow = {n: p.data.mul_(1.5) for n, p in expected.named_parameters() if p.requires_grad}
    if layout == "list":
        shadow = list(shadow.values())
    elif layout == "names without dots":
        shadow = {name.replace(".", ""): value for name, value in shadow.items()}
    torch.save({"model": A, "ema": {"decay": 0.9, "shadow_params": shadow}}, "c.pt")
    assert keys_offered("c.pt", fresh) == ["model", "ema.shadow_params"]
    assert torch.equal(answers("c.pt:ema", fresh), expected(X))


def test_a_list_alone_needs_its_key_and_lacks_the_statistics():
    linear = nn.Linear(5, 3)
    torch.save({"shadow_params": list(linear.parameters())}, "c.pt")
    with pytest.raises(BenchError, match=r"--weights c\.pt:shadow_params"):
        answers("c.pt", nn.Linear(5, 3))
    assert torch.equal(answers("c.pt:shadow_params", nn.Linear(5, 3)), linear(X))
    torch.save({"shadow_params": list(MEAN.parameters())}, "c.pt")
    with pytest.raises(BenchError, match=r"lacks 1\.running_mean"):
        answers("c.pt:shadow_params")


def test_a_tied_weight_follows_the_average():
    def tied(seed):
        torch.manual_seed(seed)
        layer = nn.Linear(5, 5)
        return nn.Sequential(layer, nn.Tanh(), layer)

    torch.save({"model": tied(0).state_dict(), "ema": list(tied(1).parameters())}, "c.pt")
    assert torch.equal(answers("c.pt:ema", tied(2)), tied(1)(X))


@pytest.mark.parametrize(
    "saved",
    [
        {"model": A, "ema": AveragedModel(LAST).state_dict()},
        {"model": A, "ema": list(LAST.parameters())},
        {"model": A, "teacher": nn.Sequential(nn.Linear(5, 9)).state_dict()},
        {"weights": A, "rng": [torch.get_rng_state()], "recall": [torch.rand(3)]},
        {"model": A, "average_loss": [torch.rand(3)]},
        {"swa": AveragedModel(LAST).state_dict()},
        under("ema.", A) | {"ema.num_updates": torch.tensor(7), "ema.decay": torch.tensor(0.9)},
        A | {"global_step": torch.tensor(7)},
    ],
)
def test_one_set_needs_no_key_whatever_is_beside_it(saved):
    torch.save(saved, "c.pt")
    assert torch.equal(answers("c.pt"), LAST(X))


@pytest.mark.parametrize(
    ("saved", "key", "message"),
    [
        ({"model": A, "ema": B}, ":best", "no weights for this model under 'best'.*'model', 'ema'"),
        ({"run": {"model": A, "ema": B}}, ":run", "several sets"),
        ({"model": A, "ema": [torch.rand(80)]}, "", "also holds weights under ema"),
        ({"body": A, "scaler": {"std": torch.rand(5)}}, "", "also holds weights under scaler"),
        (under("net.", A) | under("ema.", B) | {"std": torch.rand(5)}, ":ema", "has no std"),
        ({"model": A, "ema": B | {"4.weight": torch.rand(3, 3)}}, ":ema", "has no 4.weight"),
        (A | {"step": torch.tensor(0.1)}, "", "has no step"),
    ],
)
def test_what_may_be_part_of_the_model_is_not_passed_over(saved, key, message):
    torch.save(saved, "c.pt")
    with pytest.raises(BenchError, match=message):
        answers(f"c.pt{key}")


def test_a_key_tells_a_student_from_a_larger_teacher():
    torch.save(under("student.", A) | under("teacher.fc.", nn.Linear(5, 9).state_dict()), "c.pt")
    assert torch.equal(answers("c.pt:student"), LAST(X))


@pytest.mark.filterwarnings("ignore")
def test_a_model_may_know_older_names_or_hold_packed_weights():
    old = nn.Sequential(nn.utils.weight_norm(nn.Linear(5, 3)), nn.Linear(3, 3))
    torch.save(under("net.", old.state_dict()), "c.pt")
    new = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(5, 3)), nn.Linear(3, 3))
    torch.testing.assert_close(answers("c.pt", new), old(X))
    int8 = torch.ao.quantization.quantize_dynamic
    torch.save(int8(LAST).state_dict(), "c.pt")
    assert torch.equal(answers("c.pt", int8(MEAN)), int8(LAST)(X))


def test_a_colon_belongs_to_the_path_for_as_long_as_that_names_a_file():
    Path("C:").mkdir()
    for name in ("C:/w.pt", "12:30.pt"):
        Path(name).touch()
        assert file_and_key(name) == (Path(name), "")
        assert file_and_key(f"{name}:ema") == (Path(name), "ema")
    with pytest.raises(BenchError, match="There is no checkpoint"):
        file_and_key("C:/other.pt:ema")


def test_a_config_file_takes_keys_and_names_with_a_comma():
    Path("in").mkdir()
    Path("in/a, b.pt").touch()
    Path("in/c.pt").touch()
    for text, expected in [
        ("a, b.pt:ema", ["in/a, b.pt:ema"]),
        ("c.pt:ema,c.pt:.", ["in/c.pt:ema", "in/c.pt:."]),
    ]:
        Path("in/run.toml").write_text(f'weights = "{text}"')
        assert merged_settings(Path("in/run.toml"), [], {}).weights == tuple(map(Path, expected))


def test_two_keys_of_one_file_are_two_rows_and_a_surrogate_has_its_own_flag():
    layers = "nn.Linear(5, 7), nn.BatchNorm1d(7), nn.ReLU(), nn.Linear(7, 3)"
    Path("net.py").write_text(f"from torch import nn\ndef build(): return nn.Sequential({layers})")
    torch.save({"model": A, "ema": B}, "c.pt")
    y = MEAN(X).argmax(1)
    np.savez("test.npz", x=X.numpy(), y=y.numpy())
    flags = ("run", "--model", "net.py:build", "--data", "test.npz", "--eps", 0.1, "--exclusive")
    flags += ("--attack", "none", "--out", "out", "--weights", "c.pt:ema,c.pt:model")
    refused = bench_command(*flags, "--surrogate", "net.py:build", "--surrogate-weights", "c.pt")
    assert refused.status == 2 and "--surrogate-weights c.pt:" in refused.err
    ran = bench_command(*flags)
    assert ran.status == 0, ran.err
    clean = bench.Result.load("out").summary.query("attack == 'clean'").set_index("model").accuracy
    agreeing = 100 * (LAST(X).argmax(1) == y).double().mean().item()
    assert clean.to_dict() == {"c:ema": 100, "c:model": pytest.approx(agreeing)}
