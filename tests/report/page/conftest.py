import sys
from types import SimpleNamespace

import pytest

import bench
from bench.cli.app import main

NAME = "<script>$x^$ & co"


@pytest.fixture(scope="package")
def command():
    def call(*words):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "argv", ["bench", *map(str, words)])
            main()
        return stop.value.code

    return call


@pytest.fixture(scope="package")
def digits_run(command, tmp_path_factory):
    def make(flags):
        out = tmp_path_factory.mktemp("run")
        usual = "--model small --set small.steps=150 --defense kb-reject --budget quick"
        assert command("run", *f"{usual} {flags}".split(), "--out", out) == 0
        return bench.Result.load(out)

    return make


@pytest.fixture(scope="package")
def run(digits_run):
    return digits_run("--attack apgd-ce,adaptive --samples 40 --eps 0.3,0.6 --keep-adversarial")


@pytest.fixture(scope="package")
def sweep(digits_run):
    """Two reject rates, each with another seed and split as its repeat."""
    flags = (
        "--attack adaptive --samples 30 --eps 0.5 --reject-rate {} --seed {} --set digits.split={}"
    )
    low, high = ([digits_run(flags.format(rate, n, n)) for n in (0, 1)] for rate in (0.05, 0.3))
    return SimpleNamespace(low=low, high=high)


@pytest.fixture(scope="package")
def multi_label(tmp_path_factory):
    """A run on a user's images, with an awkward label, no rules and no worst case."""
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 3))
    x = torch.rand(20, 3, 4, 4)
    model[1].bias.data -= model(x).mean(0).detach()  # so that every label occurs
    return bench.evaluate(
        model, x, (model(x) > 0).int(), labels=[NAME, "b", "c"], exclusive=False, attack="mka",
        eps=0.3, budget="quick", keep_adversarial=True, out=tmp_path_factory.mktemp("run") / NAME,
    )  # fmt: skip
