import copy
import sys
from types import SimpleNamespace

import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import bench
from bench.cli.app import main


@pytest.fixture(scope="package")
def digits():
    data = load_digits()
    return torch.tensor(data.data / 16, dtype=torch.float32), torch.tensor(data.target)


@pytest.fixture(scope="package")
def trained(digits):
    def train(seed):
        torch.manual_seed(seed)
        network = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
        optimizer = torch.optim.Adam(network.parameters(), 0.02)
        for _ in range(100):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(digits[0][500:]), digits[1][500:]).backward()
            optimizer.step()
        return network

    return train


@pytest.fixture(scope="package")
def network(trained):
    return trained(0)


@pytest.fixture(scope="package")
def run(tmp_path_factory, digits, network, trained):
    """Makes a real run that differs from the baseline's in the given settings."""
    x, y = digits
    usual = {
        "x_val": x[300:500], "y_val": y[300:500], "x_train": x[500:800], "y_train": y[500:800],
        "surrogate": trained(1), "defense": "nr", "attack": "apgd-ce,adaptive",
        "eps": 0.5, "budget": "quick", "params": {},
    }  # fmt: skip

    def make(model=network, x=x[:200], y=y[:200], **changes):
        out, settings = tmp_path_factory.mktemp("run"), usual | changes
        settings["params"] = {"nr": {"c": 1, "gamma": 0.01}} | settings["params"]
        bench.evaluate(copy.deepcopy(model), x, y, out=out, **settings)
        return out

    return make


@pytest.fixture(scope="package")
def reference(run):
    return run()


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Calls `bench check` on this test's own baseline file."""

    def call(folder, *flags, baseline=tmp_path / "baseline.json"):
        words = ["bench", "check", folder, "--baseline", baseline, *flags]
        monkeypatch.setattr(sys, "argv", list(map(str, words)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        failures = [" ".join(line.split()) for line in out.splitlines() if "FAIL" in line]
        return SimpleNamespace(status=stop.value.code, out=out, err=err, failures=failures)

    return call


@pytest.fixture
def baseline(check, reference, tmp_path):
    assert check(reference, "--update").status == 0
    return tmp_path / "baseline.json"
