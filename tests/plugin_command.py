"""Runs the `bench` command in this process, which saves importing torch again."""

import contextlib
import io
import sys
from dataclasses import dataclass
from unittest.mock import patch

from bench.cli.app import main

QUICK_RUN = (
    *("run", "--model", "small", "--set", "small.steps=100", "--threat", "white-box"),
    *("--budget", "quick", "--samples", "10"),
)


@dataclass(frozen=True)
class Finished:
    status: int
    out: str
    err: str


def bench_command(*arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        patch.object(sys, "argv", ["bench", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return Finished(status, out.getvalue(), err.getvalue())
