"""The unit of work that is stored, resumed and sent to a worker."""

from dataclasses import dataclass, replace

from torch import Tensor

from ..cache.atomic_files import file_name
from ..cache.data_hash import digest
from ..data.images.files import file_names
from ..data.split import Split
from ..entry import Params
from ..evidence.manifest import CLEAN
from ..plugin.entries import Attack, Certifier
from ..search.problem import Search


@dataclass(frozen=True, kw_only=True)
class Shard:
    """One attack or certifier at one ε on one block of samples, for every row that it serves."""

    attack: Attack | Certifier | None
    """None for the clean pass."""
    params: Params | None = None
    searches: tuple[tuple[Search, Params], ...] = ()
    """Those that `--search` adds to an attack that races."""
    threat: str
    eps: float = 0.0
    source: str
    """The row that is attacked: for transfer, a surrogate."""
    rows: tuple[str, ...]
    """The rows whose cells it fills."""
    watchers: tuple[str, ...] = ()
    """The rows that share the source's scores. Evading queries are kept for each."""
    bystanders: tuple[str, ...] = ()
    """The model's other rows, on which the examples are tried too."""
    guides: tuple[str, ...] = ()
    """The stand-ins that the attack is given. With others, it is another shard."""
    radii: tuple[float, ...] = ()
    """Those that a minimal attack is told of. Its own ε is infinite."""
    replaces: tuple["Shard", ...] = ()
    """In a finite ball: the attacks' shards, whose cells it fills by trying every input."""
    queries: int | None = None
    """Under `--queries`: what its attack may send for the whole block, in each turn."""
    reserve: int = 0
    """What its judge may need after that."""
    start: int = 0
    stop: int = 0

    @property
    def attack_name(self) -> str:
        return self.attack.name if self.attack else CLEAN

    @property
    def seed_name(self) -> str:
        """Without the surrogate of ATTACK@SURROGATE, so that adding another changes no draw."""
        return self.attack_name.partition("@")[0]

    @property
    def name(self) -> str:
        key = digest(
            self.source,
            self.attack_name,
            self.eps,
            self.rows,
            self.watchers,
            self.bystanders,
            *self.guides,
            *self.radii,
            *(shard.name for shard in self.replaces),
        )[:8]
        return f"{self.stem(self.source)}_{key}"

    @property
    def turns(self) -> list["Shard"]:
        """Itself, or a part for each row of one defence at rising rates.

        Each of those is attacked where the last one fell.
        """
        aware = isinstance(self.attack, Attack) and self.attack.aware
        if aware and self.threat == "white-box" and len(self.rows) > 1:
            return [self._turn_of(row) for row in self.rows]
        return [self]

    def _turn_of(self, row: str) -> "Shard":
        watchers = self.watchers if row in self.watchers else (row,)
        others = tuple(name for name in (*self.watchers, *self.bystanders) if name not in watchers)
        return replace(self, source=row, rows=(row,), watchers=watchers, bystanders=others)

    def stem(self, row: str) -> str:
        """The name of the row's file of examples."""
        return file_name(row, self.threat, self.attack_name, self.eps, self.start)


@dataclass(frozen=True)
class Block:
    """The samples of one shard."""

    x: Tensor
    y: Tensor
    index: Tensor
    names: list[str] | None
    evaded_at: Tensor | None = None
    """For a certifier that seeks each sample's radius: what the attacks have found, or inf."""

    @classmethod
    def of(cls, samples: Split, evaded_at: Tensor | None = None) -> "Block":
        copies = samples.y.clone(), samples.index.clone()
        return cls(samples.inputs(), *copies, file_names(samples), evaded_at)
