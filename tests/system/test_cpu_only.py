"""The meta device stands in for a GPU: nothing that is moved there gives an answer."""

import pickle

import pytest
import torch
from cpu_models import CPU_ONLY, frozen, static_int8
from linear_toys import figure, informative_eps, linear_problem
from torch import nn

import bench
from bench.run import devices, model_loading
from bench.run.executors import pickling
from bench.system.cpu_only import cpu_only

pytestmark = pytest.mark.filterwarnings("ignore")

MODEL, X, Y = linear_problem(samples=20)
MEAN = X.mean(0)
QUICK = {"norm": "linf", "budget": "quick", "exclusive": True}


@pytest.fixture
def with_a_gpu(monkeypatch):
    def device_named(name):
        return torch.device("cpu" if name == "cpu" else "meta")

    monkeypatch.setattr(model_loading, "device_named", device_named)
    monkeypatch.setattr(devices, "device_named", device_named)


@pytest.mark.parametrize("convert", CPU_ONLY)
def test_a_model_that_needs_the_cpu_gets_it_and_gives_its_own_answers(with_a_gpu, convert):
    model = convert(MODEL, X)
    y = torch.cat([model(X).argmax(1)[:15], (model(X).argmax(1)[15:] + 1) % 5])
    result = bench.evaluate(model, X, y, eps=0.01, attack="none", batch_size=len(X), **QUICK)
    assert figure(result, "clean") == 75 and "CPU" in result.manifest.hardware["device"]
    assert torch.equal(pickle.loads(pickling.pack(model))(X), model(X))


def test_a_frozen_file_beside_a_plain_model_reaches_the_closed_form(with_a_gpu, tmp_path):
    eps, exact = informative_eps(MODEL, X, Y, "linf")
    frozen(MODEL, X).save(tmp_path / "frozen.pt")
    models = [MODEL, tmp_path / "frozen.pt"]
    summary = bench.evaluate(models, X, Y, eps=eps, attack="apgd-t", **QUICK).summary
    assert summary.query("attack == 'apgd-t'").accuracy.tolist() == pytest.approx([exact] * 2)


@pytest.mark.parametrize("convert", [frozen, static_int8])
def test_a_gpu_that_was_asked_for_is_refused(with_a_gpu, convert):
    with pytest.raises(bench.BenchError, match=r"only on the CPU.*Leave out --device cuda"):
        bench.evaluate(convert(MODEL, X), X, Y, eps=0.01, device="cuda", **QUICK)


@pytest.mark.parametrize(
    ("function", "fixed"),
    [
        (lambda x: 2 * x - 0.5, False),
        (lambda x: x - MEAN, True),
        (lambda x: x - torch.ones(6, device=x.device), True),
    ],
)
def test_a_trace_needs_the_cpu_if_it_holds_a_tensor_or_a_device(function, fixed):
    layer = type("Layer", (nn.Module,), {"forward": lambda _self, x: function(x)})()
    traced = torch.jit.trace(nn.Sequential(layer, MODEL), X)
    assert bool(cpu_only({"traced": traced})) == fixed


def test_ordinary_models_and_their_scripts_may_move():
    recurrent = torch.jit.script(nn.LSTM(3, 4))
    assert not cpu_only({"plain": MODEL, "script": torch.jit.script(MODEL), "lstm": recurrent})
