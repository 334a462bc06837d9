"""When a request is tried again, and for how long."""

import logging
import time
from collections.abc import Callable
from email.utils import mktime_tz, parsedate_tz
from typing import TypeVar

import tenacity

import bench

T = TypeVar("T")

_FIRST_WAIT, _LONGEST_WAIT = 0.05, 15.0
_NOTICEABLE_WAIT = 3.0
_log = logging.getLogger(__name__)


class Transient(bench.BenchError):
    """A fault that may pass. The model may have run, unless this is also `bench.Refused`."""

    def __init__(self, cause: str, retry_after: float = 0, fix: str = "") -> None:
        super().__init__(cause)
        self.retry_after, self.fix = retry_after, fix


class Busy(Transient, bench.Refused):
    """The status 408, 429 or 5xx, but not 504."""


class Unreachable(Transient, bench.Refused):
    """There is no connection."""


def with_retries(attempt: Callable[[], T], patience: float, to_connect: float | None = None) -> T:
    """Tries for `patience` seconds after the first fault, or `to_connect` without a connection."""
    first_fault: float | None = None
    # Without jitter, which would draw from the run's seeded generator.
    back_off = tenacity.wait_exponential(_FIRST_WAIT, _LONGEST_WAIT)

    def wait(state: tenacity.RetryCallState) -> float:
        nonlocal first_fault
        fault = state.outcome.exception() if state.outcome else None
        assert isinstance(fault, Transient)
        now = time.monotonic()
        first_fault = first_fault or now
        short = to_connect is not None and isinstance(fault, Unreachable)
        left = first_fault + ((to_connect or 0) if short else patience) - now
        if left <= 0 or fault.retry_after > left:
            raise _given_up(fault, state.attempt_number, now - first_fault) from None
        seconds = max(fault.retry_after, min(back_off(state), left))
        if seconds >= _NOTICEABLE_WAIT:
            _log.warning("warning: %s. Trying again in %.0f s.", fault, seconds)
        return seconds

    return tenacity.Retrying(retry=tenacity.retry_if_exception_type(Transient), wait=wait)(attempt)


def _given_up(fault: Transient, tries: int, seconds: float) -> bench.BenchError:
    if fault.retry_after > 0:
        return bench.BenchError(
            f"{fault}, and asks for a wait of {fault.retry_after:.0f} s, which is beyond the "
            "patience. Run again later, or wait longer with --set remote.patience=SECONDS."
        )
    repeated = f", {tries} times in {seconds:.1f} s" if tries > 1 else ""
    return bench.BenchError(
        f"{fault}{repeated}. {fault.fix} To try for longer, --set remote.patience=SECONDS."
    )


def seconds_to_wait(retry_after: str, date: str) -> float:
    """By the headers Retry-After and Date (RFC 9110, 10.2.3). 0 if they do not say."""
    if retry_after.strip().replace(".", "", 1).isdecimal():
        return float(retry_after)
    until = _timestamp(retry_after)
    # By the server's clock, which may differ from ours.
    return 0 if until is None else max(0, until - (_timestamp(date) or time.time()))


def _timestamp(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return None if parts is None else mktime_tz(parts)
    except (ValueError, OverflowError):
        return None
