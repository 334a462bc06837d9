"""The benchmark's part of `tox -e gpu`: the suites that need no data from BENCH_DATA.

It is a test, since pytest runs in the environment that has torch, and tox's own Python does not.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import torch


def test_the_benchmark_runs_on_cuda(tmp_path, capfd):
    if not torch.cuda.is_available():
        pytest.exit(f"tox -e gpu needs a CUDA GPU, and torch {torch.__version__} finds none.", 1)
    command = [sys.executable, Path(__file__).with_name("compare.py"), "overhead", "table"]
    command += ["--only", "bench", "--device", "cuda", "--out", tmp_path / "benchmark.csv"]
    with capfd.disabled():
        print(f"\n{torch.cuda.get_device_name()}", flush=True)
        assert subprocess.run(command).returncode == 0
