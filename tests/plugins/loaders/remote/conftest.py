import pytest
from inference_server import Server


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("BENCH_TOKEN", raising=False)
    monkeypatch.delenv("BENCH_TOKEN_HOST", raising=False)


@pytest.fixture
def serve():
    started = []

    def start(*arguments, **keywords):
        started.append(Server(*arguments, **keywords))
        return started[-1]

    yield start
    for one in started:
        one.close()


@pytest.fixture
def server(serve):
    return serve()
