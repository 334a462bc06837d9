"""Runs one shard: the attack or certifier, then the judge. The same here and on a remote worker."""

import time
import zlib
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from ..errors import describe
from ..evidence.records import record_table
from ..knowledge.knowledge import Knowledge
from ..plugin.entries import Attack, Certifier
from ..runtime.memory import halving_until_it_fits, is_out_of_memory
from ..runtime.seeding import seeded
from ..system.low_precision import rough_copy, steers_alike
from ..system.speed import tuned
from ..system.system import System
from ..threat.guided import GuidedTarget
from ..threat.judge import proposal_of
from ..threat.ledger import Ledger
from ..threat.model import ThreatModel
from ..threat.precision import full_precision
from ..threat.problem import Budget, Problem
from ..threat.randomness import keyed_randomness
from ..threat.rough import RoughTarget
from ..threat.target import Target
from .certifying import certified
from .judging import Attempt, Columns, Examples, judged
from .shard import Block, Shard

_ROUGH_TRIAL = 16
"""Samples on which a copy in low precision is compared with the model."""

Done = tuple[pa.Table, Examples | None]
"""A shard's records, in which a failure stands as an error, and its examples if they are kept."""


@dataclass(kw_only=True)
class Stage:
    """All that shards need beside their samples."""

    systems: dict[str, System]
    """By name, surrogates too."""
    knowledge: Knowledge | None
    label_vectors: Tensor | None
    probe_inputs: Tensor
    threat_model: ThreatModel
    budget: Budget
    seed: int
    keep_adversarial: bool
    device: torch.device
    _tuned: dict[str, Any] = field(default_factory=dict)
    _shrunk: dict[str, int] = field(default_factory=dict)
    """Batch sizes, by source, that running out of memory has brought down."""
    _running: Ledger | None = None

    def passes(self) -> int:
        """Those of the shard at work, so far. Another thread may ask."""
        running = self._running
        return int(running.forward.sum()) if running else 0

    def move_to(self, device: torch.device) -> None:
        self.device = device
        for system in self.systems.values():
            system.move_to(device)
        if self.knowledge is not None:
            self.knowledge.to(device)

    def run(self, shard: Shard, block: Block) -> Done:
        domain = self.threat_model.whole.domain
        x = domain.nearest(block.x) if domain.levels else block.x
        block = replace(block, x=x.to(self.device), y=block.y.to(self.device))
        usual = min(self.systems[name].batch_size for name in (shard.source, *shard.rows))
        try:
            with full_precision(self.device):
                (lines, examples), fitted = halving_until_it_fits(
                    lambda size: self._run(shard, block, size, cramped=size < usual),
                    self._shrunk.get(shard.source, usual),
                )
        except (Exception, SystemExit) as error:
            return self.failure(shard, block, error), None
        finally:
            self._running = None
        self._shrunk[shard.source] = fitted
        tables = (self._table(shard, name, block, columns) for name, columns in lines)
        return pa.concat_tables(tables), examples if self.keep_adversarial else None

    def failure(self, shard: Shard, block: Block, error: BaseException) -> pa.Table:
        columns = {"error": describe(error)}
        return pa.concat_tables(self._table(shard, name, block, columns) for name in shard.rows)

    def _run(
        self, shard: Shard, block: Block, batch_size: int, cramped: bool
    ) -> tuple[list[tuple[str, Columns]], Examples]:
        ball, source = self.threat_model.ball(shard.eps), self.systems[shard.source]
        margins = [self.systems[name].margin for name in shard.watchers or (shard.source,)]
        ledger = Ledger(block.x, block.y, self.threat_model.goal, ball, margins)
        self._running = ledger
        attempt = Attempt(
            shard=shard, block=block, threat_model=self.threat_model, batch_size=batch_size,
            seed=_seed(self.seed, "the judge", shard.start), proposal=ledger.origin, ledger=ledger,
        )  # fmt: skip
        with seeded(_seed(self.seed, shard.attack_name, shard.start)):
            if isinstance(shard.attack, Certifier):
                columns, examples = certified(shard.attack, attempt, source, self.budget)
                return [(shard.source, columns)], examples
            if shard.attack is not None and shard.eps > 0:
                attempt = self._attack(shard.attack, attempt, source, cramped)
        lines, examples = [], Examples()
        for name in dict.fromkeys((*shard.rows, *shard.watchers, *shard.bystanders)):
            try:
                its_lines, found = judged(attempt, self.systems[name], source, self.knowledge)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                its_lines, found = [{"error": describe(error)}], {}
            lines += [(name, columns) for columns in its_lines]
            examples |= found
        return lines, examples

    def _attack(self, attack: Attack, attempt: Attempt, source: System, cramped: bool) -> Attempt:
        shard, block = attempt.shard, attempt.block
        target = self._target(attack, attempt, source)
        started = time.perf_counter()
        problem = Problem(
            x=attempt.ledger.origin,
            y=block.y,
            labels=self.threat_model.goal,
            ball=attempt.ball,
            target=target,
            budget=self.budget,
            random=keyed_randomness(self.seed, attack.name, block.index, self.device),
            params=shard.params,
            radii=shard.radii,
        )
        if attack.aware and shard.threat == "white-box":
            vectors = self.label_vectors
            problem = replace(
                problem,
                knowledge=source.knowledge or self.knowledge,
                rejects_by_knowledge=source.knowledge is not None,
                label_vectors=None if vectors is None else vectors.to(self.device),
            )
        # Several pieces only after running out of memory.
        size = attempt.batch_size if cramped and not attack.pools else len(block.x)
        pieces = torch.arange(len(block.x), device=self.device).split(size)
        proposal = torch.cat([proposal_of(attack.run, problem, piece) for piece in pieces])
        return replace(attempt, proposal=proposal, seconds=time.perf_counter() - started)

    def _target(self, attack: Attack, attempt: Attempt, source: System) -> Target:
        watchers = attempt.shard.watchers or (source.name,)
        target = Target(
            self._searched(source, attempt.batch_size),
            attempt.ledger,
            watchers.index(source.name) if attack.aware else None,
            torch.arange(len(attempt.block.x), device=self.device),
            attempt.batch_size,
            source.differentiable,
            randomised=bool(source.info.draws),
            hides_gradients=source.hides_gradients,
            trees=source.trees,
        )
        views = source.stand_ins if attack.thorough and attack.aware else ()
        guided = [
            GuidedTarget(**vars(own), _guide=view, _number=number)
            for number, view in enumerate(views)
            for own in [replace(target, differentiable=view.differentiable, draws=view.draws)]
        ]
        rough = cache(partial(self._rough, target, attempt, source))
        return replace(target, _stand_ins=tuple(guided), _rough=rough)

    def _rough(self, target: Target, attempt: Attempt, source: System) -> Target | None:
        ball, few = attempt.ball, min(_ROUGH_TRIAL, attempt.batch_size)
        x, y = attempt.block.x[:few], attempt.block.y[:few]
        honest = source.differentiable and source.repeatable and not source.hides_gradients
        if not (honest and ball.moves_inputs) or source.stand_ins:
            return None
        if (key := f"{source.scores_of} in bfloat16") not in self._tuned:
            self._tuned[key] = rough_copy(source.searched, self.probe_inputs[:few].to(self.device))
        if (rough := self._tuned[key]) is None:
            return None
        if not steers_alike(rough, source.searched, x, self.threat_model.goal, y, ball):
            return None
        return RoughTarget(**vars(replace(target, _scorer=rough)), _exact=target)

    def _searched(self, source: System, batch_size: int) -> nn.Module:
        if source.info.draws:  # a copy's own generator would repeat the judge's draws
            return source.searched
        if source.scores_of not in self._tuned:
            self._tuned.clear()  # one copy at a time: shards come sorted by model
            x = self.probe_inputs[:batch_size].to(self.device)
            self._tuned[source.scores_of] = tuned(source.searched, x, source.differentiable)
        return self._tuned[source.scores_of]

    def _table(self, shard: Shard, name: str, block: Block, columns: Columns) -> pa.Table:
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


def _seed(*parts: object) -> int:
    return zlib.crc32(" ".join(map(str, parts)).encode())
