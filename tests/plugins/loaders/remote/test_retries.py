import time
from email.utils import formatdate

import numpy as np
import pytest
from inference_server import Reply, X, ask, dropped, linear, load, slow

import bench
from bench_plugins.loaders.remote import retries


@pytest.fixture
def waits(monkeypatch):
    """The seconds slept, on a clock that only sleeping moves."""
    slept = []
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds and slept.append(seconds))
    monkeypatch.setattr(time, "monotonic", lambda: 1 + sum(slept))
    return slept


@pytest.mark.parametrize(
    ("fault", "costs"),
    [
        *((Reply(status), False) for status in (408, 429, 500, 502, 503)),
        (Reply(504), True),
        (dropped, True),
    ],
)
def test_a_passing_fault_is_tried_again(server, waits, fault, costs):
    server.faults = dict.fromkeys(range(4), fault)
    loaded = load(server.url)
    with pytest.raises(bench.BenchError) as caught:
        loaded.judged.call(X)
    assert isinstance(caught.value, bench.Refused) != costs and len(server.requests) == 1
    np.testing.assert_array_equal(ask(loaded)["scores"], linear(X))
    assert waits == [0.05, 0.1, 0.2]


@pytest.mark.parametrize(
    ("status", "advice"),
    [(400, "remote.batch_size"), (404, "name and version"), (413, "fewer inputs"), (501, "")],
)
def test_a_lasting_status_is_an_error_at_once_and_costs_nothing(server, status, advice):
    server.faults[0] = Reply(status, {"error": "batch-size must be <= 8"})
    with pytest.raises(bench.Refused, match=rf"answered {status} .*must be <= 8\).*{advice}"):
        ask(load(server.url))
    assert len(server.requests) == 1


def test_the_servers_text_is_short_and_plain(server):
    server.faults[0] = Reply(400, b"<h1>No\x1b[2J\n\n`way`</h1>" + b" long" * 10_000)
    with pytest.raises(bench.Refused, match=r"\(No\[2J way long long") as caught:
        ask(load(server.url))
    assert str(caught.value).isprintable() and len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "1.5"}, 1.5),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT", "Date": "Sun Nov  6 08:49:07 1994"}, 30),
        ({"Retry-After": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0.05),
        *(({"Retry-After": nonsense}, 0.05) for nonsense in ("soon", "-3", "nan", "")),
    ],
)
def test_the_wait_is_what_retry_after_says(server, waits, headers, seconds):
    server.faults[0] = Reply(429, headers=headers)
    ask(load(server.url))
    assert waits == [seconds]


def test_a_date_is_read_by_our_clock_if_the_server_gives_none():
    date = formatdate(time.time() + 100, usegmt=True)
    assert retries.seconds_to_wait(date, "") == pytest.approx(100, abs=5)


def test_a_wait_beyond_the_patience_is_an_error_at_once(server, waits):
    server.faults[0] = Reply(503, headers={"Retry-After": "3600"})
    with pytest.raises(bench.BenchError, match=r"wait of 3600 s.*remote\.patience"):
        ask(load(server.url))
    assert not waits


def test_retries_end_with_the_patience_and_long_waits_are_announced(server, waits, caplog):
    server.fault_from = 0, Reply(500, {"error": "out of order"})
    with pytest.raises(bench.BenchError, match=r"\(out of order\), 13 times in 60\.0 s"):
        ask(load(server.url, patience=60))
    assert sum(waits) == pytest.approx(60) and max(waits) == 15
    assert "Trying again in 15 s" in caplog.text


def test_an_exception_of_the_hosts_passes_at_once(server, waits):
    def attempt():
        raise bench.BenchError("the limit is reached")

    with pytest.raises(bench.BenchError, match=r"^the limit is reached$"):
        load(server.url).judged.persist(attempt)
    assert not waits


def test_the_metadata_is_tried_again_but_a_mistyped_port_fails_soon(server, waits):
    server.pages["/v2/models/net"] = Reply(503)
    with pytest.raises(bench.BenchError, match=r"503.* in 120\.0 s"):
        load(server.url)
    server.die()
    with pytest.raises(bench.BenchError, match=r"no connection.* in 3\.0 s\. Check the URL"):
        load(server.url)
    with pytest.raises(bench.BenchError, match=r"no connection.* in 10\.0 s"):
        load(server.url, patience=10)


def test_the_servers_own_metadata_may_fail_but_its_retry_after_holds(server, waits):
    server.pages["/v2"] = Reply(500)
    ask(load(server.url))
    server.pages["/v2"] = Reply(429, headers={"Retry-After": "50"})
    with pytest.raises(bench.BenchError, match="wait of 50 s"):
        load(server.url)
    assert waits == [50, 50]


def test_unreadable_certificates_are_named(server, monkeypatch, tmp_path):
    (tmp_path / "bad.pem").write_text("no certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "bad.pem"))
    with pytest.raises(bench.BenchError, match="Check SSL_CERT_FILE"):
        load(server.url.replace("http:", "https:"))


def test_a_server_that_dies_costs_nothing_until_it_is_back(server):
    loaded = load(server.url)
    server.die(back_after=0.2)
    with pytest.raises(bench.Refused, match="no connection"):
        loaded.judged.call(X)
    np.testing.assert_array_equal(ask(loaded)["scores"], linear(X))


def trickling(message):
    bytes_apart = (time.sleep(0.02) or b" " for _ in range(500))
    return Reply(200, bytes_apart, {"Content-Length": 500})


@pytest.mark.parametrize("fault", [slow(5), trickling])
def test_a_slow_reply_times_out_and_counts_as_sent(server, fault):
    server.faults[0] = fault
    loaded, start = load(server.url, timeout=0.2), time.monotonic()
    with pytest.raises(bench.BenchError, match=r"within 0\.2 s") as caught:
        loaded.judged.call(X)
    assert not isinstance(caught.value, bench.Refused) and time.monotonic() - start < 4
    np.testing.assert_array_equal(ask(loaded)["scores"], linear(X))


def test_the_rate_holds_for_retries_too(server, waits):
    server.faults[2] = Reply(500)
    loaded = load(server.url, rate=4)
    for _ in range(5):
        ask(loaded)
    np.testing.assert_allclose(np.diff(server.times), [0.25] * 5)


def test_https_to_a_plain_port_is_an_error_at_once(server, waits):
    with pytest.raises(bench.BenchError, match="no secure connection"):
        load(server.url.replace("http:", "https:"))
    assert not waits
