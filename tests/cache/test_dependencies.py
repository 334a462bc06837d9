"""The values and files that a piece of work is seen to depend on."""

import json
import logging
import threading
from argparse import Namespace
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from bench.cache.dependencies import History, changed_source, files_in, watching
from bench.cache.value_hash import value_digests


class Holder(nn.Module):
    def __init__(self, held):
        super().__init__()
        self.held = held


@dataclass(slots=True)
class Slotted:
    limit: float


class Private:
    def __init__(self, limit):
        self._limit = limit


def in_a_cycle(limit):
    settings = {"limit": limit}
    settings["all"] = settings
    return settings


def as_a_global(limit):
    space = {"__name__": "__main__", "LIMITS": {"upper": [limit]}}
    exec("def inner(): return LIMITS['upper']\ndef outer(): return inner()", space)
    return space["outer"]


def remembered(limit):
    values = iter([limit])
    settings = cache(lambda: next(values))
    settings()
    return settings


HOLDINGS = {
    "nested dict": lambda limit: {"head": {"limits": (0, limit)}},
    "large dict": lambda limit: dict.fromkeys(range(100), 0) | {57: limit},
    "set": lambda limit: {0, limit},
    "namespace": lambda limit: Namespace(limit=limit),
    "slots": Slotted,
    "private attribute": Private,
    "class attribute": lambda limit: type("Config", (), {"LIMITS": [limit]})(),
    "enum": lambda limit: Enum("Mode", {"STRICT": limit}).STRICT,
    "array": lambda limit: np.array([0, limit]),
    "tensor in a list": lambda limit: [torch.tensor(limit)],
    "frame": lambda limit: pd.DataFrame({"limit": [limit]}),
    "layer in a list": lambda limit: [nn.Hardtanh(0, limit)],
    "closure": lambda limit: lambda: limit,
    "default": lambda limit: lambda upper=limit: upper,
    "partial": lambda limit: partial(torch.clamp, max=limit),
    "cycle": in_a_cycle,
    "global": as_a_global,
    "cached function": remembered,
}


@pytest.mark.parametrize("holding", HOLDINGS.values(), ids=HOLDINGS)
def test_a_value_is_seen_wherever_a_network_keeps_it(holding):
    first, again, other = (value_digests([Holder(holding(limit))]) for limit in (2.0, 2.0, 3.0))
    assert first == again
    assert changed_source(first, other)


def test_locks_and_loggers_are_no_sources():
    def hashed(name):
        return value_digests([Holder([threading.Lock(), logging.getLogger(name)])])

    assert hashed("one") == hashed("other")


def test_a_counter_is_no_source_and_hides_no_setting_beside_it():
    state = {"calls": 0, "limit": 2}
    with watching(network := Holder(state)) as sources:
        state["calls"] += 1
    assert not changed_source(sources, value_digests([network]))
    state["limit"] = 3
    assert changed_source(sources, value_digests([network])) == "self.held.limit"


def test_a_file_counts_by_its_content_and_a_log_does_not_count(tmp_path):
    settings, log = tmp_path / "settings.json", tmp_path / "log"
    settings.write_text("1")
    with watching() as sources:
        log.write_text(settings.read_text())
        log.read_text()
    assert files_in(sources) == [str(settings)]
    settings.write_text("1")
    assert not changed_source(sources, {})
    settings.write_text("2")
    assert changed_source(sources, {})


def test_a_file_that_was_looked_for_counts_once_it_appears(tmp_path):
    with watching() as sources, pytest.raises(FileNotFoundError):
        (tmp_path / "override.json").read_text()
    assert not changed_source(sources, {})
    (tmp_path / "override.json").write_text("{}")
    assert changed_source(sources, {})


def test_a_file_that_an_earlier_block_has_left_in_memory_counts_for_a_later_one(tmp_path):
    (path := tmp_path / "settings.json").write_text("1")
    load, history = cache(lambda file: json.loads(file.read_text())), History()
    for _ in range(2):
        with watching(history=history) as sources:
            load(path)
    assert files_in(sources) == [str(path)]
