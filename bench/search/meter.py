"""Counts every input that a model is sent and, under `--queries`, sends no more than the limit.

Queries are booked to *accounts*: one for each shard, and one for all that comes before the shards.
Under a limit an input is sent once, and its answer is kept. A shard that is run again after an
interruption therefore repeats its search for free, up to the query at which it stopped.
"""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
from torch import nn

from ..errors import BenchError, OutOfQueries, Refused, describe
from ..runtime.memory import is_out_of_memory
from .answer_log import KEY_BYTES, AnswerLog, Reply, widths_of

SETUP = "setup"
"""The account of the probes and of fitting the defences."""

Check = Callable[[Reply], object]
"""Raises for a reply that cannot be read, which is then not kept."""

_TRIES_IN_DOUBT = 3
_ROWS = 2**20
"""More than any batch has. One number stands for a reply and a row of it, which saves memory."""


class Endpoint(Protocol):
    """What the meter needs of a model."""

    batch_sizes: tuple[int, int | None]

    def reply_to(self, x: np.ndarray) -> Reply: ...

    def persist(self, attempt: Callable[[], Reply]) -> Reply: ...


class Meter:
    def __init__(
        self, endpoint: Endpoint, model: str, limit: int | None, batch_size: int | None = None
    ) -> None:
        self.endpoint, self.model, self.limit = endpoint, model, limit
        self._fewest, most = endpoint.batch_sizes
        self._most = max(self._fewest, min(most or _ROWS, batch_size or _ROWS))
        self.sent: Counter[str] = Counter()
        """By account: the inputs that reached the model, or may have."""
        self.asked = 0
        """All the inputs that it was asked about, also those whose answer was known."""
        self.used: Counter[str] = Counter()
        """By account: what this command would have sent without a fault or an earlier command."""
        self.randomised = False
        """Whether an input that is asked about again must be sent again."""
        self.failure = ""
        """Why the model failed during a shard. It is then sent nothing more."""
        self._log: AnswerLog | None = None
        self._account = SETUP
        self._allowed: float = math.inf
        self._held_back, self._in_doubt = 0, False
        self._places: dict[bytes, int] = {}
        self._not_replayed: dict[str, set[bytes]] = {}
        """By account: the inputs that an earlier command paid for, and this one has not met yet."""
        self._repeats: Counter[bytes] = Counter()

    @property
    def total(self) -> int:
        return self.sent.total()

    @property
    def used_now(self) -> int:
        """By the account at work."""
        return self.used[self._account]

    @property
    def left(self) -> int | None:
        """Of the allowance of the attack at work. None without one."""
        return None if self._allowed == math.inf else int(self._allowed - self.used_now)

    def keep_in(self, log: AnswerLog) -> None:
        """Takes over what the log holds of this model."""
        self._log, self.sent = log, log.sent(self.model)
        for number, account, keys in log.replies(self.model):
            self._places |= {key: number * _ROWS + row for row, key in enumerate(keys)}
            self._not_replayed.setdefault(account, set()).update(keys)

    def answered(self, account: str) -> int:
        """The inputs whose answers were bought for the account, by this command or another."""
        return self.used[account] + len(self._not_replayed.get(account, ()))

    def release(self) -> None:
        """After the run, its systems are the user's to call as often as they like."""
        self._log, self.limit, self.failure = None, None, ""
        self._places, self._not_replayed = {}, {}

    @contextmanager
    def booking_to(self, account: str) -> Iterator[None]:
        self._account = account
        try:
            yield
        finally:
            self._account = SETUP

    @contextmanager
    def in_doubt(self) -> Iterator[None]:
        """For inputs that the model may not take, which a server can report as its own fault."""
        self._in_doubt = True
        try:
            yield
        finally:
            self._in_doubt = False

    @contextmanager
    def allowing(self, until: int, held_back: int) -> Iterator[None]:
        """For an attack: until its account has used so many, and leaving some of the limit."""
        self._allowed, self._held_back = until, held_back
        try:
            yield
        finally:
            self._allowed, self._held_back = math.inf, 0

    def ask(self, x: np.ndarray, check: Check, again: bool = False) -> Reply:
        """The model's outputs for the inputs `x` [B, ...]. With `again`, all of them are sent."""
        self.asked += len(x)
        if self._log is None:
            return self.send_all(x)
        keys = self._keys(x, again or self.randomised)
        owed = self._not_replayed.get(self._account, set())
        rows = dict(zip(keys, range(len(x)), strict=True))
        replayed = [key for key in rows if key in owed]
        new = [key for key in rows if key not in self._places]
        cost = self.with_padding(len(new) + len(replayed))
        if self.left is not None and cost > self.left:
            raise OutOfQueries(f"a call needs {cost} queries, and the attack has {self.left} left")
        self._require_room(self.with_padding(len(new)))
        owed.difference_update(replayed)
        self.used[self._account] += cost
        for some in self._batches(np.arange(len(new))):
            its_keys = [new[at] for at in some]
            self._buy(self._log, its_keys, x[[rows[key] for key in its_keys]], check)
        return self._kept(self._log, keys)

    def send_all(self, x: np.ndarray) -> Reply:
        """Whether or not the answers are known. These are not kept."""
        return _joined([self._send(part) for part in self._batches(x)])

    def _send(self, x: np.ndarray) -> Reply:
        """One request, repeated if the model allows that."""
        if self.failure:
            raise BenchError(self.failure)
        # The first input fills a batch that is too small.
        rows = np.pad(np.arange(len(x)), (0, self.with_padding(len(x)) - len(x)))
        tries = itertools.count(1)

        def attempt() -> Reply:
            if self._in_doubt and next(tries) > _TRIES_IN_DOUBT:
                raise BenchError("The model does not answer such inputs.")
            self._require_room(len(rows))
            self._book(len(rows))
            try:
                return self.endpoint.reply_to(x.take(rows, 0))  # a copy, which it may write to
            except Refused:
                self._book(-len(rows))
                raise

        with self._noting_failure():
            reply = self.endpoint.persist(attempt)
        return {name: values[: len(x)] for name, values in reply.items()}

    def _buy(self, log: AnswerLog, keys: list[bytes], x: np.ndarray, check: Check) -> None:
        reply = self._send(x)
        with self._noting_failure():
            check(reply)
        number = log.add(self.model, self._account, keys, reply, x[0])
        self._places |= {key: number * _ROWS + row for row, key in enumerate(keys)}

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """A probe may fail on purpose, and a lack of memory is mended by a smaller batch."""
        try:
            yield
        except Exception as error:
            in_a_shard = self._log is not None and self._account != SETUP
            if in_a_shard and not is_out_of_memory(error):
                advice = "The same command continues the run."
                self.failure = self.failure or f"{describe(error).rstrip('.')}. {advice}"
            raise

    def _require_room(self, count: int) -> None:
        if self.limit is None or self.total + count <= self.limit - self._held_back or not count:
            return
        if self._account == SETUP:
            raise BenchError(
                f"The limit of {self.limit:,} queries is used up before any attack, by finding out "
                "how to read the model and by fitting the defences. Give a higher --queries."
            )
        cause = (
            f"the limit of {self.limit:,} queries was reached early, since inputs had to be sent "
            "again after time-outs, faulty replies or interruptions. Only a new run, with "
            "--overwrite, has the whole budget"
        )
        self.failure = self.failure or cause
        raise BenchError(cause)

    def _book(self, count: int) -> None:
        self.sent[self._account] += count
        if self._log is not None:
            self._log.set_sent(self.model, self._account, self.sent[self._account])

    def _batches(self, values: np.ndarray) -> list[np.ndarray]:
        return [values[at : at + self._most] for at in range(0, len(values), self._most)]

    def with_padding(self, count: int) -> int:
        """What is sent for so many inputs, to a model that takes no smaller batch than some."""
        last = count % self._most
        return count + (max(0, self._fewest - last) if last else 0)

    def _keys(self, x: np.ndarray, each_anew: bool) -> list[bytes]:
        # Adding 0 makes one value of 0.0 and −0.0.
        shape = str(x.shape[1:]).encode()
        keys = [_hashed(shape + row.tobytes()) for row in x + np.float32(0)]
        if not each_anew:
            return keys
        for at, key in enumerate(keys):
            own = key + self._account.encode()
            self._repeats[own] += 1
            keys[at] = _hashed(own + b" %d" % self._repeats[own])
        return keys

    def _kept(self, log: AnswerLog, keys: list[bytes]) -> Reply:
        numbers, rows = np.divmod([self._places[key] for key in keys], _ROWS)
        order = np.argsort(numbers, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        parts = [
            {name: values[rows[at]] for name, values in log.reply(int(numbers[at[0]])).items()}
            for at in groups
        ]
        return {name: values[np.argsort(order)] for name, values in _joined(parts).items()}


def meter_of(module: nn.Module) -> Meter | None:
    """That of the model in a system, if it is one that can only be called."""
    held = (vars(part).get("meter") for part in module.modules())
    return next((meter for meter in held if isinstance(meter, Meter)), None)


def is_limited(module: nn.Module) -> bool:
    """Whether its queries are scarce, so that a probe sends few."""
    meter = meter_of(module)
    return meter is not None and meter.limit is not None


def _hashed(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:KEY_BYTES]


def _joined(parts: list[Reply]) -> Reply:
    forms = [widths_of(part) for part in parts]
    if other := next((form for form in forms if form != forms[0]), None):
        raise BenchError(
            f"The model's outputs change from call to call: {forms[0]}, and then {other}. Return "
            "the same outputs, of the same widths, for every batch."
        )
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
