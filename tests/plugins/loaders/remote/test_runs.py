"""Whole runs against a server that counts what it is sent."""

import os
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from inference_server import (
    WEIGHTS,
    Reply,
    Server,
    X,
    Y,
    dropped,
    linear,
    one_row_short,
    tensor,
)
from plugin_command import bench_command

import bench

pytestmark = pytest.mark.slow

QUERIES, EPS = 30, 0.08
SETTINGS = {"norm": "linf", "eps": EPS, "attack": "worst-case", "queries": QUERIES}
FLAGS = [word for name, value in SETTINGS.items() for word in (f"--{name}", value)]
TOKEN = "sk-Zq81hW7xTr0pLm93Vb"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("test.npz", x=X, y=Y)


def evaluate(server, out=None, **params):
    return bench.evaluate(server.url, X, Y, params={"remote": params}, out=out, **SETTINGS)


def run(url, *flags):
    return bench_command("run", "--model", url, "--data", "test.npz", "--out", "o", *FLAGS, *flags)


@cache
def undisturbed():
    """The result, and the server that gave it."""
    server = Server()
    try:
        return evaluate(server), server
    finally:
        server.close()


def evasions(result):
    return result.samples.evaded_at.fillna(np.inf).tolist()


def rows(batches):
    return [row.tobytes() for batch in batches for row in batch]


def test_the_figure_is_exact_and_the_server_gets_what_is_reported():
    result, server = undisturbed()
    # For a linear model, the worst input against each class is a corner of the box.
    gaps = WEIGHTS.T[Y][:, :, None] - WEIGHTS
    worst = np.clip(X[:, :, None] - EPS * np.sign(gaps), 0, 1)
    holds = (((worst - 0.5) * gaps).sum(1) >= 0).all(1)
    assert 0 < holds.sum() == result.summary.correct.iloc[-1] < len(X)
    assert server.received == result.summary.forward.sum() <= QUERIES * len(X)


def test_padding_for_a_fixed_batch_size_is_counted(serve):
    server = serve([tensor("x", "FP32", 4, 6)])
    summary = evaluate(server).summary
    assert {len(batch) for batch in server.batches} == {4}
    assert server.received == summary.forward.sum() <= QUERIES * len(X)


def test_passing_faults_change_no_figure(server):
    def stalls(message):
        time.sleep(1.5)
        return message

    def dies(message):
        server.die(back_after=0.1)
        raise ConnectionResetError

    busy = Reply(429, headers={"Retry-After": "0"})
    server.faults = {0: busy, 2: Reply(500), 9: dropped, 12: busy, 15: stalls, 20: dies}
    result = evaluate(server, timeout=1)
    assert len(server.requests) == len(undisturbed()[1].requests) + len(server.faults)
    assert evasions(result) == evasions(undisturbed()[0])
    assert server.received == result.summary.forward.sum() <= QUERIES * len(X)


@pytest.mark.parametrize(
    ("fault", "cause"), [(Reply(500, {"error": "worn out"}), "worn out"), (one_row_short, "shape")]
)
def test_a_lasting_fault_is_reported_and_a_resume_loses_no_answer(server, fault, cause):
    whole, reference = undisturbed()
    half = len(reference.requests) // 2
    server.fault_from = half, fault
    failed = run(server.url, "--set", "remote.patience=0")
    assert failed.status != 0 and cause in failed.out + failed.err
    assert bench.Result.load("o").summary.evaded.sum() > 0

    server.fault_from, before = (np.inf, None), len(server.batches)
    assert run(server.url, "--set", "remote.timeout=99").status == 0
    result = bench.Result.load("o")
    assert evasions(result) == evasions(whole)
    assert server.received == result.summary.forward.sum() <= QUERIES * len(X)
    # A resume asks again about a few inputs, to see that the model is still the same.
    assert len(set(rows(server.batches[:half])) & set(rows(server.batches[before:]))) <= 8


def test_a_limit_is_stated_before_anything_is_sent(server):
    server.fault_from = 0, Reply(400)
    failed = bench_command("run", "--model", server.url, "--data", "test.npz", "--eps", EPS)
    assert failed.status == 2 and "will be sent at most" in failed.err


def test_a_run_neither_prints_nor_stores_the_token(server, monkeypatch):
    monkeypatch.setenv("BENCH_TOKEN", TOKEN)
    server.metadata["platform"] = TOKEN
    server.fault_from = 15, Reply(400, {"error": f"no quota for Bearer {TOKEN}"})
    finished = run(server.url), bench_command("report", "o")
    assert "no quota for" in str(finished) and TOKEN not in str(finished)
    files = [*Path("o").rglob("*"), *Path(os.environ["BENCH_CACHE"]).rglob("*")]
    assert not [path for path in files if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_a_run_with_two_servers_sends_neither_the_token(serve, monkeypatch):
    monkeypatch.setenv("BENCH_TOKEN", TOKEN)
    first, second = serve(), serve()
    for flag in ("--model", "--surrogate"):
        assert "BENCH_TOKEN_HOST" in run(first.url, flag, second.url).err
    with pytest.raises(bench.BenchError, match="BENCH_TOKEN_HOST"):
        bench.evaluate({"a": first.url, "b": second.url}, X, Y, **SETTINGS)
    assert not first.paths and not second.paths


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter2@127.0.0.1:{}/v2/models/net",
        "http://me:a,hunter2@127.0.0.1:{}/v2/models/net",
        "http://me:hunter2/x@127.0.0.1:{}/v2/models/net",
        "http://127.0.0.1:{}/v2/models/net?key=hunter2",
        "me:hunter2@127.0.0.1:{}/v2/models/net",
    ],
)
def test_a_url_with_a_secret_is_refused_unseen(server, url):
    url = url.format(server.port)
    data = ["--data", "test.npz", "--eps", EPS]
    for finished in (
        run(url),
        run(server.url, "--surrogate", url),
        bench_command("init", "--model", url, *data),
        bench_command("audit", "--model", url, *data),
        bench_command("harden", "--model", url, *data, "--out", "o"),
    ):
        assert finished.status == 2 and "URL" in finished.err and "hunter2" not in str(finished)
    assert list(Path().iterdir()) == [Path("test.npz")] and not server.requests


def test_tritons_top_class_is_read_with_a_score_that_is_no_probability(serve):
    def top(x):
        return {"scores": np.array([[f"{row.max() + 2:f}:{row.argmax()}"] for row in linear(x)])}

    summary = evaluate(serve(model=top)).summary
    assert summary.accuracy[0] == 100 and summary.evaded[1] > 0


def test_labels_as_text_are_the_datas_classes(serve):
    names = np.array(["cat", "ant", "bee"])
    server = serve(outputs=[], model=lambda x: {"animal": names[linear(x).argmax(1)]})
    summary = bench.evaluate(server.url, X, names[Y], **SETTINGS).summary
    assert summary.accuracy[0] == 100 and summary.evaded[1] > 0
