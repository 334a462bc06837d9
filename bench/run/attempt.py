"""An attack's work on one shard, and the records and saved examples that its rulings make."""

from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..cache.atomic_files import file_name
from ..data.tabular.domain import TableDomain
from ..evidence.records import row_bytes, ruling_columns, verdict_columns
from ..knowledge.knowledge import Knowledge
from ..search.judge.ruling import Judge, Ruling
from ..search.ledger import Ledger
from ..storage.shard_files import Perturbations
from ..system.system import System
from ..threat.ball import per_sample
from .shard import Block, Shard

Examples = dict[str, dict[str, np.ndarray]]
Columns = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Attempt:
    shard: Shard
    block: Block
    judge: Judge
    ledger: Ledger
    proposal: Tensor
    seconds: float = 0.0
    perturbations: Perturbations = field(default_factory=dict)
    """Of the evasions that have been recorded. An exported file is checked on them."""

    def record(
        self, system: System, source: System, knowledge: Knowledge | None
    ) -> tuple[list[Columns], Examples]:
        """Judges the system. Returns its lines for each sample, usually one, and its examples."""
        shard, judge, ledger = self.shard, self.judge, self.ledger
        ruling, own = judge.rule(system, self.proposal), system.name in shard.rows
        searches = ledger.searches[self.place_of(source)]
        columns, more = Columns(), []
        if own:
            columns = self._own_columns(ruling, system, knowledge)
        if system.name in shard.watchers:
            row = shard.watchers.index(system.name)
            columns["evaded_after"], kept = ledger.evaded_after[row], ledger.evaded_after[row] >= 0
            queries = ledger.queries(row)
            queries = torch.where(per_sample(kept, queries), queries, ledger.origin)
            if not system.draws:
                ruling = judge.add_queries(ruling, system, queries, kept)
                searches = np.where(ruling.by_query.numpy(), ledger.searches[row], searches)
                columns["certified_to"] = self._ruled_out(system)
                if system is source:
                    numbers = ledger.found_with[row].tolist()
                    columns["stand_in"] = [number if number >= 0 else None for number in numbers]
            elif own and ledger.spent_with and not system.info.is_vote:
                # What its own gradient found gets a line too, to show what the stand-ins add.
                columns["stand_in"] = ledger.most_used_stand_ins()
                more = [self.columns(judge.rule(system, queries)) | {"shared": True}]
        columns |= self.columns(ruling) | {"search": searches.tolist()}
        meter = system.meter
        if meter and meter.limit is not None and shard.attack is not None:
            columns["queries_spent"] = self._queries_spent(system)
            columns["cut_short"] = (meter.failure or None) if own else None
        self.keep_perturbations(system, ruling)
        return [columns, *more], self._examples(ruling, system, source)

    def _ruled_out(self, system: System) -> list[float | None] | None:
        """The certificates that an attack has proved on its way, for the samples that count."""
        radii, ball = self.ledger.ruled_out, self.judge.ball
        if not radii.any():
            return None
        radii = (radii * self.judge.correct(system)).cpu().double()
        # Undoes a rounding to float32, which the proof leaves room for.
        radii = radii if ball.counts else radii * (1 + torch.finfo(torch.float32).eps)
        radii[radii >= ball.eps] = self.shard.eps if self.shard.eps < inf else ball.eps
        return [radius or None for radius in radii.tolist()]

    def _queries_spent(self, system: System) -> Tensor:
        """[B]: for each sample of the block on average, when each fell or else in the end."""
        ledger, watchers = self.ledger, self.shard.watchers
        in_all = ledger.clock() if ledger.clock else len(self.block.x)
        spent = torch.full_like(ledger.forward, in_all)
        # A minimal attack's first evasion is not the one that counts.
        if system.name in watchers and self.shard.eps < inf:
            then = ledger.evaded_on[watchers.index(system.name)]
            spent = torch.where(then >= 0, then, spent)
        return spent.double() / len(self.block.x)

    def record_ruling(
        self, system: System, ruling: Ruling, knowledge: Knowledge | None
    ) -> tuple[Columns, Examples]:
        """The same for a ruling that has been made already, on one of the shard's rows."""
        self.keep_perturbations(system, ruling)
        columns = self._own_columns(ruling, system, knowledge) | self.columns(ruling)
        return columns, self._examples(ruling, system, system)

    def keep_perturbations(self, system: System, ruling: Ruling) -> None:
        if (evaded := ruling.evaded_at > 0).any():
            added = (ruling.worst[evaded] - self.block.x[evaded]).cpu()
            self.perturbations[system.name] = self.block.index[evaded].numpy(), added.numpy()

    def place_of(self, source: System) -> int:
        """The ledger's row for the system that was attacked."""
        return (self.shard.watchers or (source.name,)).index(source.name)

    def columns(self, ruling: Ruling) -> Columns:
        """For tabular data, these include the clean and the evading values."""
        columns, domain = ruling_columns(ruling), self.judge.ball.domain
        if isinstance(domain, TableDomain):
            values = torch.cat([domain.values(self.block.x), domain.values(ruling.worst)], 1)
            lines = zip(row_bytes(values.float().numpy()), ruling.evaded.tolist(), strict=True)
            columns["evasion"] = [line if evaded else None for line, evaded in lines]
        return columns

    def worst_inputs(self, name: str, ruling: Ruling, chosen: Tensor) -> Examples:
        """A file with the worst inputs of the `chosen` [B] samples, if there are any."""
        if not chosen.any():
            return {}
        arrays = _arrays(ruling.worst[chosen], self.block.index[chosen])
        return {name: arrays | {"evaded_at": ruling.evaded_at[chosen].numpy()}}

    def _own_columns(self, ruling: Ruling, system: System, knowledge: Knowledge | None) -> Columns:
        block, rules = self.block, system.knowledge or knowledge
        columns = verdict_columns(ruling.verdict, block.y, self.judge.criterion, rules)
        columns |= {"forward": self.ledger.forward, "backward": self.ledger.backward}
        columns["seconds"] = self.seconds / len(block.x)
        if self.shard.attack is None:
            columns |= {"truth": row_bytes(block.y.cpu().numpy()), "name": block.names}
            columns["forward"] = system.draws or 1
        return columns

    def _examples(self, ruling: Ruling, system: System, source: System) -> Examples:
        shard, name = self.shard, self.shard.stem(system.name)
        kept = file_name(name, "kept-from", source.info.defense)
        if system.name not in shard.rows:
            return self.worst_inputs(kept, ruling, ruling.evaded)
        if shard.attack is None:
            name = f"originals/{shard.start}-{shard.stop}"
        proposed = {name: _arrays(ruling.inputs, self.block.index)}
        return proposed | self.worst_inputs(kept, ruling, ruling.by_query)


def _arrays(x: Tensor, index: Tensor) -> dict[str, np.ndarray]:
    return {"x": x.cpu().numpy(), "index": index.numpy()}
