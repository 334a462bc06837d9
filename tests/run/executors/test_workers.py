"""`--workers`. test_dask.py compares their records with those of one process."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from bench.errors import BenchError
from bench.run import devices
from bench.run.executors import workers
from bench.run.executors.worker_process import WorkerDied

pytestmark = pytest.mark.slow

SCRIPT = """
import os, sys, torch, bench
sys.modules["distributed"] = None
print("the script runs")

def sockets(process):
    folder = f"/proc/{process}/fd"
    paths = [f"{folder}/{name}" for name in os.listdir(folder) if int(name) > 2]
    return sum("socket:" in os.path.realpath(path) for path in paths)

class Watching(torch.nn.Linear):
    def forward(self, x):
        if os.getpid() != HOME:
            with open("seen", "a") as file:
                print(sockets(HOME), sockets("self"), file=file)
        return super().forward(x)

HOME = os.getpid()
model, x = Watching(6, 2), torch.rand(5, 6)
settings = {"eps": 0.2, "attack": "square", "budget": "quick", "exclusive": True}
result = bench.evaluate(model, x, model(x).argmax(1), workers=1, **settings)
print("failed:", result.failed)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_script_without_a_main_guard_runs_once_and_no_socket_is_open(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout == "the script runs\nfailed: False\n", ran.stderr
    assert "the script runs" not in ran.stderr
    assert set((tmp_path / "seen").read_text().splitlines()) == {"0 0"}


@pytest.fixture
def started(monkeypatch):
    """The environments of fake workers, which square their item and die of a 2."""
    environments = []

    class Squaring:
        def __init__(self, environment):
            environments.append(environment)

        def call(self, function, content, *_):
            if function is workers._load:
                return pickle.loads(content).fault
            if (item := pickle.loads(content)) == 2:
                raise WorkerDied("killed")
            return item * item

        def close(self):
            pass

    monkeypatch.setattr(workers, "WorkerProcess", Squaring)
    return environments


def squares(items, count, fault=""):
    workload = SimpleNamespace(fault=fault, failure=lambda _item, error: str(error))
    with workers.Workers(workload, count) as executor:
        return dict(executor.map(items))


def test_a_shard_that_kills_every_worker_fails_alone(started):
    assert squares(range(6), 2) == {0: 0, 1: 1, 2: "killed", 3: 9, 4: 16, 5: 25}


def test_workers_share_the_cores_and_none_starts_without_work(started, monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 12)
    assert squares([3, 4], 3) == {3: 9, 4: 16}
    assert started == [{"OMP_NUM_THREADS": "4", "MKL_NUM_THREADS": "4"}] * 2


def test_a_worker_that_cannot_load_the_models_stops_the_run(started):
    with pytest.raises(BenchError, match=r"could not load the models \(no module\)"):
        squares([1], 1, fault="no module")


def test_workers_take_the_gpus_in_turn_unless_a_model_needs_the_cpu(monkeypatch):
    monkeypatch.setattr(devices, "device_named", lambda name: torch.device(name or "cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [devices.worker_device(None, number).index for number in range(3)] == [0, 1, 0]
    assert devices.worker_device("cuda:1", 0).index == 1
    assert devices.worker_device(None, 1, "it is quantised").type == "cpu"
