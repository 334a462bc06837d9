"""What worker processes and Dask share: the workload and its items reach them as bytes."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice

from ...errors import BenchError
from .executor import Done, Executor, Item
from .pickling import pack
from .worker_process import WorkerDied

_MOST_DEATHS = 3
"""An item that has ended so many workers is taken for the cause."""


class LoadFailed(BenchError):
    """A worker cannot load the workload, so no item is worth trying."""

    def __init__(self, cause: str, advice: str) -> None:
        super().__init__(f"A worker could not load the models ({cause}). {advice}")


class RemoteExecutor(Executor[Item, Done]):
    @abstractmethod
    def _capacity(self) -> int:
        """How many items may be in flight."""

    @abstractmethod
    def _submit(self, item: bytes) -> Future[Done]: ...

    def map(self, items: Iterable[Item]) -> Iterator[tuple[Item, Done]]:
        """An item whose worker dies is run again by another."""
        items = iter(items)
        running: dict[Future[Done], tuple[Item, int]] = {}
        while True:
            for item in islice(items, max(0, self._capacity() - len(running))):
                running[self._submit(pack(item))] = item, 1
            if not running:
                return
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            item, attempt = running.pop(future)
            try:
                done = future.result()
            except LoadFailed:
                raise
            except Exception as error:
                if isinstance(error, WorkerDied) and attempt < _MOST_DEATHS:
                    running[self._submit(pack(item))] = item, attempt + 1
                    continue
                done = self._workload.failure(item, error)
            yield item, done
