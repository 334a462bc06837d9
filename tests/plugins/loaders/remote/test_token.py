import pickle
import time
import traceback
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from inference_server import Reply, X, ask, load, tensor, with_output

import bench
from bench.cache.value_hash import value_digests

TOKEN = "sk-Zq81/hW+7xTr0pLm93Vb=="


@pytest.fixture(autouse=True)
def token(no_token, monkeypatch):
    monkeypatch.setenv("BENCH_TOKEN", TOKEN)


@pytest.fixture
def mocked(monkeypatch):
    """The requests to other hosts, none of which leaves the process."""
    seen, client = [], httpx.Client

    def answer(request):
        seen.append(request)
        return httpx.Response(200, json={"name": "net"})

    def offline(**keywords):
        return client(**keywords | {"transport": httpx.MockTransport(answer)})

    monkeypatch.setattr(httpx, "Client", offline)
    return seen


def tokens(server):
    return {headers.get("Authorization") for headers in server.headers}


def has_a_piece(text):
    return any(TOKEN[at : at + 8] in text for at in range(len(TOKEN) - 7))


@pytest.mark.parametrize("given", [TOKEN, f"Bearer {TOKEN}\n"])
def test_every_request_bears_the_token(server, monkeypatch, given):
    monkeypatch.setenv("BENCH_TOKEN", given)
    ask(load(server.url))
    assert tokens(server) == {f"Bearer {TOKEN}"}


def test_no_object_holds_the_token_and_no_hash_depends_on_it(server, monkeypatch):
    first = load(server.url)
    ask(first)
    assert not has_a_piece(f"{pickle.dumps(first)} {first}")
    monkeypatch.setenv("BENCH_TOKEN", "another")
    second = load(server.url, timeout=3, rate=1000)
    assert first.digest == second.digest
    assert value_digests([first.judged.call]) == value_digests([second.judged.call])


def test_a_redirect_is_not_followed(serve):
    server, other = serve(), serve()
    server.faults[0] = Reply(307, headers={"Location": f"{other.url}/infer?key=secret"})
    with pytest.raises(bench.Refused, match=f"points to {other.url}/infer. Redirects are not"):
        ask(load(server.url))
    assert not other.paths


def test_loopback_takes_no_proxy_and_no_netrc(serve, monkeypatch, tmp_path):
    server, proxy = serve(), serve()
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password secret")
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
    for name in ("no_proxy", "NO_PROXY", "BENCH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    ask(load(server.url))
    assert tokens(server) == {None} and not proxy.paths


@pytest.mark.parametrize("host", ["models.test", "localhost.test", "127.0.0.1.test", "192.0.2.1"])
def test_the_token_leaves_this_machine_only_encrypted(mocked, host):
    with pytest.raises(bench.BenchError, match="unencrypted"):
        load(f"http://{host}/v2/models/net")
    assert not mocked
    load(f"https://{host}/v2/models/net", rate=1000)
    assert {(one.url.host, one.headers["Authorization"]) for one in mocked} == {
        (host, f"Bearer {TOKEN}")
    }


def test_a_server_on_another_machine_has_a_rate_limit_by_default(mocked):
    start = time.monotonic()
    load("https://models.test/v2/models/net")
    assert time.monotonic() - start >= (len(mocked) - 1) / 20 > 0


def test_of_several_servers_only_the_named_one_gets_the_token(serve, monkeypatch):
    mine, other = serve(), serve()
    urls = (mine.url, other.url)
    with pytest.raises(bench.BenchError, match="BENCH_TOKEN_HOST="):
        load(mine.url, sources=urls)
    with pytest.raises(bench.BenchError, match="BENCH_TOKEN_HOST="):
        load(mine.url, sources=("urls.py:first", "urls.py:second"))
    monkeypatch.setenv("BENCH_TOKEN_HOST", "127.0.0.1")
    with pytest.raises(bench.BenchError, match="one server only"):
        load(mine.url, sources=urls)
    assert not mine.paths
    monkeypatch.setenv("BENCH_TOKEN_HOST", f"127.0.0.1:{mine.port}")
    for url in urls:
        ask(load(url, sources=urls))
    assert (tokens(mine), tokens(other)) == ({f"Bearer {TOKEN}"}, {None})


def test_two_models_of_one_server_both_get_the_token(server):
    load(server.url, sources=(server.url, f"{server.url}/versions/2", "net.onnx"))
    assert tokens(server) == {f"Bearer {TOKEN}"}


@pytest.mark.parametrize(
    "fault",
    [
        Reply(401, {"error": f"bad token {TOKEN[:7]}"}),
        Reply(400, {"error": f"bad header 'Bearer {TOKEN}'"}),
        Reply(400, {"detail": {"token": TOKEN[:12] + "..."}}),
        Reply(400, b"x " * 95 + TOKEN.encode()),
        Reply(400, TOKEN.replace("/", "\\/").encode()),
        Reply(500, quote(TOKEN, safe="").encode()),
        Reply(302, headers={"Location": f"/login/{TOKEN}"}),
        Reply(200, TOKEN.encode()),
        Reply(200, {"outputs": TOKEN}),
        Reply(200, {}, {f"bad header {TOKEN}": ""}),
        with_output(name=TOKEN),
        with_output(datatype=TOKEN),
        with_output(shape=[TOKEN]),
    ],
)
def test_no_error_repeats_the_token_that_a_server_echoes(server, fault):
    server.faults[0] = fault
    with pytest.raises(bench.BenchError) as caught:
        ask(load(server.url, patience=0))
    text = "".join(traceback.format_exception(caught.value))
    assert not has_a_piece(text) and TOKEN[:5] not in text


def test_no_answer_repeats_the_token_that_a_server_echoes(serve):
    server = serve([tensor(TOKEN, "FP32", -1, 6)], [], lambda x: {TOKEN: np.array([f"a {TOKEN}"])})
    loaded = load(server.url)
    assert not has_a_piece(f"{ask(loaded, X[:1])} {pickle.dumps(loaded)}")


def test_a_token_that_is_no_header_is_refused_unseen(server, monkeypatch):
    monkeypatch.setenv("BENCH_TOKEN", f"{TOKEN}\nX: é")
    with pytest.raises(bench.BenchError, match="BENCH_TOKEN") as caught:
        load(server.url)
    assert not has_a_piece(str(caught.value)) and not server.paths


def test_a_denial_says_where_a_token_goes(server, monkeypatch):
    server.pages["/v2/models/net"] = Reply(403)
    with pytest.raises(bench.BenchError, match="does not accept the token"):
        load(server.url)
    monkeypatch.delenv("BENCH_TOKEN")
    with pytest.raises(bench.BenchError, match=r"Put a token .* BENCH_TOKEN"):
        load(server.url)
