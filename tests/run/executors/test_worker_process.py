import os
import subprocess
import sys
from contextlib import closing

import pytest

from bench.run.executors.worker_process import WorkerDied, WorkerProcess

JOBS = """
import os, sys, time

def count(kept, step):
    print("a model may print", sys.stdin.read())
    kept["sum"] = kept.get("sum", 0) + step
    return kept["sum"], os.environ["SHARE"]

def die(kept):
    os._exit(9)

def stay(kept):
    print("at work", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    (tmp_path / "worker_jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    yield __import__("worker_jobs")
    del sys.modules["worker_jobs"]


def test_a_worker_keeps_its_state_and_has_its_own_environment_until_it_dies(jobs):
    with closing(WorkerProcess({"SHARE": "4"})) as worker:
        assert [worker.call(jobs.count, step) for step in (2, 3)] == [(2, "4"), (5, "4")]
        with pytest.raises(WorkerDied, match="status 9"):
            worker.call(jobs.die)
    assert "SHARE" not in os.environ


def test_a_worker_ends_when_its_caller_is_killed(jobs, tmp_path):
    program = "import worker_jobs; from bench.run.executors.worker_process import WorkerProcess\n"
    program += "WorkerProcess({}).call(worker_jobs.stay)"
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, stderr=subprocess.PIPE, cwd=tmp_path) as caller:
        assert caller.stderr.readline().strip() == b"at work"
        caller.kill()
        assert caller.stderr.read() == b""  # it stays open for as long as the worker lives
