"""A `sys.exit(0)` in someone else's code never passes for success."""

import sys

import pytest
import torch
from plugin_command import bench_command
from torch import nn

import bench

PLUGIN = """
import sys, torch, bench

def passing(place, value):
    return sys.exit(0) if place == {place!r} else value

class Net(torch.nn.Linear):
    def forward(self, x):
        return passing("forward", super().forward(x))

def load(setup):
    split = bench.Split(torch.eye(2).repeat(4, 1), torch.eye(2).repeat(4, 1).long())
    labels = bench.Labels(("a", "b"), (0, 1), True)
    return passing("load", bench.Dataset(labels=labels, test=split, val=split, train=split))

@bench.hookimpl
def register_tasks():
    return passing("hook", [bench.Task(name="t", load=load)])

@bench.hookimpl
def register_models():
    build, train = lambda _: passing("build", Net(2, 2)), lambda *_: passing("train", None)
    return [bench.Model(name="m", build=build, train=train)]

@bench.hookimpl
def register_defenses():
    plain = bench.Defense(name="d", fit=lambda setup: passing("fit", setup.classifier))
    return [bench.Defense(name="d", fit=plain.fit, variant=lambda _: passing("variant", plain))]

@bench.hookimpl
def register_experiments():
    return [bench.Experiment(name="e", run=lambda _: passing("experiment", ""))]
"""
RUN = "run --task t --model m --defense d:x --attack apgd-ce --eps 0.1 --threat white-box"


@pytest.mark.parametrize(
    "place", ["hook", "variant", "load", "build", "train", "forward", "fit", "experiment"]
)
def test_a_command_fails_and_names_the_exit(tmp_path, place):
    (tmp_path / "exiting.py").write_text(PLUGIN.format(place=place))
    words = ("reproduce e" if place == "experiment" else RUN).split()
    ran = bench_command(*words, "--plugin", tmp_path / "exiting.py", "--out", tmp_path / "out")
    assert ran.status == 2
    assert "sys.exit(0)" in ran.err or "SystemExit" in ran.err


def test_evaluate_raises_instead_of_ending_the_callers_program():
    class Exiting(nn.Linear):
        def forward(self, x):
            sys.exit(0)

    with pytest.raises(bench.BenchError, match=r"sys\.exit|SystemExit"):
        bench.evaluate(Exiting(2, 2), torch.eye(2), [0, 1], eps=0.1)
