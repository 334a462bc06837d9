"""The figures of docs/certificates.md, in CPU time on one core.

    python benchmarks/certify.py digits [EFFORT]
    BENCH_DATA=… python benchmarks/certify.py vnncomp
    BENCH_DATA=… python benchmarks/certify.py mnist [SAMPLES]

The last two run no attack, so every evasion there is one that the certifier met.
"""

import os
import resource
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd
import published
import torch
from tabulate import tabulate
from torch import Tensor, nn

import bench
from bench.cli.app import app
from bench.search.problem import BUDGETS
from bench_plugins.certifiers import CROWN
from bench_plugins.certifiers.crown import certify as crown

BLOCK = 500


def digits(effort: str = "1") -> None:
    """The attacks and then the certifier, of which only the second is timed."""
    certify, seconds, lines = crown.certify, {}, []

    def timed(claim: bench.Claim) -> bench.Certificates:
        start, defense = time.process_time(), "none" if claim.margin is None else "kb-reject"
        found = certify(claim)
        seconds[defense] = seconds.get(defense, 0) + time.process_time() - start
        return found

    for norm, eps in (("l2", 0.5), ("linf", 0.1)):
        seconds.clear()
        with TemporaryDirectory() as out, mock.patch.object(crown, "certify", timed):
            command = "run --model small --defense none,kb-reject --attack worst-case --certify"
            options = f"--norm {norm} --eps {eps} --set crown.effort={effort} --out"
            with redirect_stdout(sys.stderr):
                app([*command.split(), *options.split(), out], standalone_mode=False)
            samples = bench.Result.load(out).samples
        for defense, row in samples.groupby("defense", sort=False):
            right = row["clean"] == "correct"
            bracket = right & (row["certified_to"] >= eps), right & ~(row["evaded_at"] <= eps)
            lines.append([norm, defense, *(100 * end.mean() for end in bracket), seconds[defense]])
    headers = ["norm", "defense", "certified", "worst case", "CPU seconds"]
    print(tabulate(lines, headers, tablefmt="github", floatfmt=".1f"))


def decided(model: nn.Module, x: Tensor, classes: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Which samples are certified in L∞, and which are wrong or evaded."""
    labels = bench.Criterion(tuple("0123456789"), tuple(range(10)), exclusive=True)
    y, ball = nn.functional.one_hot(classes, 10), bench.Ball.of("linf", eps)
    certified, evaded = torch.zeros(2, len(x), dtype=torch.bool)
    for block in torch.arange(len(x)).split(BLOCK):
        evaded[block] = labels.wrongness(model(x[block]), y[block]) >= 0
        rows = block[~evaded[block]]
        claim = bench.Claim(
            x=x[rows], y=y[rows], labels=labels, ball=ball, model=model, margin=None,
            budget=BUDGETS["standard"], params=CROWN.params(),
        )  # fmt: skip
        found = CROWN.run(claim)
        assert ball.contains(found.proposals, x[rows]).all()
        certified[rows] = found.certified
        evaded[rows] = labels.wrongness(model(found.proposals), y[rows]) >= 0
    return certified, evaded


def vnncomp() -> None:
    import onnx

    folder = Path(os.environ["BENCH_DATA"]) / "vnncomp"
    stored = onnx.load(folder / "mnist-net_256x2.onnx").graph.initializer
    weights = {one.name: torch.tensor(onnx.numpy_helper.to_array(one)) for one in stored}
    layers = nn.Sequential(
        nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)
    )
    nn.ModuleDict({"layers": layers}).load_state_dict(weights)
    images, start, agreed = np.load(folder / "test.npz"), time.process_time(), 0
    verdicts = pd.read_csv(folder / "verdicts.csv")
    for eps, part in verdicts.groupby("eps"):
        x, classes = (torch.tensor(images[name][part["index"]]) for name in "xy")
        certified, evaded = decided(layers.eval(), x.flatten(1), classes, eps)
        robust = torch.tensor(part["robust"].to_numpy() == 1)
        assert not (certified & ~robust).any() and not (evaded & robust).any()
        agreed += int((certified | evaded).sum())
    seconds = time.process_time() - start
    print(f"{agreed} of {len(verdicts)} decided, each as published, in {seconds:.0f} s")


def mnist(samples: str = "10000") -> None:
    model, start = published.mnist_wong2018_certified(), time.process_time()
    certified, evaded = decided(model, *published.mnist_test_images(int(samples)), 0.1)
    print(
        f"from {certified.double().mean():.2%} to {1 - evaded.double().mean():.2%} are robust, "
        f"in {time.process_time() - start:.0f} s "
        f"and {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(sys.argv[1] == "digits")
    {"digits": digits, "vnncomp": vnncomp, "mnist": mnist}[sys.argv[1]](*sys.argv[2:])
