"""The race for a pool of queries: every unbroken sample runs, and the nearest run fastest."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bench import Problem

from ..batches import all_rows, radii, rows_where
from ..black_box.dct_basis import Basis
from ..black_box.queried_sample import Answers, QueriedSample, Request, Run
from ..black_box.square import proposals_for
from .calls import Calls
from .plan import Plan, Shared
from .surrogates import surrogate_examples

_CALLS = 600
"""A call is full with this share of the queries."""
_VALUES_IN_A_CALL = 2**24
_LEAST_WEIGHT = 1 / 8
_QUERIES_FOR_A_LANE = 1000


def spend_queries(problem: Problem, queries: int) -> Tensor:
    """Each sample's evading point, or else its best, from `queries` queries for all together."""
    return _race(problem, queries, minimises=False)


def shrink_distances(problem: Problem, queries: int) -> Tensor:
    """Each sample's nearest evading point, or else its clean one, from `queries` in all."""
    return _race(problem, queries, minimises=True)


@dataclass
class _Lane:
    run: Run[object]
    request: Request


@dataclass
class _Runner:
    plan: Plan
    lanes: list[_Lane] = field(default_factory=list)
    clock: float = 0.0
    """Its queries, each over its weight at the time. The runner whose clock is behind goes next."""
    weight: float = 1.0
    remoteness: float = math.inf

    def new_lane(self) -> _Lane:
        while True:
            run = self.plan.next_run()
            if (request := next(run, None)) is not None:
                return _Lane(run, request)

    def answer(self, lane: _Lane, answers: Answers) -> None:
        try:
            lane.request = lane.run.send(answers)
        except StopIteration:
            new = self.new_lane()
            lane.run, lane.request = new.run, new.request


def _race(problem: Problem, queries: int, minimises: bool) -> Tensor:
    calls, every, target = Calls(problem, queries), all_rows(problem.x), problem.target
    if calls.left < len(every) and calls.knows_price:
        return problem.x
    before = calls._metered()
    clean = target(problem.x)
    calls.charge(len(every), before)
    answers = Answers.of(problem, every, problem.x, clean)
    examples = problem.x[:, None][:, :0]
    if getattr(problem, "surrogates", ()):
        examples = surrogate_examples(problem, radii(problem.ball, problem.x))
    has_scores = len(problem.labels.of_main(clean.scores).unique()) > 3
    shared = Shared(problem, clean, Basis(problem.x), proposals_for(problem), examples, has_scores)
    unbroken = ~answers.evades if problem.correct is None else problem.correct
    samples = [
        QueriedSample(problem, row, answers.only(row), minimises)
        for row in rows_where(unbroken).tolist()
    ]
    runners = [_Runner(Plan(sample, shared)) for sample in samples]
    full = max(1, min(queries // _CALLS, _VALUES_IN_A_CALL // problem.x[0].numel()))
    while runners and calls.left > 0:
        _weigh(runners)
        _call(problem, calls, runners, full if calls.knows_price else 1)
        if not minimises:
            runners = [r for r in runners if r.plan.sample.distance > r.plan.sample.ball.reach]
    best = problem.x.clone()
    for sample in samples:
        if sample.nearest is not None and sample.distance <= sample.ball.reach:
            best[sample.row] = sample.nearest.point[0]
        elif not minimises:
            best[sample.row] = sample.best.point[0]
    return target.evading(best)


def _remoteness(sample: QueriedSample) -> float:
    """How far the nearest evasion seems to be, in ε."""
    seen = min(sample.distance, sample.estimate) / sample.ball.eps
    clean, best = sample.clean.merit() + 1, sample.best.merit() + 1
    if best >= 0:
        return min(seen, 2 - best)
    return min(seen, clean / (clean - best)) if best > clean else seen


def _weigh(runners: list[_Runner]) -> None:
    if runners[0].plan.sample.goal == 0:
        return
    for place, runner in enumerate(sorted(runners, key=lambda r: r.remoteness)):
        runner.weight = max(_LEAST_WEIGHT, (1 - place / len(runners)) ** 3)


def _call(problem: Problem, calls: Calls, runners: list[_Runner], full: int) -> None:
    chosen, count, left = [], 0, calls.left
    for runner in sorted(runners, key=lambda runner: runner.clock):
        if not runner.lanes:
            runner.lanes.append(runner.new_lane())
        for lane in runner.lanes:
            chosen.append((runner, lane, lane.request.points[: left - count]))
            count += len(chosen[-1][2])
            if count >= left:
                break
        if count >= min(full, left):
            break
    points = torch.cat([part for _, _, part in chosen])
    rows = [runner.plan.sample.row for runner, _, part in chosen for _ in range(len(part))]
    answers, first = calls.send(points, torch.tensor(rows, device=points.device)), 0
    for runner, lane, part in chosen:
        sample, own = runner.plan.sample, answers.at(slice(first, first + len(part)))
        first, distance = first + len(part), sample.distance
        sample.note(part, own)
        if sample.distance < distance and sample.distance <= sample.ball.reach:
            problem.target.credit(lane.request.search, torch.tensor([sample.row]))
        runner.clock += len(part) / runner.weight
        runner.remoteness = _remoteness(sample)
        if len(part) == len(lane.request.points):
            runner.answer(lane, own)
    if 2 * count < full:
        for runner in runners:
            if runner.plan.sample.spent > _QUERIES_FOR_A_LANE * len(runner.lanes) > 0:
                runner.lanes.append(runner.new_lane())
