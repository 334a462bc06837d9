"""A file that could run code needs --trust-model. Those here would only make a marker."""

import io
import json
import os
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from model_files import save_onnx, save_pt2, save_traced
from plugin_command import bench_command
from torch import nn

import bench
from bench_plugins.loaders import EXPORTED, ONNX, TORCHSCRIPT

X = torch.rand(6, 4, generator=torch.Generator().manual_seed(0))
LOADERS = {".onnx": ONNX, ".pt2": EXPORTED, ".pt": TORCHSCRIPT}
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(path, trusted=False):
    dataset = bench.Dataset(labels=None, test=None)
    source = {"source": str(path), "input_shape": (4,), "params": None, "trusted": trusted}
    return LOADERS[Path(path).suffix].load(bench.LoaderSetup(dataset=dataset, **source))


def assert_refused(path, cause):
    with pytest.raises(bench.BenchError, match=f"could run code: .*{cause}.*--trust-model"):
        loaded(path)
    assert not Path("marker").exists()


class Marker:
    def __reduce__(self):
        return os.mkdir, ("marker",)


class Ordinary(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.GELU("tanh"))
        self.recurrent, self.scale = nn.GRU(4, 3, batch_first=True), torch.tensor(2.0)

    def forward(self, x):
        states = self.recurrent(self.layers(x)[:, None])[0]
        return self.scale * torch.einsum("bij->bj", states)


def test_ordinary_exports_need_no_flag():
    module = Ordinary().eval()
    torch.jit.script(module).save("scripted.pt")
    torch.jit.freeze(torch.jit.script(module)).save("frozen.pt")
    small = nn.Sequential(module.layers, nn.Linear(4, 3)).eval()
    any_batch = {"dynamic_shapes": ({0: torch.export.Dim("batch")},)}
    with warnings.catch_warnings(action="ignore"):
        quantised = torch.ao.quantization.quantize_dynamic(small)
        files = {
            "scripted.pt": module,
            "frozen.pt": module,
            save_traced(module, X, "traced.pt"): module,
            save_traced(quantised, X, "int8.pt"): quantised,
            save_pt2(small, (X,), "fixed.pt2"): small,
            save_pt2(small, (X,), "any.pt2", **any_batch): small,
        }
    for path, own in files.items():
        torch.testing.assert_close(loaded(path).judged(X), own(X))


@pytest.fixture(scope="module")
def program():
    saved = io.BytesIO()
    any_batch = {"dynamic_shapes": ({0: torch.export.Dim("batch")},)}
    save_pt2(nn.Linear(4, 2), (X,), saved, **any_batch)
    return members_of(saved)


def members_of(file):
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def written(members, path):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"archive/{name}", content)
    return path


def pickled(value):
    torch.save(value, saved := io.BytesIO())
    return saved.getvalue()


def with_a_pickled_weight(members):
    name = "data/weights/model_weights_config.json"
    config = json.loads(members[name])
    (stored := config["config"]["bias"])["use_pickle"] = True
    weight = f"data/weights/{stored['path_name']}"
    return members | {name: json.dumps(config), weight: pickled(Marker())}


def with_text(old, new):
    def changed(members):
        text = members["models/model.json"].decode()
        assert old in text
        return members | {"models/model.json": text.replace(old, new)}

    return changed


def with_member(name):
    return lambda members: members | {name: pickled(Marker())}


MKDIR = "__import__('os').mkdir('marker')"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_a_pickled_weight, "'bias' is a pickled object"),
        (with_member("data/weights/model.pt"), "pickle of more than tensors"),
        (with_member("data/constants/custom_obj_0"), "no part of a plain export"),
        (with_member("data/aotinductor/model/model.so"), "compiled library"),
        (with_text('"expr_str": "', f'"expr_str": "{MKDIR} or '), "the shape"),
        (with_text('"guards_code": [', f'"guards_code": ["{MKDIR}"'), "the guard"),
        (with_text("torch.ops.aten.linear.default", "torch.save"), "calls 'torch.save'"),
        (with_text("aten.linear", "aten.from_file"), "from_file"),
        (with_text('"name": "linear"', f'"name": "{MKDIR}"'), "the name"),
    ],
)
def test_a_program_with_more_than_a_graph_and_weights_is_refused(program, change, cause):
    assert loaded(written(program, "plain.pt2"))
    assert_refused(written(change(program), "changed.pt2"), cause)


class Saving(nn.Linear):
    def forward(self, x):
        torch.save(x, "marker")
        return x @ self.weight.T


class SavingOnLoad(nn.Module):
    def forward(self, x):
        return x

    @torch.jit.export
    def __getstate__(self):
        return self.training

    @torch.jit.export
    def __setstate__(self, state: bool):
        self.training = state
        torch.save(torch.ones(1), "marker")


def test_a_script_that_writes_a_file_is_refused_before_it_is_loaded():
    for module in (Saving(4, 2), SavingOnLoad()):
        torch.jit.script(module).save("m.pt")
        assert_refused("m.pt", "calls save")


@pytest.mark.parametrize(
    ("call", "cause"), [("ops.mine.relu", "ops.mine.relu"), ("torch.from_file", "from_file")]
)
def test_a_script_with_another_operator_than_torchs_arithmetic_is_refused(call, cause):
    members = members_of(save_traced(nn.ReLU(), X, "m.pt"))
    changed = {name: text.replace(b"torch.relu", call.encode()) for name, text in members.items()}
    assert_refused(written(changed, "m.pt"), cause)


def test_the_flag_lets_a_trusted_file_run():
    torch.jit.script(Saving(4, 2)).save("m.pt")
    np.savez("test.npz", x=X, y=[0, 1] * 3)
    flags = ("run", "--model", "m.pt", "--data", "test.npz", "--eps", "0.1", "--attack", "none")
    refused = bench_command(*flags)
    assert refused.status == 2 and "--trust-model" in refused.err and not Path("marker").exists()
    assert bench_command(*flags, "--trust-model").status == 0 and Path("marker").exists()


@pytest.fixture
def graph():
    path = save_onnx(nn.Linear(4, 2), X, "m.onnx")
    return pytest.importorskip("onnx").load(path)


def test_an_onnx_operator_that_needs_code_is_refused(graph):
    node = graph.graph.node[0]
    node.domain, node.op_type = "com.microsoft", "EPContext"
    Path("m.onnx").write_bytes(graph.SerializeToString())
    assert_refused("m.onnx", "EPContext")
    node.domain, node.op_type = "ai.onnx.contrib", "Mine"
    Path("m.onnx").write_bytes(graph.SerializeToString())
    with pytest.raises(bench.BenchError, match=r"custom operator ai\.onnx\.contrib\.Mine"):
        loaded("m.onnx", trusted=True)


@pytest.mark.parametrize("place", ["relative", "absolute", "link", "sparse"])
def test_onnx_weights_come_only_from_the_files_own_folder(graph, place):
    tensor = graph.graph.initializer[0]
    Path("outside").write_bytes(tensor.raw_data)
    Path("model").mkdir()
    Path("model/link").symlink_to(Path("outside").absolute())
    if place == "sparse":  # which onnx's own loader would leave to onnxruntime
        tensor = graph.graph.sparse_initializer.add().values
    location = {"absolute": str(Path("outside").absolute()), "link": "link"}.get(place)
    tensor.external_data.add(key="location", value=location or "../outside")
    tensor.data_location = tensor.EXTERNAL
    Path("model/m.onnx").write_bytes(graph.SerializeToString())
    with pytest.raises(bench.BenchError, match="leads out of its folder"):
        loaded("model/m.onnx")
