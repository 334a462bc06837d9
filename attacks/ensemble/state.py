"""What the searches on one view have learnt about each sample, and how a search is run on it.

A class is a position among the main labels: one to put above the true class, or a label to flip.
"""

import math
from collections import defaultdict
from dataclasses import replace

import torch
from torch import Tensor

from bench import Problem, Search, Trial

from ..batches import all_rows, choose, keep_highest
from ..gradient.apgd import apgd
from ..losses import label_error
from .evasion_loss import EvasionLoss

_CLASSES_SURVEYED_PER_TARGET = 10
_DOUBT = 0.1
"""Added to each class's gap when runs are shared out, so that a near miss does not get them all."""
_LONGEST_ROUGH_RUN = 40
"""In calls. Longer runs go to near misses, which need full precision."""
_VALUES_AT_ONCE = 2**19
"""Of the inputs of the runs that go side by side, if a whole block has fewer."""


class SearchState:
    """The view is its problem's target. With `rough`, short runs may steer in bfloat16."""

    def __init__(self, problem: Problem, stand_in: bool = False, rough: bool = False) -> None:
        self.problem, self.loss, self._rough = problem, EvasionLoss(problem, stand_in), rough
        self.has_gradient, self.draws = problem.target.differentiable, problem.target.draws
        self.routed, rows = problem.target.routed, all_rows(problem.x)
        self._clean_value = self.loss.of(rows)(self.loss.clean, rows).clamp_max(-1e-30)
        self.best, self.value = problem.x.clone(), self._clean_value.clone()
        """The point nearest to evading, and its loss, which is 0 at an evasion."""
        self._inside = torch.zeros_like(self.value)
        """Of the way to the nearest known evasion outside the ball, the share that is inside."""
        self._class_value = self.loss.clean_errors.clone(memory_format=torch.contiguous_format)
        """[B, main]: the highest loss of a run towards each class."""
        self._runs = defaultdict[str, Tensor](lambda: torch.zeros_like(self._class_value))
        """[B, main], by search: how many runs each class has had."""
        self._memory = defaultdict[str, dict[str, Tensor]](dict)

    def gap(self) -> Tensor:
        """[B]: the share of the way to an evasion that is left. If linear, 1 − ε / distance."""
        return torch.minimum(self.value / self._clean_value, 1 - self._inside)

    def open(self, rows: Tensor, steps: int) -> None:
        """An untargeted run of APGD from the clean inputs. It shows if there is any gradient."""
        part = self._part(rows, steps)
        self.offer(rows, apgd(part, self.loss.opening(rows), part.x, steps, first_step=1.0).x)
        if part.target.hides_gradients:
            starts = part.x, part.ball.random_start(part.x, part.random)
            gradients = (part.target.gradient(x, self.loss.of(rows))[1] for x in starts)
            self.has_gradient = any(gradient.any() for gradient in gradients)

    def is_flat(self, rows: Tensor) -> bool:
        """Whether most of those samples have the same loss at a random point as when clean."""
        part = self.problem.subset(rows)
        output = part.target(part.ball.random_start(part.x, part.random))
        same = self.loss.of(rows)(output, all_rows(rows)) == self._clean_value[rows]
        return bool(same.float().mean() > 0.5)

    def likely_classes(self, rows: Tensor) -> Tensor:
        """[rows, k]: the classes that score highest, and those of the others that look nearest.

        A low score with a steep gradient is nearer than a high one without (Melamed et al. 2024).
        """
        errors, count = self.loss.clean_errors[rows], classes_worth_trying(self.problem)
        by_score = errors.argsort(dim=1, descending=True, stable=True)
        by_score = by_score[:, : int(errors.isfinite().sum(1).max())]
        likely, others = by_score[:, :count], by_score[:, count:]
        if self.problem.labels.exclusive:
            others = others[:, : _CLASSES_SURVEYED_PER_TARGET * count]
        if others.numel() == 0:
            return likely
        progress = torch.stack([self._linear_progress(rows, classes) for classes in others.T], 1)
        order = progress.argsort(dim=1, descending=True, stable=True)
        return torch.cat([likely, others.gather(1, order)[:, : math.ceil(count / 3)]], 1)

    def run(self, search: Search, rows: Tensor, passes: int) -> None:
        """Shares each sample's passes among runs, which grow in number as fast as in length."""
        passes, runs = max(passes // self.draws, search.least_passes), 1
        if _aims_at_classes(search):
            runs = math.ceil(math.sqrt(passes / search.least_passes))
        # A class gets runs in inverse proportion to its gap, as seats in D'Hondt's method.
        gaps = (self._class_value[rows] / self._clean_value[rows, None]).clamp_min(0) + _DOUBT
        had, classes = self._runs[search.name], []
        for _ in range(runs):
            classes.append((gaps * (1 + had[rows])).argmin(1))
            had[rows, classes[-1]] += 1
        each = max(passes // runs, search.least_passes)
        self.run_towards(search, rows, torch.stack(classes, 1), each)

    def run_towards(self, search: Search, rows: Tensor, classes: Tensor, passes: int) -> None:
        """One run for each of the classes [rows, k], side by side."""
        x, runs = self.problem.x, classes.shape[1]
        size = max(1, max(len(x), _VALUES_AT_ONCE // x[0].numel()) // runs)
        for some, its_classes in zip(rows.split(size), classes.split(size), strict=True):
            at, aimed = some.repeat_interleave(runs), its_classes.flatten()
            possible = self.loss.clean_errors[at, aimed] > -torch.inf
            if possible.any():
                self._run(search, at[possible], aimed[possible], passes)

    def offer(self, rows: Tensor, x: Tensor, classes: Tensor | None = None) -> None:
        """Keeps each of the points `x` that is its sample's best. `classes` are their runs'."""
        output, at = self.problem.target(x, rows), all_rows(x)
        self.value = keep_highest(self.best, self.value, rows, x, self.loss.of(rows)(output, at))
        if classes is not None:
            value = self.loss.of(rows, classes)(output, at).nan_to_num(-torch.inf)
            places = rows * self._class_value.shape[1] + classes
            self._class_value.view(-1).scatter_reduce_(0, places, value, "amax")

    def _run(self, search: Search, rows: Tensor, classes: Tensor, passes: int) -> None:
        part = self._part(rows, passes)
        loss = self.loss.of(rows, classes if _aims_at_classes(search) else None)
        kept = self._memory[search.name]
        memory = {name: values[rows] for name, values in kept.items()}
        trial = Trial(
            best=self.best[rows], classes=classes, loss=loss, passes=passes, memory=memory
        )
        x = search.run(part, trial)
        for name, values in memory.items():
            kept.setdefault(name, values.new_zeros(len(self.best), *values.shape[1:]))[rows] = (
                values
            )
        outside = ~part.ball.contains(x, part.x)
        if outside.any():
            if search.needs == "decisions":
                self._note_distances(rows[outside], x[outside])
            x = choose(outside, part.ball.project(x, part.x), x)
        self.offer(rows, x, classes)

    def _part(self, rows: Tensor, calls: int) -> Problem:
        part = self.problem.subset(rows)
        if self._rough and calls <= _LONGEST_ROUGH_RUN:
            return replace(part, target=part.target.rough)
        return part

    def _note_distances(self, rows: Tensor, x: Tensor) -> None:
        """An evasion outside the ball ranks a sample even where the scores are flat."""
        part = self.problem.subset(rows)
        x = part.ball.clip(x, part.x)
        inside = part.ball.eps / part.ball.length(x - part.x)
        inside = inside.where(part.labels.evades(part.target(x), part.y), 0.0)
        self._inside.scatter_reduce_(0, rows, inside, "amax")

    def _linear_progress(self, rows: Tensor, classes: Tensor) -> Tensor:
        """[rows]: the share of the way to the classes that one step covers on a linear model."""
        part = self._part(rows, calls=1)
        error, gradient, _ = part.target.gradient(part.x, label_error(part, classes))
        end = part.ball.furthest(gradient, part.x)
        progress = (gradient * (end - part.x)).flatten(1).sum(1) / error.abs().clamp_min(1e-30)
        return progress.masked_fill(self.loss.clean_errors[rows, classes].isinf(), -torch.inf)


def _aims_at_classes(search: Search) -> bool:
    return search.targeted and search.needs == "gradients"


def classes_worth_trying(problem: Problem) -> int:
    """Labels that do not compete have no runner-up to go by, so more of them are tried."""
    return problem.budget.targets * (1 if problem.labels.exclusive else 4)
