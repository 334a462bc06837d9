"""A fresh Python process that answers calls over two pipes.

It opens no socket, and does not run the caller's script again as multiprocessing's would. The
process runs this file by its path, so the file imports only the standard library.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import IO, Any


class WorkerDied(Exception):
    """The process ended without an answer, as when it is killed for its memory."""


class WorkerProcess:
    """`environment` is added to this process's. What the worker prints goes to standard error."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **environment},
        )

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(kept, *arguments)` there. `kept` is a dict that lasts from call to call.

        The function must be importable. An exception that it raises ends the worker.
        """
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None and answers is not None
        request = pickle.dumps((function, arguments))
        try:
            _send(requests, request)
            answer = pickle.load(answers)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise WorkerDied(f"its process ended with status {self._process.wait()}") from None
        return pickle.loads(answer)

    def close(self) -> None:
        """Ends the process, and with it a call that another thread is in."""
        with suppress(OSError), self._process:
            self._process.kill()


def _send(pipe: IO[bytes], message: bytes) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller gets it too, and ends this process
    # The pipes move out of the way of whatever a model prints or reads.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[:], sys.argv[1:] = sys.argv[1:], []
    waiting: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_listen, args=(requests, waiting), daemon=True).start()
    kept: dict[str, Any] = {}
    while True:
        function, arguments = pickle.loads(waiting.get())
        answer = function(kept, *arguments)
        sys.stdout.flush()
        _send(answers, pickle.dumps(answer))


def _listen(requests: IO[bytes], waiting: SimpleQueue[bytes]) -> None:
    """The pipe closes when the caller is killed, and the work in hand then ends at once."""
    try:
        while True:
            waiting.put(pickle.load(requests))
    finally:
        os._exit(1)


if __name__ == "__main__":
    _serve()
