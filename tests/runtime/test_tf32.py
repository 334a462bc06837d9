"""Torch's switches are global, and some states cannot be set again, so each trial is a fork."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import os, pickle, torch
from torch import backends
from torch.backends import cuda, cudnn, mkldnn
from bench.runtime.tf32 import without_tf32

CHOICES = [
    "pass",
    "cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "cudnn.allow_tf32 = False",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "cudnn.fp32_precision = 'tf32'",
    "cuda.matmul.fp32_precision = 'tf32'",
    "cudnn.conv.fp32_precision = 'ieee'",
    "mkldnn.conv.fp32_precision = 'bf16'",
]
OLDER = ["torch.get_float32_matmul_precision()", "cuda.matmul.allow_tf32", "cudnn.allow_tf32"]
NEWER = ["cuda.matmul", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn", "cudnn.conv", "cudnn.rnn"]
NEWER = [f"{owner}.fp32_precision" for owner in NEWER]

def read(names):
    def one(name):
        try:
            return eval(name)
        except RuntimeError:
            return "unreadable"
    return [one(name) for name in names]

def after(choices, device):
    # What the switches read at once, and after each later choice for all backends.
    exec(";".join(choices))
    if device:
        with without_tf32(torch.device(device)), without_tf32(torch.device(device)):
            used = 6 if device == "cuda" else 4
            assert read(NEWER[:used]) == ["ieee"] * used
            assert read(OLDER[:2]) == ["highest", False]
            assert read(OLDER)[2] in ([False] if device == "cuda" else [False, True])
    seen = [read(OLDER + NEWER)]
    for later in ("ieee", "tf32"):
        backends.fp32_precision = later
        seen.append(read(OLDER + NEWER))
    return seen

def forked(*arguments):
    ours, theirs = os.pipe()
    if not os.fork():
        try:
            os.write(theirs, pickle.dumps(after(*arguments)))
        finally:
            os._exit(0)
    os.close(theirs)
    os.wait()
    with open(ours, "rb") as pipe:
        return pickle.load(pipe)

for choices in [*zip(CHOICES), CHOICES[1::3], CHOICES[2::3]]:
    print(choices)
    expected = forked(choices, None)
    assert forked(choices, "cuda")[0] == expected[0]
    # Torch cannot put cuDNN's switches back into their first state. On the CPU that seldom matters.
    is_mixed = expected[0][2] == "unreadable"
    assert forked(choices, "cpu")[: 1 if is_mixed else 3] == expected[: 1 if is_mixed else 3]
    settled = ("cudnn.allow_tf32 = True", *choices)
    assert forked(settled, "cuda") == forked(settled, None)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_any_mix_of_old_and_new_switches_is_off_inside_and_as_it_was_afterwards():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-200:] + ran.stderr
