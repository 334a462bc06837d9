"""Against a real server, which `tox -e mlserver` installs."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from inference_server import WEIGHTS, X, Y, ask, linear, load, tensor

import bench

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not Path(os.environ.get("MLSERVER", "")).is_file(),
        reason="MLServer runs under `tox -e mlserver`, with Python 3.11 or 3.12",
    ),
]

MODELS = {
    "described": {
        "inputs": [tensor("x", "FP64", -1, 6)],
        "outputs": [tensor("scores", "FP32", -1, 3), tensor("word", "BYTES", -1, 1)],
        "parameters": {"version": "v2"},
    },
    "half": {"inputs": [tensor("x", "FP16", -1, 6)]},
    "bare": {},
}
SETTINGS = {"norm": "linf", "eps": 0.08, "attack": "worst-case", "queries": 100, "quiet": True}


def free_ports(count):
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in taken]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlserver")
    np.save(folder / "weights.npy", WEIGHTS)
    for name, settings in MODELS.items():
        (folder / name).mkdir()
        shutil.copy(Path(__file__).with_name("mlserver_runtime.py"), folder / name)
        own = {"name": name, "implementation": "mlserver_runtime.Linear"}
        (folder / name / "model-settings.json").write_text(json.dumps(own | settings))
    return folder


@pytest.fixture(scope="module")
def models(folder):
    """The URL before a model's name."""
    ports = dict(zip(("http_port", "grpc_port", "metrics_port"), free_ports(3), strict=True))
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports}
    (folder / "settings.json").write_text(json.dumps(settings))
    url = f"http://127.0.0.1:{ports['http_port']}/v2/models"
    command = [os.environ["MLSERVER"], "start", "."]
    environment = {"PATH": os.environ["PATH"], "OTEL_SDK_DISABLED": "true", "OMP_NUM_THREADS": "1"}
    with (folder / "output").open("w") as log, httpx.Client(trust_env=False) as client:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 120
            while not all(is_ready(client, f"{url}/{name}") for name in MODELS):
                starting = process.poll() is None and time.monotonic() < deadline
                assert starting, (folder / "output").read_text()
                time.sleep(0.1)
            yield url
        finally:
            process.kill()
            process.wait()


def is_ready(client, url):
    with suppress(httpx.TransportError):
        return client.get(f"{url}/ready").is_success
    return False


def calls(folder, name):
    """The size and the type of each batch that the model has got since the last look."""
    log = folder / f"{name}.log"
    lines = [line.split() for line in log.read_text().splitlines()]
    log.unlink()
    return [(int(count), dtype) for count, dtype in lines]


def test_shapes_and_types_come_from_the_metadata(models, folder):
    answer = ask(load(f"{models}/described/versions/v2/infer"))
    np.testing.assert_array_equal(answer["scores"], linear(X))
    assert answer["word"].ravel().tolist() == [str(label) for label in Y]
    answer = ask(load(f"{models}/half", outputs="scores"))
    np.testing.assert_array_equal(answer["scores"], linear(X.astype(np.float16)))
    assert calls(folder, "described") + calls(folder, "half") == [(12, "float64"), (12, "float16")]


def test_an_unknown_model_is_an_error_in_the_servers_words(models):
    with pytest.raises(bench.BenchError, match=r"404 Not Found \(Model other not found\)"):
        load(f"{models}/other")


@pytest.mark.parametrize("name", ["described", "bare"])
def test_the_run_is_that_of_the_function_and_the_server_counts_the_same(models, folder, name):
    function = linear if name == "described" else lambda x: linear(x).argmax(1)
    served = bench.evaluate(f"{models}/{name}", X, Y, **SETTINGS).summary
    local = bench.evaluate(function, X, Y, **SETTINGS).summary
    assert served.accuracy.tolist() == local.accuracy.tolist()
    assert served.accuracy.min() < served.accuracy.max()
    received = sum(count for count, _ in calls(folder, name))
    assert received == served.forward.sum() <= SETTINGS["queries"] * len(X)
