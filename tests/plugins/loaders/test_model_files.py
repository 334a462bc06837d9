import argparse
import pickle
import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from model_files import save_onnx, save_pt2, save_traced
from plugin_command import bench_command
from torch import nn

import bench
from bench.testing import check_loader
from bench_plugins import loaders
from bench_plugins.loaders import EXPORTED, ONNX, TORCHSCRIPT

pytestmark = pytest.mark.slow

SOURCE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 2, 3, stride=2), nn.BatchNorm2d(2), nn.ReLU())
        self.head = nn.Sequential(nn.Dropout(0.5), nn.Linear(8, 3, bias=False))

    def forward(self, x):
        return self.head(self.features(4 * x - 2).view(len(x), 8))
"""
X = torch.rand(24, 1, 6, 6, generator=torch.Generator().manual_seed(0))
QUICK = {"norm": "linf", "eps": 0.05, "attack": "worst-case", "budget": "quick"}
FLAGS = [word for name, value in QUICK.items() for word in (f"--{name}", value)]
SAVERS = {".onnx": save_onnx, ".pt2": save_pt2, ".pt": save_traced}


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(SOURCE)

    def built(seed=0):
        with bench.seeded(seed):
            return runpy.run_path("net.py", run_name="net")["Net"]().eval()

    np.savez("test.npz", x=X, y=built()(X).argmax(1))
    return built


def run(*flags):
    return bench_command("run", "--data", "test.npz", "--out", "out", *FLAGS, *flags)


def by_model(result, column):
    return result.samples.pivot(index="index", columns="model", values=column)


def test_one_network_has_one_worst_case_in_every_form(build):
    net = build()
    files = [
        save_onnx(net, X[:1], "legacy.onnx"),
        save_onnx(net, (X[:1],), "dynamo.onnx", dynamo=True),
        save_pt2(net, (X[:7],), "program.pt2"),
        save_traced(net, X[:5], "traced.pt"),
    ]
    weights = {f"model.{name}": value for name, value in net.state_dict().items()}
    beside = {"hyper_parameters": {"args": argparse.Namespace(lr=np.float64(0.1))}, "epoch": 3}
    torch.save({"state_dict": weights, **beside}, "lightning.ckpt")
    result = bench.evaluate([net, *files], X, net(X).argmax(1), certify=True, **QUICK)
    evaded = by_model(result, "evaded_at").notna()
    assert 4 <= evaded["model"].sum() <= 20
    assert evaded.shape[1] == 5 and evaded.eq(evaded["model"], axis=0).all(axis=None)
    # So that figure is the true one.
    certified = by_model(result, "certified_to").notna().drop(columns="traced")
    assert certified.ne(evaded["model"], axis=0).all(axis=None)
    assert run("--model", "net.py:Net", "--weights", "lightning.ckpt").status == 0
    assert pd.read_csv("out/samples.csv").evaded_at.notna().tolist() == evaded["model"].tolist()


def test_the_competitions_network_runs_as_it_is_and_meets_its_verdicts(real_data, tmp_path):
    pytest.importorskip("onnxruntime")
    folder = real_data("vnncomp")
    files = ("--model", folder / "mnist-net_256x2.onnx", "--data", folder / "test.npz")
    assert bench_command("run", *files, *FLAGS, "--out", tmp_path / "out").status == 0
    verdicts = pd.read_csv(folder / "verdicts.csv").query("eps == 0.05")
    found = pd.read_csv(tmp_path / "out" / "samples.csv")
    assert found.evaded_at.isna().tolist() == verdicts.robust.astype(bool).tolist()


@pytest.mark.parametrize(
    ("loader", "suffix"), [(ONNX, ".onnx"), (EXPORTED, ".pt2"), (TORCHSCRIPT, ".pt")]
)
def test_each_loader_passes_the_kit(build, loader, suffix):
    one, other = (SAVERS[suffix](build(seed), (X[:2],), f"{seed}{suffix}") for seed in (0, 1))
    check_loader(loader, one, X, build()(X).argmax(1), other=other)


def test_files_travel_to_a_worker_and_a_run_resumes_until_a_file_changes(build):
    distributed = pytest.importorskip("distributed")
    files = [save(build(), (X[:2],), f"m{suffix}") for suffix, save in SAVERS.items()]
    flags = ("--model", ",".join(files), "--attack", "apgd-ce", "--samples", "8")
    flags = ("run", "--data", "test.npz", "--eps", "0.1", "--budget", "quick", *flags)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with distributed.LocalCluster(n_workers=1, protocol="tcp://", **loopback) as cluster:
        ran = bench_command(*flags, "--out", "out", "--scheduler", cluster.scheduler_address)
    assert ran.status == 0, ran.out + ran.err
    records = bench.Result.load("out").records
    assert set(records.model) == set(files)
    assert bench_command(*flags, "--out", "out").status == 0
    assert bench.Result.load("out").records.equals(records)
    save_onnx(build(1), X[:2], "m.onnx")
    assert "m.onnx/none had other weights" in bench_command(*flags, "--out", "out").err


class TwoInputs(nn.Module):
    def forward(self, x, mask):
        return (x * mask).flatten(1)[:, :3]


def refusal(*flags):
    ran = run(*flags)
    assert (ran.status, ran.err.count("\n")) == (2, 1), ran.err
    return ran.err


@pytest.mark.parametrize("suffix", SAVERS)
def test_a_file_that_cannot_be_tested_gets_one_line(build, tmp_path, suffix):
    save, file = SAVERS[suffix], tmp_path / f"m{suffix}"
    assert "There is no file" in refusal("--model", file)
    save(TwoInputs(), (X, X + 1), file)
    assert "takes 2 inputs" in refusal("--model", file)
    save(nn.Conv2d(1, 3, 1), (X[:2],), file)
    assert "scores for each pixel. Return logits of shape" in refusal("--model", file)
    save(nn.Sequential(nn.Flatten(), nn.Linear(49, 3)), (torch.rand(2, 1, 7, 7),), file)
    assert "--image-size" in refusal("--model", file)
    mode = {"training": torch.onnx.TrainingMode.TRAINING} if suffix == ".onnx" else {}
    save(build().train(), (X[:2],), file, **mode)
    assert "Call model.eval()" in refusal("--model", file)
    for damaged in (file.read_bytes()[:-200], b"", b"version https://git-lfs.github.com/spec/v1"):
        file.write_bytes(damaged)
        assert str(file) in (line := refusal("--model", file))
        assert "again" in line or "damaged" in line


def test_a_missing_extra_is_named(build, monkeypatch):
    monkeypatch.setattr(loaders, "ONNX", replace(ONNX, missing="Run: pip install onnxruntime"))
    assert "m.onnx needs the loader 'onnx'. Run: pip install" in refusal("--model", "m.onnx")


def test_a_checkpoint_and_a_whole_model_are_told_apart(build):
    torch.save(build().state_dict(), "weights.pt")
    assert "--model FILE.py:FUNCTION --weights weights.pt" in refusal("--model", "weights.pt")
    whole = save_traced(build(), X, "whole.pt")
    assert "Give it as --model" in refusal("--model", "net.py:Net", "--weights", whole)
    onnx = save_onnx(build(), X, "m.onnx")
    assert "takes no checkpoint" in refusal("--model", onnx, "--weights", "weights.pt")


def test_several_checkpoints_are_named_rows(build, tmp_path):
    for seed, name in enumerate(("a/best.pt", "b/best.pt", "last, really.pt")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        torch.save(build(seed).state_dict(), name)
    flags = ("--weights", "a/best.pt,b/best.pt", "--weights", "last, really.pt")
    clean_only = ("--data", "test.npz", "--eps", "0.1", "--attack", "none", "--samples", "12")
    assert (
        bench_command("run", "--model", "net.py:Net", *flags, *clean_only, "--out", "out").status
        == 0
    )
    correct = by_model(bench.Result.load("out"), "clean") == "correct"
    assert list(correct) == ["a/best.pt", "b/best.pt", "last, really"]
    for seed, name in enumerate(correct):
        same = build(seed)(X[:12]).argmax(1) == build()(X[:12]).argmax(1)
        assert correct[name].tolist() == same.tolist()
    assert "2 models and 3 --weights" in refusal("--model", "net.py:Net,small", *flags)


class Probabilities(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, x):
        return (1e4 * self.net(x) + torch.zeros(3, device=x.device)).softmax(1)


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_a_saturated_softmax_hides_nothing(build, suffix):
    net = build()
    file = SAVERS[suffix](Probabilities(net).eval(), (X[:2],), f"m{suffix}")
    settings = QUICK | {"attack": "apgd-t"}
    result = bench.evaluate(
        {"file": file, "net": Probabilities(net)}, X, net(X).argmax(1), **settings
    )
    evaded = by_model(result, "evaded_at").notna()
    assert evaded["file"].equals(evaded["net"]) and evaded["file"].any()


def test_a_program_runs_on_the_device_of_its_inputs(build):
    program = torch.export.export(Probabilities(build()).eval(), (X[:2],))
    dataset = bench.Dataset(labels=None, test=None)
    setup = bench.LoaderSetup(source=program, dataset=dataset, input_shape=(1, 6, 6), params=None)
    network = pickle.loads(pickle.dumps(EXPORTED.load(setup).judged))
    assert network.to("meta")(X.to("meta")).shape == (24, 3)
