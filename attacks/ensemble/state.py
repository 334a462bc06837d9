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
from .class_choice import likely_classes
from .evasion_loss import EvasionLoss
from .searches import APGD, BASIN_HOPPING

_DOUBT = 0.1
"""Added to each class's gap when runs are shared out, so that a near miss does not get them all."""
_SMOOTH = 0.01
"""A spread up to which restarts agree."""
_MOST_ROUGH_PASSES = 120
"""For a sample in one turn. More go to near misses, which need full precision."""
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
        self._spread = torch.full_like(self.value, torch.nan)
        self._memory = defaultdict[str, dict[str, Tensor]](dict)

    def gap(self) -> Tensor:
        """[B]: the share of the way to an evasion that is left. If linear, 1 − ε / distance."""
        return torch.minimum(self.value / self._clean_value, 1 - self._inside)

    def spread(self) -> Tensor:
        """[B]: by how much of a gap its runs disagree. At least the median, since few have run."""
        return self._spread.fmax(self._spread.nanmedian()).nan_to_num(1)

    def is_rugged(self) -> bool:
        """Whether the runs of most samples end apart. So it counts until restarts have shown."""
        return not self._spread.nanmedian() <= _SMOOTH

    def open(self, rows: Tensor, steps: int) -> None:
        """An untargeted run of APGD from the clean inputs. It shows if there is any gradient."""
        part = self._part(rows, is_short=True)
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
        """[rows, k]: the classes that are worth a run."""
        return likely_classes(self._part(rows, is_short=True), self.loss.clean_errors[rows])

    def run(self, search: Search, rows: Tensor, passes: int, at_once: int = 1) -> None:
        """Shares each sample's passes among runs, which grow in number as fast as in length.

        They are shorter if that puts `at_once` inputs for each sample in a call.
        """
        passes, runs = max(passes // self.draws, search.least_passes), 1
        if _aims_at_classes(search):
            shortest = passes / search.least_passes
            runs, at_once = max(math.ceil(math.sqrt(shortest)), min(at_once, int(shortest))), 1
        # A class gets runs in inverse proportion to its gap, as seats in D'Hondt's method.
        gaps = self._class_gaps(rows) + _DOUBT
        had, classes = self._runs[search.name], []
        for _ in range(runs):
            classes.append((gaps * (1 + had[rows])).argmin(1))
            had[rows, classes[-1]] += 1
        each, before = max(passes // runs, search.least_passes), self.gap()
        self.run_towards(search, rows, torch.stack(classes, 1), each, at_once)
        if self._spread.isfinite().any():  # what one search adds to another's is a spread too
            self._spread[rows] = self._spread[rows].fmax((before - self.gap())[rows])

    def share_runs(self, search: Search, rows: Tensor, count: int) -> None:
        """So many of the shortest runs in all, for those samples' classes by their nearness."""
        had = self._runs[search.name]
        weights = (self._class_gaps(rows) + _DOUBT).square().flatten()
        counts = had[rows].flatten()
        pairs = (weights * (1 + counts)).argsort(stable=True)[:count]
        turns = torch.arange(1, count + 1, device=rows.device)
        seats = (weights[pairs, None] * (counts[pairs, None] + turns)).flatten()
        pairs = pairs[seats.argsort(stable=True)[:count] // count]
        at, classes = rows[pairs // had.shape[1]], pairs % had.shape[1]
        had.index_put_((at, classes), had.new_ones(()), accumulate=True)
        self.run_towards(search, at, classes[:, None], search.least_passes)

    def run_towards(
        self, search: Search, rows: Tensor, classes: Tensor, passes: int, at_once: int = 1
    ) -> None:
        """One run for each of the classes [rows, k], side by side."""
        x, runs = self.problem.x, classes.shape[1]
        at, aimed = rows.repeat_interleave(runs), classes.flatten()
        possible = self.loss.clean_errors[at, aimed] > -torch.inf
        at, aimed = at[possible], aimed[possible]
        if len(at) == 0:
            return
        room = max(len(x), _VALUES_AT_ONCE // x[0].numel())
        parts, at_once = math.ceil(len(at) / room), min(at_once, math.ceil(room / len(at)))
        for some, its_classes in zip(at.chunk(parts), aimed.chunk(parts), strict=True):
            trial = Trial(
                best=self.best[some],
                classes=its_classes,
                loss=self.loss.of(some, its_classes if _aims_at_classes(search) else None),
                passes=passes,
                at_once=at_once,
                memory={name: kept[some] for name, kept in self._memory[search.name].items()},
            )
            is_short = runs * passes <= _MOST_ROUGH_PASSES and search is not BASIN_HOPPING
            self._run(search, self._part(some, is_short), some, trial)

    def offer(self, rows: Tensor, x: Tensor, classes: Tensor | None = None) -> Tensor:
        """Keeps each of the points `x` that is its sample's best, and returns their losses.

        `classes` are those of their runs.
        """
        output, at = self.problem.target(x, rows), all_rows(x)
        values = self.loss.of(rows)(output, at)
        self.value = keep_highest(self.best, self.value, rows, x, values)
        if classes is not None:
            value = self.loss.of(rows, classes)(output, at).nan_to_num(-torch.inf)
            places = rows * self._class_value.shape[1] + classes
            self._class_value.view(-1).scatter_reduce_(0, places, value, "amax")
        return values

    def _class_gaps(self, rows: Tensor) -> Tensor:
        return (self._class_value[rows] / self._clean_value[rows, None]).clamp_min(0)

    def _run(self, search: Search, part: Problem, rows: Tensor, trial: Trial) -> None:
        x, kept = search.run(part, trial), self._memory[search.name]
        for name, values in trial.memory.items():
            if name not in kept:
                kept[name] = values.new_zeros(len(self.best), *values.shape[1:])
            kept[name][rows] = values
        outside = ~part.ball.contains(x, part.x)
        if outside.any():
            if search.needs == "decisions":
                self._note_distances(rows[outside], x[outside])
            x = choose(outside, part.ball.project(x, part.x), x)
        before, is_nearest = self.value[rows], self._class_value[rows].argmax(1) == trial.classes
        values = self.offer(rows, x, trial.classes)
        if search is APGD:  # whose runs start anywhere, and settle if the loss is smooth
            off = ((values - before) / self._clean_value[rows]).abs()[is_nearest]
            seen = self._spread.nan_to_num(-1).scatter_reduce_(0, rows[is_nearest], off, "amax")
            self._spread = seen.where(seen >= 0, torch.nan)

    def _part(self, rows: Tensor, is_short: bool) -> Problem:
        part = self.problem.subset(rows)
        if self._rough and is_short:
            return replace(part, target=part.target.rough)
        return part

    def _note_distances(self, rows: Tensor, x: Tensor) -> None:
        """An evasion outside the ball ranks a sample even where the scores are flat."""
        part = self.problem.subset(rows)
        x = part.ball.clip(x, part.x)
        inside = part.ball.eps / part.ball.length(x - part.x)
        inside = inside.where(part.labels.evades(part.target(x), part.y), 0.0)
        self._inside.scatter_reduce_(0, rows, inside, "amax")


def _aims_at_classes(search: Search) -> bool:
    return search.targeted and search.needs == "gradients"
