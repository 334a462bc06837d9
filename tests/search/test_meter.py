"""The meter sends no more than its limit, counts what it sends, and buys no answer twice."""

from contextlib import suppress

import numpy as np
import pytest

import bench
from bench.search.answer_log import AnswerLog
from bench.search.meter import Meter


def unchecked(reply):
    pass


class Flaky:
    """Answers with the sum of each input. Some requests are refused, and some are lost."""

    def __init__(self, seed, faults=0.0):
        self.random, self.faults = np.random.default_rng(seed), faults
        self.received, self.answered = 0, []

    def __call__(self, x):
        draw = self.random.random()
        if draw < self.faults:
            raise bench.Refused("429")
        self.received += len(x)
        if draw < 2 * self.faults:
            raise bench.BenchError("time-out")
        self.answered += [row.tobytes() for row in x]
        return x.sum(1)


def twice(attempt):
    with suppress(bench.BenchError):
        return attempt()
    return attempt()


def meter_on(model, path, limit, sizes=(1, None)):
    meter, log = Meter(bench.Function(model, batch_sizes=sizes, retry=twice), "m", limit), None
    meter.keep_in(log := AnswerLog(path))
    return meter, log


@pytest.mark.parametrize("seed", range(8))
def test_any_calls_faults_and_restarts_keep_the_count_and_the_limit(tmp_path, seed):
    random, model = np.random.default_rng(seed), Flaky(seed, faults=0.15)
    sizes = [(1, None), (1, 3), (4, 4), (2, 5)][seed % 4]
    for _ in range(6):
        meter, log = meter_on(model, tmp_path / "log", 120, sizes)
        for _ in range(10):
            x = random.integers(0, 12, (random.integers(1, 9), 2)).astype(np.float32)
            with suppress(bench.BenchError):
                assert (meter.ask(x, unchecked)[""][:, 0] == x.sum(1)).all()
            assert meter.total == model.received <= 120
        log.close()
    assert model.received > 100
    if sizes[0] == 1:  # or some inputs only filled a batch
        assert len(set(model.answered)) == len(model.answered)


def test_a_shard_that_is_run_again_has_as_many_queries_left_as_the_first_time(tmp_path):
    model, x = Flaky(0), np.arange(20, dtype=np.float32)[:, None]
    for _ in range(2):
        meter, log = meter_on(model, tmp_path / "log", 100)
        meter.ask(x[:5], unchecked)
        with meter.booking_to("shard"), meter.allowing(10, held_back=0):
            meter.ask(x[:12], unchecked)
            assert meter.left == 3
            with pytest.raises(bench.OutOfQueries):
                meter.ask(x[:16], unchecked)
        log.close()
    assert model.received == 12


def test_a_damaged_log_and_one_in_use_are_refused(tmp_path):
    meter, log = meter_on(Flaky(0), tmp_path / "log", 10)
    meter.ask(np.float32([[1234.5, 0]]), unchecked)
    with pytest.raises(bench.BenchError, match="Another run"):
        AnswerLog(tmp_path / "log")
    log.close()
    content = (tmp_path / "log").read_bytes()
    (tmp_path / "log").write_bytes(content.replace(np.float32(1234.5).tobytes(), bytes(4)))
    with pytest.raises(bench.BenchError, match=r"checksum.*--overwrite"):
        meter_on(Flaky(0), tmp_path / "log", 10)
