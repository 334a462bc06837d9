"""The folder of several seeds: a run in each `seed-N/`, and their comparison beside them."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..cache.atomic_files import write_atomically
from ..cache.data_hash import digest
from ..errors import BenchError
from . import ownership
from .run_folder import RunFolder, locked

_COMPARISON = ("summary.csv", "pairs.csv", "report.html", "comparison.*")
_FIGURES = ("figures/*.png", "figures/*.pdf")
_VERDICT = ("check.xml", "check.md")


class SeedsFolder:
    """`seeds.json` names the runs that belong together, so that no other is taken for one."""

    def __init__(self, path: Path) -> None:
        self.path = Path(path)
        self._index = self.path / ownership.SEEDS

    def of(self, seed: int) -> RunFolder:
        return RunFolder(self.path / f"seed-{seed}")

    @property
    def exists(self) -> bool:
        return bool(ownership.marked(self.path, ownership.SEEDS))

    def stored_seeds(self) -> list[int]:
        """Every seed that has a folder here, from whichever command."""
        names = (re.fullmatch(r"seed-([0-9]+)", path.name) for path in self.path.glob("seed-*"))
        return sorted(int(name[1]) for name in names if name)

    def compared_seeds(self) -> list[int]:
        """Those of the last command, if it finished and its runs are as it left them."""
        if not self.exists:
            raise BenchError(
                f"{self.path} holds no runs of several seeds. Give the folder that "
                "`bench run --seed 0,1,2` wrote, or open one run with bench.Result.load."
            )
        again = "Repeat the `bench run` command that wrote it."
        try:
            stored = json.loads(self._index.read_bytes())["compared_seeds"]
            hashes = {int(seed): hashed for seed, hashed in stored.items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BenchError(f"{self._index} is damaged. {again}") from error
        if len(hashes) < 2 or None in hashes.values():
            raise BenchError(f"The seeds in {self.path} have not all finished. {again}")
        for seed, hashed in hashes.items():
            if hashed != self._hash(seed):
                raise BenchError(
                    f"{self.of(seed).path} has been run again with other settings, so it is no "
                    f"repeat of the other seeds in {self.path}. {again}"
                )
        return list(hashes)

    def refuse_if_taken(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise BenchError(f"{self.path} is a file. Give a folder as --out.")
        if ownership.is_remains_of_a_run(self.path / "manifest.json"):
            raise BenchError(
                f"{self.path} holds a single run, and several seeds need a folder of their own. "
                "Give another --out, or remove that one."
            )
        for pattern in (ownership.SEEDS, *_COMPARISON):
            for path in sorted(
                {*self.path.glob(pattern)} - {*ownership.marked(self.path, pattern)}
            ):
                if pattern != "comparison.*" or path.suffix in (".md", ".tex", ".csv"):
                    raise BenchError(
                        f"{self.path} has a '{path.name}' that bench did not write. "
                        "Move it, or give another --out."
                    )

    @contextmanager
    def claimed(self, seeds: Sequence[int]) -> Iterator[None]:
        """Holds the folder. An unfinished command must not leave the last one's comparison."""
        with locked(self.path):
            self._write_index(dict.fromkeys(seeds))
            for path in ownership.marked(self.path, *_COMPARISON, *_FIGURES, *_VERDICT):
                path.unlink()
            yield

    def finish(self, seeds: Sequence[int]) -> None:
        self._write_index({seed: self._hash(seed) for seed in seeds})

    def _write_index(self, hashes: dict[int, str | None]) -> None:
        write_atomically(self._index, json.dumps({"compared_seeds": hashes}, indent=1))

    def _hash(self, seed: int) -> str:
        stored = self.of(seed).manifest()
        return digest(stored.model_dump_json(include={"protocol", "fingerprints", "shards"}))
