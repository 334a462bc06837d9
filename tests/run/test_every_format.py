"""One model has one result, in whichever format it and its data arrive."""

import copy
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from model_files import save_onnx, save_pt2, save_traced
from PIL import Image
from plugin_command import bench_command
from scipy.optimize import Bounds, LinearConstraint, milp
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from torch import nn
from torch.utils import data

import bench

pytestmark = pytest.mark.slow

SHAPE, SIZE, CLASSES, EPS = (3, 2, 2), 12, 3, 9 / 255
COLUMNS = [f"value {at}" for at in range(SIZE)]
SETTINGS = {"norm": "linf", "eps": EPS, "attack": "worst-case", "budget": "quick"}


@dataclass(frozen=True)
class Case:
    network: nn.Sequential
    x: torch.Tensor
    y: torch.Tensor
    robust: np.ndarray


def least_lead(layers, x, true, rival):
    """The true class's least lead within ε, as a mixed-integer program with a switch a ReLU."""
    low, high = (x - EPS).clip(0, 1), (x + EPS).clip(0, 1)
    *hidden, (weight, bias) = layers
    lead, offset = weight[true] - weight[rival], bias[true] - bias[rival]
    if not hidden:
        return np.minimum(lead * low, lead * high).sum() + offset
    ((inner, shift),) = hidden
    eye, big = np.eye(len(shift)), np.abs(inner).sum(1).max() + np.abs(shift).max()
    zeros, ones = np.zeros(len(shift)), np.ones(len(shift))
    rows = [
        LinearConstraint(np.c_[-inner, eye, 0 * eye], lb=shift),
        LinearConstraint(np.c_[-inner, eye, big * eye], ub=shift + big),
        LinearConstraint(np.c_[0 * inner, eye, -big * eye], ub=0),
    ]
    bounds = Bounds(np.r_[low, zeros, zeros], np.r_[high, big * ones, ones])
    whole = np.r_[0 * x, zeros, ones]
    cost = np.r_[0 * x, lead, zeros]
    return milp(cost, constraints=rows, bounds=bounds, integrality=whole).fun + offset


def weights_of(network):
    linear = [layer for layer in network if isinstance(layer, nn.Linear)]
    return [(one.weight.double().numpy(), one.bias.double().numpy()) for one in linear]


@cache
def case_of(seed):
    """Odd seeds have a hidden layer. A few labels are wrong, and no sample is a close call."""
    with bench.seeded(seed), torch.no_grad():
        hidden = [nn.Linear(SIZE, 5), nn.ReLU()] if seed % 2 else []
        network = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(5 if hidden else SIZE, CLASSES))
        network.requires_grad_(False).eval()
        x = torch.randint(256, (24, *SHAPE)) / 255
        for end, layer in enumerate(network, 1):
            if isinstance(layer, nn.Linear):
                layer.weight.normal_()
                layer.bias -= network[:end](x).mean(0)
    y = network(x).argmax(1)
    y[:2] = (y[:2] + 1) % CLASSES
    leads = np.array(
        [
            min(least_lead(weights_of(network), at, true, k) for k in {*range(CLASSES)} - {true})
            for at, true in zip(x.flatten(1).double().numpy(), y.tolist(), strict=True)
        ]
    )
    clear = np.abs(leads) > 1e-2
    # By class, which is the order in which folders are read.
    kept = np.flatnonzero(clear)[np.argsort(y[clear].numpy(), kind="stable")]
    assert 2 < (leads[kept] > 0).sum() < len(kept) - 2 and len(y.unique()) == CLASSES
    return Case(network, x[kept], y[kept], leads[kept] > 0)


# Each format gives the flags that name the model, and its answers in its own runtime.


def as_checkpoint(save, name):
    def saved(network, x, folder):
        layers = ", ".join(f"nn.{layer}".replace(", bias=True", "") for layer in network)
        (folder / "net.py").write_text(
            f"from torch import nn\nbuild = lambda: nn.Sequential({layers})"
        )
        save(network.state_dict(), folder / name)
        return {"model": f"{folder}/net.py:build", "weights": folder / name}, network(x).argmax(1)

    return saved


def as_onnx(*head, **options):
    def saved(network, x, folder):
        path = save_onnx(nn.Sequential(network, *head).eval(), (x,), folder / "net.onnx", **options)
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        scores = session.run(None, {session.get_inputs()[0].name: x.numpy()})[0]
        return {"model": path}, scores.argmax(1)

    return saved


def as_pt2(network, x, folder):
    path = save_pt2(nn.Sequential(network, nn.LogSoftmax(1)), (x,), folder / "net.pt2")
    return {"model": path}, torch.export.load(path).module()(x).argmax(1)


def as_torchscript(script):
    def saved(network, x, folder):
        with warnings.catch_warnings(action="ignore"):
            if script:
                torch.jit.script(copy.deepcopy(network)).save(folder / "net.pt")
            else:
                save_traced(network, x, folder / "net.pt")
            return {"model": folder / "net.pt"}, torch.jit.load(folder / "net.pt")(x).argmax(1)

    return saved


def as_estimator(network, x, folder):
    joblib, rows, layers = pytest.importorskip("joblib"), x.flatten(1).numpy(), weights_of(network)
    with warnings.catch_warnings(action="ignore"):
        estimator = LogisticRegression() if len(layers) == 1 else MLPClassifier(5, max_iter=1)
        estimator.fit(rows, np.arange(len(rows)) % CLASSES)
    if len(layers) == 1:
        ((estimator.coef_, estimator.intercept_),) = layers
    else:
        estimator.coefs_ = [weight.T for weight, _ in layers]
        estimator.intercepts_ = [bias for _, bias in layers]
    joblib.dump(estimator, path := folder / "net.joblib")
    (folder / "net.py").write_text(f"import joblib\nbuild = lambda: joblib.load({str(path)!r})")
    return {"model": f"{folder}/net.py:build"}, estimator.predict(rows)


FORMATS = {
    "checkpoint": as_checkpoint(torch.save, "net.pt"),
    "safetensors": as_checkpoint(safetensors.torch.save_file, "net.safetensors"),
    "onnx": as_onnx(),
    "onnx with a softmax": as_onnx(nn.Softmax(1), dynamo=True),
    "pt2": as_pt2,
    "traced": as_torchscript(script=False),
    "scripted": as_torchscript(script=True),
    "scikit-learn": as_estimator,
}


# Each kind of data file gives the flags that name it.


def as_npz(case, folder):
    np.savez(folder / "test.npz", x=case.x, y=case.y)
    return {"data": folder / "test.npz"}


def as_class_folders(case, folder):
    for at, (image, label) in enumerate(zip(case.x, case.y.tolist(), strict=True)):
        (home := folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = (255 * image).round().byte().permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(home / f"{at:02}.png")
    return {"data": folder / "images"}


def as_listed_images(case, folder):
    as_class_folders(case, folder)
    files = [f"images/{label}/{at:02}.png" for at, label in enumerate(case.y.tolist())]
    pd.DataFrame({"file": files, "label": case.y}).to_csv(folder / "labels.csv")
    return {"data": folder / "labels.csv"}


def frame_of(case):
    return pd.DataFrame(case.x.flatten(1).double().numpy(), columns=COLUMNS).assign(label=case.y)


def as_table(name, write):
    def saved(case, folder):
        write(frame_of(case), folder / name)
        lines = [f'"{column}" = {{ bounds = [0, 1] }}' for column in COLUMNS]
        (folder / "features.toml").write_text("\n".join(['label = "label"', "[features]", *lines]))
        return {"data": folder / name, "features": folder / "features.toml"}

    return saved


def as_excel_saves_it(frame, path):
    frame.to_csv(path, sep=";", decimal=",", encoding="utf-16", index=False)


IMAGE_FILES = {"npz": as_npz, "class folders": as_class_folders, "image CSV": as_listed_images}
TABLE_FILES = {
    "csv": as_table("rows.csv", pd.DataFrame.to_csv),
    "csv.gz": as_table("rows.csv.gz", pd.DataFrame.to_csv),
    "Excel's csv": as_table("rows.csv", as_excel_saves_it),
    "xlsx": as_table("rows.xlsx", pd.DataFrame.to_excel),
    "parquet": as_table("rows.parquet", pd.DataFrame.to_parquet),
}
FILES = IMAGE_FILES | TABLE_FILES
FEATURES = {"label": "label", "features": {column: {"bounds": [0, 1]} for column in COLUMNS}}
IN_PYTHON = {
    "tensors": lambda case: {"x": case.x, "y": case.y},
    "float64 arrays": lambda case: {"x": case.x.double().numpy(), "y": case.y.tolist()},
    "Dataset": lambda case: {"x": data.TensorDataset(case.x, case.y)},
    "DataLoader": lambda case: {
        "x": data.DataLoader(data.StackDataset(image=case.x, label=case.y), 5, shuffle=True)
    },
    "frame of numbers": lambda case: {"x": frame_of(case)[COLUMNS], "y": case.y},
    "frame with features": lambda case: {"x": frame_of(case), "features": FEATURES},
}


def pairs():
    """Each format and each kind of file, with a linear and a ReLU model, in a seeded pairing."""
    random = np.random.default_rng(0)
    for seed in range(4):
        files = random.permutation(list(FILES)).tolist()
        yield from ((seed, model, file) for model, file in zip(FORMATS, files, strict=True))


def assert_exact(result, case, answers):
    clean = result.records.query("attack == 'clean'").sort_values("index")
    bits = [np.unpackbits(np.frombuffer(packed, np.uint8)) for packed in clean["predicted"]]
    assert [one.argmax() for one in bits] == answers.tolist()
    samples = result.samples.sort_values("index")
    assert (~(samples["evaded_at"] <= EPS * 1.001)).tolist() == case.robust.tolist()
    worst = result.summary.set_index("attack").loc["worst-case"]
    assert worst["correct"] == case.robust.sum()


@pytest.mark.parametrize(("seed", "model", "file"), list(pairs()))
def test_files_give_the_runtimes_own_answers_and_the_exact_worst_case(tmp_path, seed, model, file):
    case = case_of(seed)
    x = case.x.flatten(1) if file in TABLE_FILES else case.x
    flags, answers = FORMATS[model](case.network, x, tmp_path)
    flags |= FILES[file](case, tmp_path) | SETTINGS | {"out": tmp_path / "run"}
    finished = bench_command("run", *(f"--{name}={value}" for name, value in flags.items()))
    assert finished.status == 0, finished.err
    assert_exact(bench.Result.load(tmp_path / "run"), case, answers)


@pytest.mark.parametrize("seed", [4, 5])
@pytest.mark.parametrize("form", IN_PYTHON)
def test_python_objects_give_the_modules_own_answers_and_the_exact_worst_case(seed, form):
    case = case_of(seed)
    result = bench.evaluate(case.network, **IN_PYTHON[form](case), **SETTINGS, quiet=True)
    assert_exact(result, case, case.network(case.x).argmax(1))
