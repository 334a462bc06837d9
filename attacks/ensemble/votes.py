"""`worst-case` against a vote under noise: PGD on the soft vote (SmoothAdv, Salman et al. 2019).

A vote abstains unless one class clearly leads, so each run raises one class above all others.
Smoothing leaves few local maxima, and each call costs several passes. So in place of the race,
short runs choose the classes, and longer ones go to the samples whose vote is close.
"""

import math
from dataclasses import replace
from itertools import count

import torch
from torch import Tensor

from bench import Output, Problem, Search, Trial, seeded

from ..batches import all_rows, keep_highest, rows_where, take
from ..gradient.smoothed_pgd import smoothed_pgd
from ..losses import Loss
from .searches import MOMENTUM_PGD

_SCREENING_STEPS, _FIRST_STEPS, _ROUNDS = 3, 12, 3
_SCREENING_VOTES, _COMPARING_VOTES = 8, 64
_CLOSE = 2.0
"""A lead is the log of a ratio of votes. Beyond this size, no small step changes the answer."""
_SURE = 3.5
"""The lead at which a sample is done: it loses even a vote of a few copies."""
_STRETCH = 4.0
"""An evasion of the classifier ends just past its boundary, where the vote still abstains."""
_QUERIES_FOR_A_STEP = 4
_VALUES_AT_ONCE = 2**21


class _Search:
    """The best point of each sample, and how far each class has come."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.rows = problem, all_rows(problem.x)
        self.views = [problem.target, *problem.target.stand_ins]
        self._seeds = count(int(problem.random.uniform()[0] * 2**24))
        clean = self._shares(self.rows, problem.x, _COMPARING_VOTES // 2, next(self._seeds))
        self.wrong = problem.labels.errors(clean.scores, problem.y) > -torch.inf
        self.class_lead = self._leads(clean, self.rows)
        """[B, main]: the lead of each class after its last run; −inf if it is no evasion."""
        self.best, self.lead = problem.x.clone(), self.class_lead.amax(1)
        self.clean_lead = self.lead.clamp_max(-1e-6)

    def screen(self, rows: Tensor, most_classes: int) -> None:
        """A few steps towards each of the classes that have most votes."""
        ranked = self.class_lead[rows].topk(min(most_classes, self.wrong.shape[1])).indices
        at, classes = rows.repeat_interleave(ranked.shape[1]), ranked.flatten()
        at, classes = at[self.wrong[at, classes]], classes[self.wrong[at, classes]]
        self.class_lead[rows] = -torch.inf
        room = max(1, _VALUES_AT_ONCE // self.best[0].numel())
        for view in range(len(self.views)):
            for some, aimed in zip(at.split(room), classes.split(room), strict=True):
                x = self.ascend(view, some, aimed, self.problem.x[some], _SCREENING_STEPS, 1.0)
                shares = self._shares(some, x, _SCREENING_VOTES, next(self._seeds))
                lead = self._leads(shares, some).gather(1, aimed[:, None])[:, 0]
                self.class_lead[some, aimed] = self.class_lead[some, aimed].maximum(lead)
                self.lead = keep_highest(self.best, self.lead, some, x, lead.clamp_max(_CLOSE))
        self.problem.target.credit(MOMENTUM_PGD.name, rows)

    def go_on_from(self, start: Tensor) -> None:
        """Takes the points that have gained votes further. Faint noise leaves gradients masked."""
        rows = self.worth_more(1)
        if len(rows) == 0:
            return
        shares = self._shares(rows, start[rows], _SCREENING_VOTES, next(self._seeds))
        lead, classes = self._leads(shares, rows).max(1)
        promising = (lead > -_SURE) & (lead > self.lead[rows] - _CLOSE)
        rows, classes = rows[promising], classes[promising]
        if len(rows) == 0:
            return
        part, start = self.problem.subset(rows), start[rows]
        points = [part.ball.project(part.x.lerp(start, _STRETCH), part.x)]
        for view in range(len(self.views)):
            points.append(self.ascend(view, rows, classes, start, _FIRST_STEPS, 0.15))
        self.offer(MOMENTUM_PGD.name, rows, classes, points)

    def classes(self, rows: Tensor, rank: int) -> Tensor:
        """Each sample's class of that rank. Past its last one, the ranks begin again."""
        leads = self.class_lead[rows]
        place = rank % (leads > -torch.inf).sum(1, keepdim=True)
        return leads.argsort(dim=1, descending=True, stable=True).gather(1, place)[:, 0]

    def ascend(
        self, view: int, rows: Tensor, classes: Tensor, start: Tensor, steps: int, first: float
    ) -> Tensor:
        part = self._part(view, rows)
        return smoothed_pgd(part, _lead_of(part, classes), start, steps, first, width=0.0)

    def run_added(self, search: Search, view: int, rows: Tensor, steps: int) -> None:
        part, classes = self._part(view, rows), self.classes(rows, 0)
        passes = steps if search.needs == "gradients" else _QUERIES_FOR_A_STEP * steps
        trial = Trial(
            best=self.best[rows],
            classes=classes,
            loss=_lead_of(part, classes),
            passes=max(passes, search.least_passes),
        )
        self.offer(search.name, rows, classes, [part.ball.project(search.run(part, trial), part.x)])

    def offer(self, name: str, rows: Tensor, classes: Tensor, points: list[Tensor]) -> None:
        """Keeps the best of the points, each [rows, ...], and of each sample's best so far.

        All meet the same fresh noise, so that luck decides less.
        """
        seed, points = next(self._seeds), [self.best[rows], *points]
        shares = (self._shares(rows, x, _COMPARING_VOTES, seed) for x in points)
        leads = torch.stack([self._leads(one, rows) for one in shares])
        self.lead[rows], winner = leads.amax(2).max(0)
        self.best[rows] = torch.stack(points)[winner, all_rows(rows)]
        reached = leads.amax(0)
        self.class_lead[rows, classes] = reached[all_rows(rows), classes]
        self.class_lead[rows, reached.argmax(1)] = reached.amax(1)
        self.problem.target.credit(name, rows[winner > 0])

    def worth_more(self, share: float) -> Tensor:
        """The samples whose vote is close, and that share of the others: those that moved most."""
        far = rows_where(self.lead < -_CLOSE)
        nearest = far[(self.lead / self.clean_lead)[far].argsort(stable=True)]
        close = rows_where((self.lead >= -_CLOSE) & (self.lead < _SURE))
        return torch.cat([close, nearest[: math.ceil(share * len(far))]])

    def _part(self, view: int, rows: Tensor) -> Problem:
        return replace(self.problem, target=self.views[view]).subset(rows)

    def _shares(self, rows: Tensor, x: Tensor, votes: int, seed: int) -> Output:
        """As the view gives them, but of at least so many votes."""
        target = self.problem.target
        with seeded(seed, x.device):
            calls = [target(x, rows).scores for _ in range(math.ceil(votes / target.votes))]
        return Output(torch.stack(calls).logsumexp(0))

    def _leads(self, shares: Output, rows: Tensor) -> Tensor:
        """[rows, main]: each class's score less the best other one's."""
        scores = self.problem.labels.of_main(shares.scores).nan_to_num(0)
        first, second = scores.topk(2).values.split(1, 1)
        leads = scores - torch.where(scores == first, second, first)
        return leads.masked_fill(~self.wrong[rows], -torch.inf)


def evade_vote(problem: Problem, starts: list[Tensor], effort: float, everyone: bool) -> Tensor:
    """`starts` are what the whole race has found on the classifier without noise.

    Each doubling of `effort` adds a round. With `everyone`, no round leaves a sample out.
    """
    search = _Search(problem)
    if len(rows := search.worth_more(1)):
        search.screen(rows, problem.budget.targets)
    for start in starts:
        search.go_on_from(start)
    for round_ in range(max(1, _ROUNDS + math.ceil(math.log2(effort)))):
        # Whoever asks for more effort doubts the ranking, so further rounds do not narrow.
        share = 1 if everyone else 0.5 / 2 ** min(round_, _ROUNDS - 1)
        steps, first = _FIRST_STEPS * 2**round_, 0.5 / (1 + round_ % _ROUNDS)
        for view in range(len(search.views)):
            if len(rows := search.worth_more(share)) == 0:
                return search.best
            part, likeliest = problem.subset(rows), search.classes(rows, 0)
            onward = search.ascend(view, rows, likeliest, search.best[rows], steps, first)
            other = search.classes(rows, 1 + round_)
            start = part.ball.random_start(part.x, part.random)
            restart = search.ascend(view, rows, other, start, steps // 2, 1.0)
            search.offer(MOMENTUM_PGD.name, rows, other, [onward, restart])
            for added in problem.searches:
                search.run_added(added, view, rows, steps)
    return search.best


def _lead_of(problem: Problem, classes: Tensor) -> Loss:
    """The log of a class's votes over those of its strongest rival."""

    def loss(output: Output, rows: Tensor) -> Tensor:
        scores, at = problem.labels.of_main(output.scores), take(classes, rows)[:, None]
        return scores.gather(1, at)[:, 0] - scores.scatter(1, at, -torch.inf).amax(1)

    return loss
