"""Judges what one attack proposed and queried, for one row. Nothing that it reports is believed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..cache.atomic_files import file_name
from ..data.tabular.domain import TableDomain
from ..evidence.records import row_bytes, verdict_columns
from ..knowledge.knowledge import Knowledge
from ..runtime.seeding import seeded
from ..search.judge.verdict import CORRECT, EVADED, OUTCOMES, REJECTED, Verdict, decide, inputs_of
from ..search.ledger import Ledger
from ..system.system import System
from ..threat.ball import Ball, per_sample
from ..threat.threat_model import ThreatModel
from .shard import Block, Shard

Examples = dict[str, dict[str, np.ndarray]]
Columns = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """An attack's work on one shard."""

    shard: Shard
    block: Block
    threat_model: ThreatModel
    batch_size: int
    proposal: Tensor
    ledger: Ledger
    seed: int
    """Of the judge's draws: the same for every input, and unseen by any search."""
    seconds: float = 0.0

    @property
    def ball(self) -> Ball:
        return self.ledger.ball


def judged(
    attempt: Attempt, system: System, source: System, knowledge: Knowledge | None
) -> tuple[list[Columns], Examples]:
    """The row's lines for each sample, usually one, and its examples."""
    shard, block, ledger = attempt.shard, attempt.block, attempt.ledger
    own = system.name in shard.rows
    verdict, columns, inputs = judged_points(attempt, system, attempt.proposal)
    searches = ledger.searches[(shard.watchers or (source.name,)).index(source.name)]
    columns["search"] = searches.tolist()
    labels = attempt.threat_model.labels
    stem = file_name(system.name, shard.threat, shard.attack_name, shard.eps, shard.start)
    evaded, examples, more = verdict.outcome == EVADED, Examples(), []
    if own:
        columns |= verdict_columns(verdict, block.y, labels, system.knowledge or knowledge)
        columns |= {"forward": ledger.forward, "backward": ledger.backward}
        columns["seconds"] = attempt.seconds / len(block.x)
        if shard.attack is None:
            columns |= {"truth": row_bytes(block.y.cpu().numpy()), "name": block.names}
            columns["forward"] = system.info.draws or 1
            examples[f"originals/{shard.start}-{shard.stop}"] = arrays(inputs, block.index)
        else:
            examples[stem] = arrays(inputs, block.index)
    elif evaded.any() and (system.name in shard.bystanders or system.info.draws):
        kept = file_name(stem, "kept-from", source.info.defense)
        examples[kept] = arrays(inputs[evaded], block.index[evaded.cpu()])
    if system.name not in shard.watchers:
        return [columns], examples
    slot = shard.watchers.index(system.name)
    columns["evaded_after"], queries = ledger.evaded_after[slot], ledger.queries(slot)
    seen = ledger.evaded_after[slot] >= 0
    queries = torch.where(per_sample(seen, queries), queries, ledger.origin)
    if system.info.draws:
        if own and ledger.spent_with:
            # What its own gradient found stands beside the proposal, to show what stand-ins add.
            columns["stand_in"] = _most_used(ledger)
            more = [judged_points(attempt, system, queries)[1] | {"shared": True}]
        return [columns, *more], examples
    queries, away = inputs_of(queries, block.x, attempt.ball)
    away, nearest = away.cpu().double(), columns["evaded_at"]
    found = seen.cpu() & ~(nearest <= away) if own else seen.cpu()
    if found.any():
        # The judged view has answered each of these wrongly, in some batch: `search` sees to that.
        # What is left to decide is whether an answer is NaN, which is an error.
        decide(system.answer(queries[found], attempt.batch_size), block.y[found], labels)
        kept = file_name(stem, "kept-from", source.info.defense)
        examples[kept] = arrays(queries[found], block.index[found])
    nearest = torch.where(found, nearest.fmin(away.clamp_max(shard.eps)), nearest)
    columns |= {"evaded_at": nearest, "query_evaded": ~nearest.isnan()}
    columns["search"] = np.where(found.numpy(), ledger.searches[slot], searches).tolist()
    inputs = torch.where(per_sample(found.to(inputs.device), inputs), queries, inputs)
    columns |= _evasions(attempt, inputs, nearest)
    if system is source:
        columns["stand_in"] = [n if n >= 0 else None for n in ledger.found_with[slot].tolist()]
    return [columns], examples


def judged_points(
    attempt: Attempt, system: System, points: Tensor
) -> tuple[Verdict, Columns, Tensor]:
    """The verdict on one point for each sample, and its input. If random, the most frequent one."""
    block, goal = attempt.block, attempt.threat_model.goal
    x, distance = block.x, block.x.new_zeros(len(block.x))
    if attempt.shard.eps:
        x, distance = inputs_of(points, block.x, attempt.ball)
    # A clean input is right or wrong whatever the target.
    labels = goal if attempt.shard.eps else attempt.threat_model.labels

    def draw() -> Verdict:
        return decide(system.answer(x, attempt.batch_size), block.y, labels)

    def outcomes() -> Tensor:
        """[draws, B, outcomes] of 0 and 1."""
        codes = torch.stack([draw().outcome for _ in range(system.info.draws)])
        return one_hot(codes, len(OUTCOMES)).cpu().double()

    with seeded(attempt.seed):
        verdict, drawn = draw(), [outcomes(), outcomes()] if system.info.draws else []
    columns: Columns = {"distance": distance}
    if drawn:
        fresh, trial = (each.mean(0) for each in drawn)
        # Measured on whole passes, since a system may draw once for its whole batch.
        spread = torch.cat(drawn).mean(1).std(0).max()
        columns["draw_error"] = float(spread) / system.info.draws**0.5
        verdict = Verdict(fresh.argmax(1).to(x.device), verdict.wrongness, verdict.output)
        holding = 1 - trial[:, EVADED] if attempt.shard.eps else trial[:, CORRECT]
        columns |= {"rejected_share": fresh[:, REJECTED], "evaded_share": fresh[:, EVADED]}
        columns["trial_share"] = holding.round(decimals=12)
    evaded = verdict.outcome == EVADED
    if goal.target is not None and not attempt.shard.eps:
        evaded &= decide(verdict.output, block.y, goal).outcome == EVADED
    nearest = distance.cpu().double().clamp_max(attempt.shard.eps)
    nearest = nearest.masked_fill(~evaded.cpu(), torch.nan)
    columns |= {"query_evaded": evaded, "evaded_at": nearest} | _evasions(attempt, x, nearest)
    return verdict, columns, x


def _evasions(attempt: Attempt, x: Tensor, distance: Tensor) -> Columns:
    """On a table: the clean and the evading row's values, wherever there is a distance."""
    domain = attempt.ball.domain
    if not isinstance(domain, TableDomain):
        return {}
    values = torch.cat([domain.values(attempt.block.x), domain.values(x)], 1).float().numpy()
    lines = zip(row_bytes(values), distance.isnan().tolist(), strict=True)
    return {"evasion": [None if absent else line for line, absent in lines]}


def arrays(x: Tensor, index: Tensor) -> dict[str, np.ndarray]:
    return {"x": x.cpu().numpy(), "index": index.numpy()}


def _most_used(ledger: Ledger) -> list[int]:
    numbers = list(ledger.spent_with)
    return [numbers[at] for at in torch.stack([*ledger.spent_with.values()]).argmax(0).tolist()]
