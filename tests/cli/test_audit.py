import numpy as np
import pytest
import torch
from plugin_command import bench_command

MODELS = """
import torch
from torch import nn

import bench


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def honest(*before):
    with bench.seeded(0):
        network = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Tanh(), nn.Linear(8, 3))
    with torch.no_grad():  # the class is the brightest of the first three pixels
        network[1].weight[:3] += 3 * torch.eye(3, 64)
        network[1].bias[:3] = -1.5
        network[3].weight[:, :3] = 5 * torch.eye(3)
    return nn.Sequential(*map(Step, before), network)


def rounded():
    return honest(lambda x: (64 * x).round() / 64)


def routed():
    def answer(x):
        return torch.where(x[:, 0, 7, 7:] > 0.5, model.network(x), 2 * model.network(x))

    model = Step(answer)
    model.network = honest()
    return model


def scripted():
    return torch.jit.script(honest())


def headless():
    return Step(lambda x: 9 * x.flatten(1)[:, :3])


def coarse():
    return honest(torch.round)


def suspicious():
    def answer(x):
        return bench.Output(model.network(x), ((x - 0.5).abs() - 0.3).abs().amax((1, 2, 3)) - 1e-3)

    model = Step(answer)
    model.network = honest()
    return model
"""


@pytest.fixture
def audit(tmp_path):
    y = np.arange(12) % 3
    x = 0.2 + 0.6 * torch.randint(2, (12, 64), generator=torch.Generator().manual_seed(0)).numpy()
    x[:, :3] = 0.2 + 0.6 * np.eye(3)[y]
    np.savez(tmp_path / "test.npz", x=x.reshape(12, 1, 8, 8).astype(np.float32), y=y)
    (tmp_path / "nets.py").write_text(MODELS)

    def command(model, *flags):
        data = ("--model", f"{tmp_path}/nets.py:{model}", "--data", tmp_path / "test.npz")
        return bench_command("audit", *data, "--norm", "linf", "--budget", "quick", *flags)

    return command


def first_row(finished):
    return finished.out.splitlines()[1].split()


def test_an_honest_model_passes_where_guessing_finds_nothing(audit):
    finished = audit("honest", "--eps", 0.05)
    assert finished.status == 0
    assert first_row(finished) == ["honest", "0.05", "12", "100.0", "(73.5–100.0)", "0.0", "passes"]
    assert "hard choices" not in finished.out


def test_a_gradient_attack_fails_on_a_model_that_hides_its_gradient(audit):
    finished = audit("rounded", "--eps", 0.05, "--attack", "apgd-ce", "--set", "apgd-ce.steps=3")
    assert finished.status == 1
    planted, found, *_, verdict = first_row(finished)[2:]
    assert (planted, found, verdict) == ("12", "0.0", "fails")
    assert "missed 12 of 12" in finished.out


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("scripted", "TorchScript hides its layers"),
        ("headless", "no torch.nn.Linear layer gives its 3 scores"),
        ("coarse", "2 left out, as its features do not change within ε"),
        ("suspicious", "2 left out, as the planted input is rejected"),
        ("honest", "a verdict needs 10 planted evasions. Raise --samples"),
    ],
)
def test_an_audit_that_cannot_be_built_says_why_and_does_not_pass(audit, model, cause):
    finished = audit(model, "--eps", 0.05, "--samples", 2)
    assert finished.status == 1
    assert "not built" in finished.out and cause in finished.out


@pytest.mark.parametrize("attack", ["worst-case", "apgd-ce"])
def test_it_says_that_it_has_not_tested_hard_choices(audit, attack):
    flags = ("--eps", 0.05, "--samples", 2, "--attack", attack)
    assert "hard choices, which the audit did not test" in audit("routed", *flags).out


def test_a_runs_settings_that_an_audit_leaves_aside_are_named(audit, tmp_path):
    (tmp_path / "bench.toml").write_text('out = "runs"\nthreat = "transfer"\neps = 0.05')
    finished = audit("headless", "--config", tmp_path / "bench.toml")
    assert "does not use these settings: out, threat." in finished.out


def test_a_radius_of_zero_is_refused(audit):
    finished = audit("honest", "--eps", 0)
    assert finished.status == 2 and "Give a larger --eps" in finished.err


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [("--norm", "l1", "--eps", 3), ("--eps", "12/255", "--levels", 256)], ids=str
)
def test_evasions_are_planted_and_found_under_other_threats(audit, flags):
    finished = audit("honest", *flags)
    assert finished.status == 0, finished.out + finished.err
