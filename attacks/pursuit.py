"""The moves that `adaptive` and `worst-case` are made of, and what they learn about each sample.

A goal is a main label to get wrong: a class to put above the true one, or a label to flip.
Every move takes the rows to work on, and leaves out those that are already evaded.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bench import Problem

from .aims import Aim, Aims
from .ascent import ascend, glide
from .batches import all_rows, by_norm, keep_highest, raise_to
from .blur import through_blur
from .borrowing import borrowed
from .fab import walk
from .losses import label_error
from .queries import query_search
from .shrinking import from_afar
from .sigma_zero import sigma_zero

NO_GOAL = -1
_WALKERS = {"l2": walk, "linf": walk, "l1": from_afar, "l0": sigma_zero}
_CLASSES_SURVEYED_PER_TARGET = 10
_POINTS_ON_A_LINE = 8
_WORTH_REFINING = 1.15
_LEAST_OF_THE_USUAL_GAIN, _LEAST_LEAD = 0.2, 2


class Pursuit:
    def __init__(self, problem: Problem, headline_only: bool = False, guided: bool = False) -> None:
        self.problem = self._exact = problem
        self._aims = Aims(problem, guided)
        self.clean = self._aims.clean
        self.rejects, self.clean_errors = self._aims.rejects, self._aims.clean_errors
        self.aims, self.nearness = self._aims.suited, self._aims.nearness
        self.clean_value = self.nearness(all_rows(problem.x))(self.clean, all_rows(problem.x))
        self.best, self.value = problem.x.clone(), self.clean_value.clone()
        """The input nearest to evading, and how near it is (0 is there)."""
        self.goal_value = torch.full_like(self.clean_errors, -torch.inf)
        """[B, main]: the nearest that a gradient run at each goal has come."""
        self.goal_reach = self.goal_value.clone()
        """[B, main]: minus the distance of the nearest wrong input on a walk to each goal."""
        self._nearest = problem.x.clone()
        # Rejected when clean, a sample is safe in an attack's cell but lost to the headline.
        self.counts = self._aims.correct | (not headline_only)
        self.walker = by_norm(problem.ball, _WALKERS, None)

    def through_stand_ins(self) -> list["Pursuit"]:
        """One for each stand-in. They all learn at once when any of them evades a sample."""
        targets = self.problem.target.stand_ins
        guided = [Pursuit(replace(self.problem, target=one), guided=True) for one in targets]
        for pursuit in guided:
            pursuit.counts = self.counts
        return guided

    def roughen(self) -> None:
        """From here on, moves run in low precision if the target has that."""
        if (rough := self._exact.target.rough) is not self._exact.target:
            self.problem = replace(self._exact, target=rough)

    def sharpen(self) -> None:
        """Back to full precision, in which the best inputs are measured anew."""
        if self.problem is not self._exact:
            self.problem, self.value = self._exact, self.clean_value.clone()
            self.adopt(self.best.clone())

    @property
    def candidates(self) -> int:
        """How many goals are worth a look. Labels that don't compete have no runner-up to go by."""
        return self.problem.budget.targets * (1 if self.problem.labels.exclusive else 4)

    def standing(self, rows: Tensor | None = None) -> Tensor:
        """The rows, of these or of all, that count and are not yet evaded."""
        rows = all_rows(self.value) if rows is None else rows
        return rows[(self.counts & ~self.problem.target.evaded)[rows]]

    def goals(self, count: int, by: Tensor | None = None) -> Tensor:
        """[B, count]: the goals that have come nearest, then untried ones by their clean scores."""
        by_score = self.clean_errors.argsort(dim=1, descending=True, stable=True)
        order = (
            (self.goal_value if by is None else by)
            .gather(1, by_score)
            .argsort(dim=1, descending=True, stable=True)
        )
        possible = int(self.clean_errors.isfinite().sum(1).amax())
        return by_score.gather(1, order)[:, : min(count, possible)]

    def shortlist(self, rows: Tensor, count: int) -> Tensor:
        """[B, k]: the `count` goals that score highest, and the others that look nearest.

        A low score with a steep gradient is nearer than a high one without (Melamed et al. 2024).
        """
        by_score = self.goals(self.clean_errors.shape[1], by=self.clean_errors)
        likely, others = by_score[:, :count], by_score[:, count:]
        if self.problem.labels.exclusive:
            others = others[:, : _CLASSES_SURVEYED_PER_TARGET * self.problem.budget.targets]
        promise = torch.full_like(self.clean_errors, -torch.inf)
        for goals in others.T:
            at, goal = self._pairs(rows, goals[:, None])
            if len(at):
                promise[at, goal] = self._promise(at, goal)
        order = promise.gather(1, others).argsort(dim=1, descending=True, stable=True)
        return torch.cat([likely, others.gather(1, order)[:, : math.ceil(count / 3)]], 1)

    def open(self, rows: Tensor, steps: int) -> None:
        """An untargeted run. It also shows how the margin's scale compares with the scores'."""
        if len(rows := self.standing(rows)) == 0:
            return
        part = self.problem.subset(rows)
        ascent = ascend(part, self._aims.opening(rows), part.x, steps, 1.0, until_evaded=True)
        if self.rejects:
            self._offer(rows, ascent.best)
        else:
            self._offer(rows, ascent.best, ascent.value)

    def climb(self, rows: Tensor, goals: Tensor, aim: Aim, steps: int, restart: bool) -> None:
        """A gradient run at each of the `goals` [B, k], from the clean input or a random one."""
        rows, goal = self._pairs(rows, goals)
        if len(rows) == 0:
            return
        part = self.problem.subset(rows)
        x = part.ball.random_start(part.x, part.random) if restart else part.x
        if aim == "ratio" or (self.rejects and aim != "direct"):
            first = self._aims.loss(aim, rows, goal)
            x = ascend(part, first, x, (steps + 1) // 2, 1.0, until_evaded=True).best
            value = self._refine(rows, x, steps // 2, goal)
        else:
            exact = self.nearness(rows, goal)
            ascent = ascend(part, exact, x, steps, 2.0 if restart else 1.0, until_evaded=True)
            value = ascent.value
            self._offer(rows, ascent.best, value)
        raise_to(self.goal_value, rows, goal, value)

    def glide(self, rows: Tensor, goals: Tensor, steps: int) -> None:
        """A run with momentum at each of the `goals` [B, k], from a random input."""
        rows, goal = self._pairs(rows, goals)
        if len(rows):
            part = self.problem.subset(rows)
            start = part.ball.random_start(part.x, part.random)
            self._offer(rows, glide(part, self.nearness(rows, goal), start, steps, 0.5))

    def blur(self, rows: Tensor, goals: Tensor, steps: int, width: float) -> None:
        """A run on the blurred model at each of the `goals` [B, k], from the best input."""
        rows, goal = self._pairs(rows, goals)
        if len(rows):
            part, loss = self.problem.subset(rows), self.nearness(rows, goal)
            x = through_blur(part, loss, self.best[rows], steps, width)
            raise_to(self.goal_value, rows, goal, self._refine(rows, x, steps // 8, goal, 0.05))

    def polish(self, rows: Tensor, steps: int) -> None:
        """Small gradient steps from the best input so far, whichever move found it."""
        self._refine(rows, self.best[rows], steps)

    def approach(self, rows: Tensor, goals: Tensor, steps: int) -> None:
        """FAB or σ-zero, which come from outside the ball and so get round flat ground in it."""
        rows, goal = self._pairs(rows, goals)
        self._walk(rows, goal, self.problem.x[rows], steps)

    def close_in(self, rows: Tensor, steps: int) -> None:
        """Continues the walk that has come nearest."""
        rows, goal = self._pairs(rows, self.goals(1, by=self.goal_reach))
        self._walk(rows, goal, self._nearest[rows], steps)

    def doubted(self, queries: int) -> Tensor:
        """The standing rows whose gradient has gained far less than others', or little more than
        a few random queries. It may be masked there, and then their gap says nothing."""
        if len(rows := self.standing()) == 0:
            return rows
        gain = (self.value - self.clean_value)[rows]
        by_chance = self._search(rows, queries, fresh=True, tries=1)
        lacking = gain <= _LEAST_OF_THE_USUAL_GAIN * gain.median()
        return rows[lacking | (gain <= _LEAST_LEAD * (by_chance - self.clean_value[rows]))]

    def query(self, rows: Tensor, queries: int, fresh: bool, tries: int = 1) -> None:
        """Square's search on nearness, from its own start or, in small windows, the best input."""
        if len(rows := self.standing(rows)):
            self._search(rows, queries, fresh, tries)

    def _search(self, rows: Tensor, queries: int, fresh: bool, tries: int) -> Tensor:
        part, start = self.problem.subset(rows), None if fresh else self.best[rows]
        x, value = query_search(part, self.nearness(rows), start, queries, tries, self.rejects)
        self._offer(rows, x, value)
        return value

    def retreat(self, rows: Tensor) -> None:
        """Tries the line from the best input back to the clean one, which no detector suspects."""
        far = self.best.clone()
        for point in range(1, _POINTS_ON_A_LINE):
            if len(rows := self.standing(rows)):
                self._offer(rows, self.problem.x[rows].lerp(far[rows], point / _POINTS_ON_A_LINE))

    def borrow(self) -> None:
        """Where ε allows any input, tries another sample."""
        rows, x = borrowed(self._exact, self.clean, self.standing())
        if len(rows):
            self._offer(rows, x)

    def adopt(self, x: Tensor) -> Tensor:
        """Takes the inputs `x` [B, ...] that are nearer than the best. [B]: where they are."""
        before = self.value
        if len(rows := self.standing()):
            self._offer(rows, x[rows])
        return self.value > before

    def can_climb(self) -> bool:
        """Whether there is a gradient to follow, at any clean input or at a random one."""
        target, rows = self.problem.target, self.standing()
        if not (target.differentiable and target.hides_gradients and len(rows)):
            return target.differentiable
        part = self.problem.subset(rows)
        starts = part.x, part.ball.random_start(part.x, part.random)
        return any(part.target.gradient(x, self.nearness(rows))[1].any() for x in starts)

    def flat(self, rows: Tensor) -> Tensor:
        """[rows]: whether nearness is the same at a random input as at the clean one."""
        if len(rows) == 0:
            return rows.bool()
        part = self.problem.subset(rows)
        output = part.target(part.ball.random_start(part.x, part.random))
        return self.nearness(rows)(output, all_rows(rows)) == self.clean_value[rows]

    def has_gradient(self, rows: Tensor) -> Tensor:
        """[rows]: whether nearness has any gradient at the best input."""
        target = self.problem.target.subset(rows)
        return target.gradient(self.best[rows], self.nearness(rows))[1].flatten(1).any(1)

    def proposal(self) -> Tensor:
        return self.problem.target.evading(self.best)

    def _pairs(self, rows: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
        """Each standing row with each of its goals. They run as one batch, which stays full."""
        rows = self.standing(rows)
        rows, goal = rows.repeat(goals.shape[1]), goals[rows].T.flatten()
        possible = (goal != NO_GOAL) & self.clean_errors[rows, goal].isfinite()
        return rows[possible], goal[possible]

    def _promise(self, rows: Tensor, goal: Tensor) -> Tensor:
        """[rows]: the share of the way to `goal` that one step would cover on a linear model."""
        part = self.problem.subset(rows)
        error, gradient, _ = part.target.gradient(part.x, label_error(part, goal))
        end = part.ball.furthest(gradient, part.x)
        return (gradient * (end - part.x)).flatten(1).sum(1) / error.abs().clamp_min(1e-30)

    def _walk(self, rows: Tensor, goal: Tensor, start: Tensor, steps: int) -> None:
        if len(rows) == 0 or self.walker is None:
            return
        part = self.problem.subset(rows)
        nearest, distance = self.walker(part, label_error(part, goal), start, steps, True)
        keep_highest(self._nearest, self.goal_reach.amax(1), rows, nearest, -distance)
        raise_to(self.goal_reach, rows, goal, -distance)
        close = distance <= _WORTH_REFINING * part.ball.eps
        self._refine(rows[close], part.ball.project(nearest, part.x)[close], steps // 3)

    def _refine(
        self, rows: Tensor, x: Tensor, steps: int, goal: Tensor | None = None, size: float = 0.25
    ) -> Tensor:
        """[rows]: how near a run of small steps from `x` comes."""
        value = x.new_zeros(len(rows))
        left = ~self.problem.target.evaded[rows]
        if left.any():
            rows, part = rows[left], self.problem.subset(rows[left])
            loss = self.nearness(rows, None if goal is None else goal[left])
            ascent = ascend(part, loss, x[left], steps, first_step=size, until_evaded=True)
            self._offer(rows, ascent.best, ascent.value)
            value[left] = ascent.value
        return value

    def _offer(self, rows: Tensor, x: Tensor, value: Tensor | None = None) -> None:
        if value is None:
            value = self.nearness(rows)(self.problem.target(x, rows), all_rows(x))
        self.value = keep_highest(self.best, self.value, rows, x, value)
