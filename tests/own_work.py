"""A folder as a user has it: a model file, a checkpoint, an .npz, and a plugin."""

import numpy as np
import pandas as pd
import torch
from linear_toys import linear_problem

MODEL_FILE = """
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 5))
"""

# The attack leaves a line for each shard that it starts, and stops at the one that a file names.
PLUGIN_FILE = """
import os, pathlib, signal
import bench

def marked(problem):
    folder = pathlib.Path({folder!r})
    with open(folder / "started", "a") as log:
        print(problem.ball.eps, os.getpid(), file=log)
    for trigger in folder.glob(f"SIG*-at-{{problem.ball.eps}}"):
        trigger.unlink()
        os.kill(os.getpid(), getattr(signal, trigger.name.split("-")[0]))
    return problem.ball.random_start(problem.x, problem.random)

@bench.hookimpl
def register_attacks():
    return [bench.Attack(name="marked", run=marked, gradients=False)]
"""


def own_work(folder, samples=60):
    """Writes the files, and returns the flags of a run on them."""
    model, x, y = linear_problem(samples=samples)
    (folder / "net.py").write_text(MODEL_FILE)
    (folder / "plugin.py").write_text(PLUGIN_FILE.format(folder=str(folder)))
    torch.save({f"module.{k}": v for k, v in model.state_dict().items()}, folder / "net.pt")
    np.savez(folder / "data.npz", x=x.numpy(), y=y.numpy())
    return [
        *("run", "--model", f"{folder}/net.py:build", "--weights", f"{folder}/net.pt"),
        *("--data", f"{folder}/data.npz", "--plugin", f"{folder}/plugin.py"),
        *("--norm", "linf", "--budget", "quick"),
    ]


def started(folder):
    """The ε of every shard that the plugin's attack has started."""
    return [float(line.split()[0]) for line in (folder / "started").read_text().splitlines()]


def table(out):
    return pd.read_csv(out / "summary.csv").drop(columns="seconds")
