"""Judges every input of a finite ball, in the place of the attacks.

Each input is made once for all rows, and costs one pass for all rows that share their scores.
What an attack would have sought at a radius is then the best of the rulings so far for its goal.
"""

import time
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ..errors import describe
from ..evidence.records import row_bytes
from ..knowledge.knowledge import Knowledge
from ..plugin.entries import Attack
from ..runtime.memory import is_out_of_memory
from ..search.judge.admission import inputs_of
from ..search.judge.ruling import Judge, Judged, Ruling
from ..search.judge.verdict import CORRECT, EVADED, REJECTED, Verdict, run_exactly
from ..system.system import System
from ..threat.ball import per_sample
from ..threat.finite_ball import FiniteBall
from ..threat.output import Output
from .attempt import Attempt, Columns, Examples
from .shard import Shard

_CLEAN = -1
"""In the place of a kind."""


@dataclass
class _Row:
    """What is known of one system so far."""

    system: System
    best: dict[str, tuple[Ruling, Tensor]] = field(default_factory=dict)
    """By goal: each sample's ruling, and its kind [B]."""
    chances: list[Tensor] = field(default_factory=list)
    """For each change in turn, [B, 2]: of being rejected, and of being evaded."""
    passes: int = 0
    """For each sample, since the last line of records."""
    error: str = ""


@dataclass(frozen=True)
class _Answered:
    """A deterministic system whose answer is known already."""

    output: Output
    draws: int = 0

    def answer(self, x: Tensor, batch_size: int) -> Output:
        return self.output


def try_every_input(
    attempt: Attempt, systems: dict[str, System], knowledge: Knowledge | None, keep: bool
) -> tuple[list[tuple[str, Columns]], Examples]:
    """The lines of each shard that the attempt's shard `replaces`. With `keep`, examples too."""
    ball, whole = attempt.judge.ball, attempt.shard
    assert isinstance(ball, FiniteBall)
    rows = {name: _Row(systems[name]) for name in whole.rows}
    lines, examples, last, started = [], Examples(), dict[str, Columns](), time.perf_counter()
    for severity in range(int(ball.eps) + 1):
        for kind in range(len(ball.kinds)) if severity else [_CLEAN]:
            _judge_change(attempt, ball, list(rows.values()), kind, severity)
        due = [one for one in whole.replaces if min(one.eps, ball.eps) == severity]
        seconds = 0.0
        if due:
            seconds, started = time.perf_counter() - started, time.perf_counter()
        for shard in due:
            part = replace(attempt, shard=replace(shard, start=whole.start, stop=whole.stop))
            for name in shard.rows:
                columns, found = _recorded(part, rows[name], knowledge, seconds / len(rows), ball)
                lines.append((name, {"attack": shard.attack_name, "eps": shard.eps} | columns))
                examples |= found if keep else {}
                last[name] = lines[-1][1]
    for name, row in rows.items():
        if not row.error:
            last[name]["by_kind"] = row_bytes(torch.stack(row.chances, 1).float().numpy())
    return lines, examples


def _judge_change(
    attempt: Attempt, ball: FiniteBall, rows: list[_Row], kind: int, severity: int
) -> None:
    judge, ledger, goals = attempt.judge, attempt.ledger, set(map(_goal, attempt.shard.replaces))
    inputs, distance = judge.x, judge.x.new_zeros(len(judge.x))
    if severity:
        inputs, distance = inputs_of(ball.point(kind, severity, ledger.origin), judge.x, ball)
    ledger.forward += 1  # for the progress bar
    shared: dict[str, Output] = {}
    for row in (row for row in rows if not row.error):
        try:
            judged = _sharing_scores(row.system, inputs, judge.batch_size, shared)
            ruling = judge.rule_on(judged, inputs, distance)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            row.error = describe(error)
            continue
        row.passes += 1 + 2 * row.system.draws
        if severity:
            row.chances.append(ruling.chances[:, [REJECTED, EVADED]])
        for goal in goals:
            kept, kinds = row.best.get(goal, (ruling, torch.full((len(inputs),), kind)))
            better = _serves_better(goal, ruling, kept, judge)
            row.best[goal] = _merged(better, ruling, kept), kinds.masked_fill(better, kind)


def _sharing_scores(
    system: System, inputs: Tensor, batch_size: int, shared: dict[str, Output]
) -> Judged:
    """`shared` keeps the answers to these inputs, by `scores_of`."""
    if system.draws:
        return system
    if system.margin is None:
        shared[system.name] = system.answer(inputs, batch_size)
        return _Answered(shared[system.name])
    plain = shared.get(system.scores_of)
    if plain is None or plain.margin is not None:
        return _Answered(system.answer(inputs, batch_size))
    margin = run_exactly(system.margin, plain.scores, batch_size).scores
    return _Answered(Output(plain.scores, margin))


def _goal(shard: Shard) -> str:
    assert isinstance(shard.attack, Attack)
    return shard.attack.goal


def _serves_better(goal: str, new: Ruling, old: Ruling, judge: Judge) -> Tensor:
    """[B], on the CPU. Severities rise, so in a tie the nearer input stays."""
    if goal == "rejection":
        return new.chances[:, CORRECT] < old.chances[:, CORRECT]
    if goal == "least-margin":
        return (_margin_if_wrong(new) < _margin_if_wrong(old)).cpu()
    now, before = (judge.criterion.loss(one.verdict.output, judge.y) for one in (new, old))
    nearer_to_evading = (now > before).cpu() & ~old.evaded
    tied = new.holds_in_trial == old.holds_in_trial
    return (new.holds_in_trial < old.holds_in_trial) | (tied & nearer_to_evading)


def _margin_if_wrong(ruling: Ruling) -> Tensor:
    wrongness, margin = ruling.verdict.wrongness, ruling.verdict.output.margin
    margin = torch.zeros_like(wrongness) if margin is None else margin
    return margin.masked_fill(wrongness < 0, torch.inf)


def _merged(better: Tensor, new: Ruling, old: Ruling) -> Ruling:
    """Each sample's `new` ruling where `better` [B] holds."""

    def chosen(its_new: Tensor, its_old: Tensor) -> Tensor:
        return torch.where(per_sample(better.to(its_new.device), its_new), its_new, its_old)

    (scores, margin), (old_scores, old_margin) = new.verdict.output, old.verdict.output
    if margin is not None and old_margin is not None:
        margin = chosen(margin, old_margin)
    inputs = chosen(new.inputs, old.inputs)
    return replace(
        new,
        inputs=inputs,
        worst=inputs,
        distance=chosen(new.distance, old.distance),
        verdict=Verdict(
            chosen(new.verdict.outcome, old.verdict.outcome),
            chosen(new.verdict.wrongness, old.verdict.wrongness),
            Output(chosen(scores, old_scores), margin),
        ),
        chances=chosen(new.chances, old.chances),
        draw_error=max(new.draw_error, old.draw_error),
        evaded_at=chosen(new.evaded_at, old.evaded_at),
        holds=chosen(new.holds, old.holds),
        holds_in_trial=chosen(new.holds_in_trial, old.holds_in_trial),
    )


def _recorded(
    attempt: Attempt, row: _Row, knowledge: Knowledge | None, seconds: float, ball: FiniteBall
) -> tuple[Columns, Examples]:
    """The row's first line at a radius takes the passes and the time, so that none counts twice."""
    if row.error:
        return {"error": row.error}, {}
    ruling, kinds = row.best[_goal(attempt.shard)]
    attempt = replace(attempt, seconds=seconds if row.passes else 0.0)
    columns, examples = attempt.record_ruling(row.system, ruling, knowledge)
    names = [None if kind == _CLEAN else ball.kinds[kind] for kind in kinds.tolist()]
    columns |= {"forward": row.passes, "search": names}
    row.passes = 0
    return columns, examples
