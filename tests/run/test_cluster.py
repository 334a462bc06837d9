import pytest
from own_work import own_work, started
from plugin_command import bench_command

import bench

distributed = pytest.importorskip("distributed")

WORK = ("--attack", "marked,square,worst-case", "--eps", "0.01,0.02", "--defense", "nr")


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


def test_a_running_schedulers_worker_needs_none_of_the_users_files(tmp_path, alone):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    environment = {"BENCH_CACHE": str(tmp_path / "elsewhere"), "OMP_NUM_THREADS": "1"}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, env=environment, **loopback
    ) as cluster:
        address = ("--scheduler", cluster.scheduler_address)
        ran = bench_command(*own_work(tmp_path, 700), *WORK, "--out", tmp_path / "out", *address)
    assert ran.status == 0, ran.out + ran.err
    assert records(tmp_path / "out").equals(alone[0])
    assert not (tmp_path / "elsewhere").exists()
