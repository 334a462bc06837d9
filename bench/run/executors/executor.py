"""The interface between work, such as shards or training, and the places where it can run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Generic, Self, TypeVar

Item = TypeVar("Item")
Done = TypeVar("Done")


class Workload(ABC, Generic[Item, Done]):
    """What to do with each item. Each worker gets one copy of it, and then the items."""

    @abstractmethod
    def run(self, item: Item) -> Done: ...

    def start_on(self, worker: int) -> None:
        """Readies the copy in the worker with that number. A fork needs no such step."""

    def failure(self, item: Item, error: Exception) -> Done:
        """The result for an item that no worker could finish."""
        raise error

    def has_failed(self, done: Done) -> bool:
        return False

    def progress(self) -> int:
        """A count of the work done on the present item. Another thread may ask."""
        return 0


class Executor(ABC, Generic[Item, Done]):
    """Runs a workload. Its workers last as long as its `with` block."""

    def __init__(self, workload: Workload[Item, Done]) -> None:
        self._workload = workload

    def __enter__(self) -> Self:
        with ExitStack() as self._cleanup:
            self._start()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @abstractmethod
    def _start(self) -> None:
        """Starts or reaches the workers, and leaves what undoes that in `_cleanup`."""

    @abstractmethod
    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Done]]:
        """Yields each item as it finishes. It reads few ahead, so they need not fit in memory."""

    def under_way(self) -> list[tuple[Item, int]]:
        """The items at work, oldest first, with their progress if known. Another thread may ask."""
        return []
