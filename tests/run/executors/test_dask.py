import os

import pytest
from own_work import own_work, started
from plugin_command import bench_command

import bench
from bench.run.executors.dask import DaskCluster
from bench.run.executors.executor import Workload

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

WORK = ("--attack", "marked,square,worst-case", "--eps", "0.01,0.02", "--defense", "nr")
EXPERIMENT = """
import os, torch, bench

def train(network, setup):
    network.bias.data = torch.tensor([os.getpid(), torch.rand(()).item()])

def run(setup):
    trained = setup.trained("noted", setup.dataset("digits"))
    return " ".join(map(str, [*trained.bias.tolist(), setup._settings({}).device]))

@bench.hookimpl
def register_models():
    return [bench.Model(name="noted", build=lambda setup: torch.nn.Linear(1, 2), train=train)]

@bench.hookimpl
def register_experiments():
    return [bench.Experiment(name="noting", run=run)]
"""


def records(out):
    return bench.Result.load(out).records.drop(columns="seconds")


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert bench_command(*own_work(folder, 700), *WORK, "--out", folder / "out").status == 0
    return records(folder / "out"), len(started(folder))


def test_two_workers_give_the_same_records_even_if_one_is_killed(tmp_path, alone):
    (tmp_path / "SIGKILL-at-0.02").touch()
    ran = bench_command(*own_work(tmp_path, 700), *WORK, "--out", tmp_path / "out", "--workers", 2)
    assert ran.status == 0, ran.out + ran.err
    assert records(tmp_path / "out").equals(alone[0])
    assert len(started(tmp_path)) > alone[1]
    assert len({line.split()[1] for line in (tmp_path / "started").read_text().splitlines()}) >= 2


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """The flag that names it, and its worker's cache."""
    elsewhere = tmp_path_factory.mktemp("worker") / "cache"
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    environment = {"BENCH_CACHE": str(elsewhere), "OMP_NUM_THREADS": "1"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, env=environment, **loopback
    ) as cluster:
        yield ("--scheduler", cluster.scheduler_address), elsewhere


def test_a_running_schedulers_worker_needs_none_of_the_users_files(tmp_path, alone, scheduler):
    address, elsewhere = scheduler
    ran = bench_command(*own_work(tmp_path, 700), *WORK, "--out", tmp_path / "out", *address)
    assert ran.status == 0, ran.out + ran.err
    assert records(tmp_path / "out").equals(alone[0])
    assert not elsewhere.exists()


def test_a_worker_trains_the_same_weights_and_chooses_its_device(tmp_path, monkeypatch, scheduler):
    (tmp_path / "noting.py").write_text(EXPERIMENT)

    def noted(cache, *flags):
        monkeypatch.setenv("BENCH_CACHE", str(tmp_path / cache))
        flags += ("--plugin", tmp_path / "noting.py", "--out", tmp_path / "out")
        ran = bench_command("reproduce", "noting", *flags)
        assert ran.status == 0, ran.err
        process, draw, device = ran.out.splitlines()[2].split()
        return float(process) == os.getpid(), draw, device

    here, draw, _ = noted("one")
    assert here and noted("two", *scheduler[0]) == (False, draw, "None")
    assert noted("two", *scheduler[0], "--device", "cpu") == (False, draw, "cpu")


def test_a_tls_address_without_a_certificate_gets_one_line(scheduler):
    address = scheduler[0][1].replace("tcp://", "tls://")
    with pytest.raises(bench.BenchError, match="TLS settings"), DaskCluster(None, address):
        pass


def test_the_client_of_a_scheduler_listens_on_no_port(scheduler):
    import psutil  # Dask needs it

    class Squaring(Workload):
        def run(self, item):
            return item * item

    def listening():
        return {one.laddr for one in psutil.Process().net_connections() if one.status == "LISTEN"}

    before = listening()  # those of the fixture's scheduler
    with DaskCluster(Squaring(), scheduler[0][1]) as cluster:
        assert dict(cluster.map(range(5))) == {item: item * item for item in range(5)}
        assert listening() == before
