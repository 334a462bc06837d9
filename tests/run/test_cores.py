"""Runs use every core without a flag, and come out as they do on one."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch import nn

import bench
from bench.run import core_sharing
from bench.run.executors import fork_pool
from bench.run.executors.executor import Workload
from bench.run.executors.fork_pool import ForkPool, can_fork
from bench.runtime import cores

pytestmark = pytest.mark.skipif(not can_fork(), reason="forks need Linux without a GPU")


@pytest.fixture
def two_cores(monkeypatch):
    before = torch.get_num_threads()
    monkeypatch.setattr(cores, "cpu_count", lambda: 2)
    monkeypatch.setattr(core_sharing, "_STEPS_WORTH_A_FORK", 0)
    torch.set_num_threads(3)
    yield
    assert torch.get_num_threads() == 3
    torch.set_num_threads(before)


def forks(function, light=True):
    workload = type("Calling", (Workload,), {"run": staticmethod(function)})()
    return ForkPool(workload, 2, light)


def signed(path):
    """A model that notes its process and threads in a file."""

    class Signing(nn.Linear):
        def forward(self, x):
            with path.open("a") as file:
                print(os.getpid(), torch.get_num_threads(), file=file)
            return super().forward(x)

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), Signing(16, 4))
    x = torch.rand(40, 6)
    return model, x, model(x).argmax(1)


def signers(path):
    lines = [tuple(map(int, line.split())) for line in path.read_text().splitlines()]
    return {(pid, threads) for pid, threads in lines if pid != os.getpid()}


ATTACKS = {"attack": "apgd-ce,square,worst-case", "eps": (0.1, 0.3), "budget": "quick"}


@pytest.mark.slow
def test_forks_of_one_thread_give_the_records_of_one_process(two_cores, tmp_path):
    given = signed(tmp_path / "log")
    shared = bench.evaluate(*given, **ATTACKS).records
    assert [threads for _, threads in signers(tmp_path / "log")] == [1, 1]
    (tmp_path / "log").unlink()
    torch.set_num_threads(1)
    alone = bench.evaluate(*given, **ATTACKS).records
    torch.set_num_threads(3)
    assert not signers(tmp_path / "log")
    pd.testing.assert_frame_equal(shared.drop(columns="seconds"), alone.drop(columns="seconds"))


@pytest.mark.slow
def test_little_memory_means_one_process(two_cores, monkeypatch, tmp_path):
    monkeypatch.setattr(core_sharing, "free_bytes", lambda: 400 * 2**20)
    bench.evaluate(*signed(tmp_path / "log"), **ATTACKS)
    assert not signers(tmp_path / "log")


@pytest.mark.slow
def test_a_model_that_leaves_torch_stays_in_one_process(two_cores, tmp_path):
    model, x, y = signed(tmp_path / "log")
    model.register_forward_hook(lambda _layer, _inputs, scores: scores.detach())
    bench.evaluate(model, x, y, **ATTACKS)
    assert not signers(tmp_path / "log")


@pytest.mark.slow
def test_what_works_in_this_process_alone_is_done_here(two_cores, tmp_path):
    model, x, y = signed(tmp_path / "log")
    model.register_buffer("neighbours", torch.eye(3).to_sparse())

    @model.register_forward_pre_hook
    def set_handler(*_):
        """As a time limit would. Python lets only the main thread do so."""
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))

    assert not bench.evaluate(model, x, y, **ATTACKS).failed


@pytest.mark.slow
def test_a_job_that_waits_for_a_thread_of_this_process_is_done_here(monkeypatch):
    monkeypatch.setattr(fork_pool, "_LOOKS_UNTIL_STUCK", 2)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with forks(lambda job: pool.submit(abs, job).result()) as workers:
            assert dict(workers.map([-1, -2, -3])) == {-1: 1, -2: 2, -3: 3}


@pytest.mark.slow
def test_models_trained_side_by_side_have_the_same_weights(two_cores, monkeypatch, tmp_path):
    from bench.plugin.registry import Registry
    from bench.run.datasets import load_dataset
    from bench.run.model_loading import factory_for
    from bench.run.settings.settings import settings_from
    from bench.run.training_dispatch import train_side_by_side

    settings = settings_from({"params": {name: {"steps": 30} for name in ("small", "small+c")}})
    factory = factory_for(load_dataset(settings, registry := Registry()), settings, registry)
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "alone"))
    alone = factory.load("small+c").network.state_dict()
    monkeypatch.setenv("BENCH_CACHE", str(tmp_path / "shared"))
    train_side_by_side(factory.trainable(["small", "small+c"], with_surrogates=True))
    assert len(list(tmp_path.glob("shared/models/*.safetensors"))) == 3
    cached = replace(factory, trainer=lambda *_: pytest.fail("it was trained again"))
    torch.testing.assert_close(cached.load("small+c").network.state_dict(), alone, rtol=0, atol=0)


@pytest.mark.slow
def test_what_a_dead_fork_held_is_done_here():
    parent = os.getpid()

    def work(job):
        if job == 1 and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        return job * job

    with forks(work) as workers:
        assert dict(workers.map(range(6))) == {job: job * job for job in range(6)}


@pytest.mark.slow
def test_a_job_s_error_reaches_the_caller():
    with forks(lambda job: 1 / job) as workers, pytest.raises(ZeroDivisionError):
        list(workers.map([1, 0, 2]))


@pytest.mark.slow
def test_a_fork_can_use_threads_after_this_process_has(two_cores, monkeypatch):
    monkeypatch.setattr(fork_pool, "usable_cores", lambda: 4)
    ones = torch.ones(600, 600)
    expected = float((ones @ ones).exp2().isinf().sum())
    with forks(lambda _: float((ones @ ones).exp2().isinf().sum()), light=False) as workers:
        assert [done for _, done in workers.map(range(2))] == [expected] * 2


ORPHANED = """
import os, time
from bench.run.executors.executor import Workload
from bench.run.executors.fork_pool import ForkPool

class Sleeping(Workload):
    def run(self, _):
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(600)

with ForkPool(Sleeping(), 2) as workers:
    list(workers.map(range(2)))
"""


@pytest.mark.slow
def test_forks_end_when_their_run_is_killed():
    with subprocess.Popen([sys.executable, "-c", ORPHANED], stdout=subprocess.PIPE) as run:
        assert len({run.stdout.readline(), run.stdout.readline()}) == 2
        run.kill()
        assert run.stdout.read() == b""  # it stays open for as long as any fork lives


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "shape", "light"),
    [
        (nn.Linear(64, 128), (1, 8, 8), True),
        (nn.Conv2d(64, 64, 3), (1, 8, 8), True),
        (nn.Conv2d(64, 64, 3), (3, 32, 32), False),
        (nn.Linear(2000, 1000), (2000,), False),
        (nn.Identity(), (4,), False),
    ],
)
def test_lightness_goes_by_the_weights_and_the_input(network, shape, light):
    assert cores.is_light(network, shape) == light
