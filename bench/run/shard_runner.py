"""Runs one shard: the attack or certifier, then the judge. The same here and on a remote worker."""

import time
import zlib
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ..cache.dependencies import History, watching
from ..errors import describe
from ..evidence.manifest import NO_DEFENSE
from ..evidence.records import record_table
from ..knowledge.knowledge import Knowledge
from ..plugin.bound_search import bind_search
from ..plugin.entries import Attack, Certifier
from ..runtime.memory import halving_until_it_fits, is_out_of_memory
from ..runtime.precision import full_precision
from ..runtime.seeding import seeded
from ..search.claim import Activation
from ..search.judge.confirmation import run_confirmed
from ..search.judge.ruling import Judge, Judged
from ..search.ledger import Ledger
from ..search.margin_ledger import MarginLedger
from ..search.problem import Budget, Problem
from ..search.target import Target
from ..storage.shard_files import Perturbations, with_sources
from ..system.system import System
from ..threat.ball import per_sample
from ..threat.randomness import keyed_randomness
from ..threat.threat_model import ThreatModel
from .attempt import Attempt, Columns, Examples
from .certifying import certify
from .exhaustive import try_every_input
from .goals import seeking_rejection, without_margin
from .queries.rationed_attack import rationed, with_true_counts
from .rate_sweep import left_to_attack
from .shard import Block, Shard
from .targets import Targets


class Done(NamedTuple):
    """A shard's records, in which a failure stands as an error, and what is kept of its inputs."""

    records: pa.Table
    examples: Examples | None
    perturbations: Perturbations


@dataclass(kw_only=True)
class ShardRunner:
    """Holds all that shards need beside their samples."""

    systems: dict[str, System]
    """By name, surrogates too."""
    knowledge: Knowledge | None
    label_vectors: Tensor | None
    probe_inputs: Tensor
    threat_model: ThreatModel
    budget: Budget
    seed: int
    keep_adversarial: bool
    most_perturbation_bytes: float
    """A shard whose perturbations take more keeps none of them."""
    device: torch.device
    activations: tuple[Activation, ...] = ()
    surrogates: dict[str, list[str]] = field(default_factory=dict)
    """The names of each model's."""
    _targets: Targets = field(default_factory=Targets)
    _shrunk: dict[str, int] = field(default_factory=dict)
    """Batch sizes, by source, that running out of memory has brought down."""
    _history: History = field(default_factory=History)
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
        meters = {meter for name in shard.rows if (meter := self.systems[name].meter)}
        with ExitStack() as accounts:
            for meter in meters:
                accounts.enter_context(meter.booking_to(shard.name))
            done = self._finished(shard, block)
        if not meters:
            return done
        return done._replace(records=with_true_counts(done.records, meters, shard.name))

    def _finished(self, shard: Shard, block: Block) -> Done:
        block = replace(block, x=block.x.to(self.device), y=block.y.to(self.device))
        usual = min(self.systems[name].batch_size for name in (shard.source, *shard.rows))
        watch = watching(*self.code_of(shard), history=self._history)
        try:
            with full_precision(self.device), watch as sources:
                (lines, examples, perturbations), fitted = halving_until_it_fits(
                    lambda size: self._run(shard, block, size, cramped=size < usual),
                    self._shrunk.get(shard.source, usual),
                )
        except (Exception, SystemExit) as error:
            return self.failure(shard, block, error)
        finally:
            self._running = None
        self._shrunk[shard.source] = fitted
        tables = (self._table(shard, name, block, columns) for name, columns in lines)
        records = with_sources(pa.concat_tables(tables), sources)
        if sum(added.nbytes for _, added in perturbations.values()) > self.most_perturbation_bytes:
            perturbations = {}
        return Done(records, examples if self.keep_adversarial else None, perturbations)

    def code_of(self, shard: Shard) -> list[object]:
        """The plugins' code that the shard runs, beside its systems."""
        if shard.attack is None:
            return []
        searches = [search.run for search, _ in shard.searches]
        return [shard.attack.run, type(self.threat_model.whole), *searches]

    def failure(self, shard: Shard, block: Block, error: BaseException) -> Done:
        columns = {"error": describe(error)}
        parts = shard.replaces or (shard,)
        tables = (self._table(part, name, block, columns) for part in parts for name in part.rows)
        return Done(pa.concat_tables(tables), None, {})

    def _run(
        self, shard: Shard, block: Block, batch_size: int, cramped: bool
    ) -> tuple[list[tuple[str, Columns]], Examples, Perturbations]:
        if shard.replaces:
            attempt = self._blank(shard, block, batch_size)
            self._running, keep = attempt.ledger, self.keep_adversarial
            tried = try_every_input(attempt, self.systems, self.knowledge, keep)
            return *tried, attempt.perturbations
        lines: list[tuple[str, Columns]] = []
        examples, looser, kept = Examples(), None, []
        for turn in shard.turns:
            attempt, source = self._blank(turn, block, batch_size), self.systems[turn.source]
            with seeded(_seed(self.seed, shard.seed_name, shard.start)):
                if isinstance(shard.attack, Certifier):
                    columns, examples = certify(
                        shard.attack, attempt, source, self.budget, self.seed, self.activations
                    )
                    return [(shard.source, columns)], examples, attempt.perturbations
                if shard.attack is not None and shard.eps > 0:
                    attempt = self._attack(shard.attack, attempt, source, cramped, looser)
            its_lines, found = self._judged(attempt, source)
            lines, examples, looser = lines + its_lines, examples | found, (source, attempt)
            kept.append(attempt.perturbations)
        return lines, examples, _joined(kept)

    def _blank(self, shard: Shard, block: Block, batch_size: int) -> Attempt:
        """An attempt that has made no query."""
        ball, criterion = self.threat_model.ball(shard.eps), self.threat_model.criterion
        margins = [self.systems[name].margin for name in shard.watchers or (shard.source,)]
        for_roc = isinstance(shard.attack, Attack) and shard.attack.goal == "least-margin"
        ledger = (MarginLedger if for_roc else Ledger)(block.x, block.y, criterion, ball, margins)
        judge = Judge(
            x=block.x,
            y=block.y,
            criterion=criterion,
            ball=ball,
            eps=shard.eps,
            batch_size=batch_size,
            seed=_seed(self.seed, "the judge", shard.start),
        )
        return Attempt(shard=shard, block=block, judge=judge, ledger=ledger, proposal=ledger.origin)

    def _judged(
        self, attempt: Attempt, source: System
    ) -> tuple[list[tuple[str, Columns]], Examples]:
        shard, lines, examples = attempt.shard, [], Examples()
        for name in dict.fromkeys((*shard.rows, *shard.watchers, *shard.bystanders)):
            try:
                its_lines, found = attempt.record(self.systems[name], source, self.knowledge)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                its_lines, found = [{"error": describe(error)}], {}
            lines += [(name, {"shared": name not in shard.rows} | line) for line in its_lines]
            examples |= found
        return lines, examples

    def _attack(
        self,
        attack: Attack,
        attempt: Attempt,
        source: System,
        cramped: bool,
        looser: tuple[System, Attempt] | None,
    ) -> Attempt:
        """`looser` is the same defence at the next lower reject rate, and the attempt on it."""
        shard, judge, ledger = attempt.shard, attempt.judge, attempt.ledger
        target, trusted = self._targets.of(attack, attempt, source, self.probe_inputs)
        started, problem = time.perf_counter(), self._problem(attack, attempt, source, target)
        among, known = torch.ones_like(ledger.forward, dtype=torch.bool), ledger.origin
        if looser is not None:
            among, known = left_to_attack(source, *looser)
        if shard.queries is not None and attack.rations and attack.goal == "evasion":
            problem = replace(problem, surrogates=self._on_surrogates(attack, attempt, source))
        elif source.info.is_vote and attack.thorough:
            bare = self._on_another(attack, attempt, f"{source.info.model}/{NO_DEFENSE}")
            problem = replace(problem, surrogates=(bare,))
        judged: Judged = source
        if attack.goal == "rejection":
            problem, judge, ledger, judged = seeking_rejection(problem, judge, source)
        elif attack.goal == "least-margin":
            judged = without_margin(source)
        self._running = ledger
        run = attack.run
        if source.meter and shard.queries is not None:
            row = attempt.place_of(source) if attack.goal == "evasion" else 0
            run = rationed(run, source.meter, shard, ledger, row)
        proposal = run_confirmed(
            run,
            problem,
            judge=judge,
            ledger=ledger,
            source=judged,
            watchers=[self.systems[name] for name in shard.watchers] or [judged],
            trusted=trusted,
            minimal=attack.minimal or attack.goal == "least-margin",
            # Several pieces only after running out of memory.
            piece=judge.batch_size if cramped and not attack.pools else len(among),
            among=among,
        )
        proposal = torch.where(per_sample(among, proposal), proposal, known)
        seconds = time.perf_counter() - started
        return replace(attempt, ledger=ledger, proposal=proposal, seconds=seconds)

    def _on_surrogates(
        self, attack: Attack, attempt: Attempt, source: System
    ) -> tuple[Problem, ...]:
        names = self.surrogates.get(source.info.model, ())
        problems = (self._on_another(attack, attempt, name) for name in names)
        return tuple(problem for problem in problems if problem.target.differentiable)

    def _on_another(self, attack: Attack, attempt: Attempt, name: str) -> Problem:
        """The attempt's samples on that system, with a ledger that nobody reads."""
        system = self.systems[name]
        shard = replace(attempt.shard, threat="transfer", source=name, watchers=())
        own = self._blank(shard, attempt.block, system.batch_size)
        target = self._targets.of(attack, own, system, self.probe_inputs)[0]
        return self._problem(attack, own, system, target)

    def _problem(self, attack: Attack, attempt: Attempt, source: System, target: Target) -> Problem:
        shard, block, judge = attempt.shard, attempt.block, attempt.judge
        problem = Problem(
            x=attempt.ledger.origin,
            y=block.y,
            labels=judge.criterion,
            ball=judge.ball,
            target=target,
            budget=self.budget,
            random=keyed_randomness(self.seed, shard.seed_name, block.index, self.device),
            params=shard.params,
            radii=shard.radii,
            searches=tuple(bind_search(*pair) for pair in shard.searches),
        )
        if not (attack.aware and shard.threat == "white-box"):
            return problem
        vectors = self.label_vectors
        return replace(
            problem,
            knowledge=source.knowledge or self.knowledge,
            rejects_by_knowledge=source.knowledge is not None,
            label_vectors=None if vectors is None else vectors.to(self.device),
            correct=None if source.draws else judge.correct(source),
        )

    def _table(self, shard: Shard, name: str, block: Block, columns: Columns) -> pa.Table:
        info = self.systems[name].info
        identity = {
            "model": info.model,
            "defense": info.defense,
            "threat": shard.threat,
            "attack": shard.attack_name,
            "eps": shard.eps,
            "index": block.index,
            "shared": False,
        }
        blank = {"query_evaded": False, "forward": 0, "backward": 0, "evaded_after": -1}
        return record_table(len(block.x), identity | blank | {"seconds": 0.0} | columns)


def _joined(turns: list[Perturbations]) -> Perturbations:
    """The turns on several rows may each evade the same one."""
    joined = Perturbations()
    for row in dict.fromkeys(row for turn in turns for row in turn):
        indices, added = zip(*(turn[row] for turn in turns if row in turn), strict=True)
        joined[row] = np.concatenate(indices), np.concatenate(added)
    return joined


def _seed(*parts: object) -> int:
    return zlib.crc32(" ".join(map(str, parts)).encode())
