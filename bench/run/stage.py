"""Runs one shard: the attack, then the judge. The same here and on a remote worker."""

import time
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from ..cache.files import file_name
from ..data.labels import Labels
from ..errors import describe
from ..evidence.manifest import NO_DEFENSE
from ..evidence.records import record_table, row_bytes, verdict_columns
from ..knowledge.knowledge import Knowledge
from ..system.memory import halving_until_it_fits, is_out_of_memory
from ..system.seeding import seeded
from ..system.speed import tuned
from ..system.system import System
from ..threat.ball import Ball, ball_of
from ..threat.judge import EVADED, Verdict, decide, proposal_of, run_exactly
from ..threat.ledger import Ledger
from ..threat.output import Output
from ..threat.precision import full_precision
from ..threat.problem import Budget, Problem
from ..threat.randomness import keyed_randomness
from ..threat.target import Target
from .plan import Shard

Examples = dict[str, dict[str, np.ndarray]]


@dataclass(frozen=True)
class Block:
    """The samples of one shard."""

    x: Tensor
    y: Tensor
    index: Tensor
    names: list[str] | None


@dataclass(frozen=True)
class _Attempt:
    proposal: Tensor
    ball: Ball
    ledger: Ledger
    seconds: float


@dataclass(kw_only=True)
class Stage:
    """All that shards need beside their samples."""

    systems: dict[str, System]
    """By name, surrogates too."""
    labels: Labels
    knowledge: Knowledge | None
    label_vectors: Tensor | None
    probe_inputs: Tensor
    norm: str
    budget: Budget
    seed: int
    keep_adversarial: bool
    device: torch.device
    _tuned: dict[str, nn.Module] = field(default_factory=dict)
    _shrunk: dict[str, int] = field(default_factory=dict)
    """Batch sizes, by source, that running out of memory has brought down."""

    def move_to(self, device: torch.device) -> None:
        self.device = device
        for system in self.systems.values():
            system.move_to(device)
        if self.knowledge is not None:
            self.knowledge.to(device)

    def run(self, shard: Shard, block: Block) -> tuple[pa.Table, Examples | None]:
        """The shard's records, in which a failure stands as an error, and its examples if kept."""
        block = replace(block, x=block.x.to(self.device), y=block.y.to(self.device))
        usual = min(self.systems[name].batch_size for name in (shard.source, *shard.rows))
        try:
            with full_precision(self.device):
                result, fitted = halving_until_it_fits(
                    lambda size: self._run(shard, block, size, cramped=size < usual),
                    self._shrunk.get(shard.source, usual),
                )
        except (Exception, SystemExit) as error:
            return self.failure(shard, block, error), None
        self._shrunk[shard.source] = fitted
        return result

    def failure(self, shard: Shard, block: Block, error: BaseException) -> pa.Table:
        columns = {"error": describe(error)}
        return pa.concat_tables(self._table(shard, name, block, columns) for name in shard.rows)

    def _run(
        self, shard: Shard, block: Block, batch_size: int, cramped: bool
    ) -> tuple[pa.Table, Examples | None]:
        ball = ball_of(self.norm, shard.eps, block.x[0].numel())
        key = zlib.crc32(f"{self.seed} {shard.attack_name} {shard.start}".encode())
        with seeded(key):
            attempt = self._attack(shard, block, ball, batch_size, cramped)
        tables, examples, outputs = [], Examples(), dict[str, Output]()
        for name in dict.fromkeys((*shard.rows, *shard.watchers, *shard.bystanders)):
            try:
                with seeded(self.seed):
                    columns, found = self._judge(shard, name, block, attempt, outputs, batch_size)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                columns, found = {"error": describe(error)}, {}
            tables.append(self._table(shard, name, block, columns))
            examples |= found
        return pa.concat_tables(tables), examples if self.keep_adversarial else None

    def _attack(
        self, shard: Shard, block: Block, ball: Ball, batch_size: int, cramped: bool
    ) -> _Attempt:
        source = self.systems[shard.source]
        watchers = shard.watchers or (shard.source,)
        margins = [self.systems[name].margin for name in watchers]
        ledger = Ledger(block.x, block.y, self.labels, ball, margins)
        if shard.attack is None or shard.eps == 0:
            return _Attempt(block.x, ball, ledger, 0.0)
        if source.scores_of not in self._tuned:
            self._tuned.clear()  # one copy at a time: shards come sorted by model
            x = self.probe_inputs[:batch_size].to(self.device)
            self._tuned[source.scores_of] = tuned(source.searched, x, source.differentiable)
        started = time.perf_counter()
        samples = torch.arange(len(block.x), device=self.device)
        shown = watchers.index(shard.source) if shard.attack.aware else None
        scorer = self._tuned[source.scores_of]
        problem = Problem(
            x=block.x,
            y=block.y,
            labels=self.labels,
            ball=ball,
            target=Target(scorer, ledger, shown, samples, batch_size, source.differentiable),
            budget=self.budget,
            random=keyed_randomness(self.seed, shard.attack.name, block.index, self.device),
            params=shard.params,
        )
        if shard.attack.aware and shard.threat == "white-box":
            vectors = self.label_vectors
            problem = replace(
                problem,
                knowledge=self.knowledge if source.knowledge is None else source.knowledge,
                rejects_by_knowledge=source.knowledge is not None,
                label_vectors=None if vectors is None else vectors.to(self.device),
            )
        # Several pieces only after running out of memory.
        pieces = samples.split(batch_size if cramped and not shard.attack.pools else len(samples))
        proposals = [proposal_of(shard.attack.run, problem, piece) for piece in pieces]
        return _Attempt(torch.cat(proposals), ball, ledger, time.perf_counter() - started)

    def _judge(
        self, shard: Shard, name: str, block: Block, attempt: _Attempt,
        outputs: dict[str, Output], batch_size: int,
    ) -> tuple[dict[str, Any], Examples]:  # fmt: skip
        """One row's columns. `outputs` holds the proposal's scores for the rows that share them."""
        row, ledger = self.systems[name], attempt.ledger
        if row.scores_of not in outputs:
            outputs[row.scores_of] = run_exactly(row.judged, attempt.proposal, batch_size)
        verdict = self._verdict(row, outputs[row.scores_of], block.y)
        evaded = verdict.outcome == EVADED
        stem = file_name(name, shard.threat, shard.attack_name, shard.eps, shard.start)
        distance = attempt.ball.length(attempt.proposal - block.x)
        nearest = distance.masked_fill(~evaded, torch.inf)
        columns: dict[str, Any] = {"distance": distance}
        examples: Examples = {}
        if name in shard.rows:
            knowledge = self.knowledge if row.knowledge is None else row.knowledge
            columns |= verdict_columns(verdict, block.y, self.labels, knowledge)
            columns |= {"forward": ledger.forward, "backward": ledger.backward}
            columns["seconds"] = attempt.seconds / len(block.x)
            if shard.attack is None:
                columns |= {
                    "truth": row_bytes(block.y.cpu().numpy()),
                    "forward": 1,
                    "name": block.names,
                }
            else:
                examples[stem] = _arrays(attempt.proposal, block.index)
        if name in shard.bystanders and evaded.any():
            kept = file_name(stem, "kept-from", NO_DEFENSE)
            examples[kept] = _arrays(attempt.proposal[evaded], block.index[evaded.cpu()])
        if name in shard.watchers:
            slot = shard.watchers.index(name)
            columns["evaded_after"] = ledger.evaded_after[slot]
            away = attempt.ball.length(ledger.queries(slot) - block.x)
            unproven = (ledger.evaded_after[slot] >= 0) & (
                away < nearest if name in shard.rows else True
            )
            found = self._evading(row, ledger.queries(slot), unproven, block.y, batch_size)
            nearest = torch.where(found, torch.minimum(away, nearest), nearest)
            if found.any():
                kept = file_name(stem, "kept-from", self.systems[shard.source].info.defense)
                examples[kept] = _arrays(ledger.queries(slot)[found], block.index[found.cpu()])
        evaded = nearest.isfinite()
        nearest = nearest.double().clamp_max(shard.eps).masked_fill(~evaded, torch.nan)
        return columns | {"query_evaded": evaded, "evaded_at": nearest}, examples

    def _evading(self, row: System, queries: Tensor, kept: Tensor, y: Tensor, batch: int) -> Tensor:
        """Which of the kept queries the judge confirms."""
        found = kept.clone()
        if kept.any():
            output = run_exactly(row.judged, queries[kept].clamp(0, 1), batch)
            verdict = self._verdict(row, output, y[kept])
            # A model that answers differently each time was evaded when it gave that answer.
            found[kept] = (verdict.outcome == EVADED) | (not row.repeatable)
        return found

    @torch.no_grad()
    def _verdict(self, row: System, output: Output, y: Tensor) -> Verdict:
        if row.margin is not None:
            output = Output(output.scores, row.margin(output.scores))
        return decide(output, y, self.labels)

    def _table(self, shard: Shard, name: str, block: Block, columns: dict[str, Any]) -> pa.Table:
        info = self.systems[name].info
        identity = {
            "model": info.model,
            "defense": info.defense,
            "threat": shard.threat,
            "attack": shard.attack_name,
            "eps": shard.eps,
            "index": block.index,
            "shared": name not in shard.rows,
        }
        blank = {"query_evaded": False, "forward": 0, "backward": 0, "evaded_after": -1}
        return record_table(len(block.x), identity | blank | {"seconds": 0.0} | columns)


def _arrays(x: Tensor, index: Tensor) -> dict[str, np.ndarray]:
    return {"x": x.clamp(0, 1).cpu().numpy(), "index": index.numpy()}
