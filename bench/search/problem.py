"""What the host hands to an attack. These dataclasses may gain fields."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor

from ..entry import Entry
from ..errors import BenchError
from ..knowledge.knowledge import Knowledge
from ..threat.ball import Ball
from ..threat.criterion import Criterion
from ..threat.randomness import Randomness
from .target import Target
from .trial import Trial


@dataclass(frozen=True, kw_only=True)
class Budget:
    steps: int
    """Gradient steps in one run."""
    restarts: int
    """Runs of an untargeted attack."""
    targets: int
    """Wrong classes that a targeted attack aims at."""
    queries: int
    branches: int = 0
    """Parts of a sample's ball that a certifier may bound."""


BUDGETS = {
    "quick": Budget(steps=20, restarts=1, targets=3, queries=200, branches=500),
    "standard": Budget(steps=100, restarts=1, targets=9, queries=5000, branches=4000),
    "paper": Budget(steps=100, restarts=5, targets=9, queries=5000, branches=4000),
}


@dataclass(frozen=True, kw_only=True)
class Search(Entry):
    run: "Callable[[Problem, Trial], Tensor]"
    """Returns a candidate for each row of the problem. One outside the ball is projected."""
    needs: Literal["gradients", "scores", "decisions"] = "gradients"
    norms: tuple[str, ...] = ()
    """Empty for a search that works in any norm."""
    least_passes: int = 15
    """The shortest run that is worth making. `trial.passes` is never less."""
    targeted: bool = True
    """Whether its passes go to several runs, each towards one class. Only with gradients."""

    def __post_init__(self) -> None:
        if self.needs not in ("gradients", "scores", "decisions"):
            raise BenchError(
                f"The search {self.name} needs {self.needs!r}. "
                'Write "gradients", "scores" or "decisions".'
            )


@dataclass(frozen=True, kw_only=True)
class Problem:
    x: Tensor
    """The clean inputs [B, ...], as the points of `ball`."""
    y: Tensor
    """[B, labels] of 1, 0 and −1 for unknown."""
    labels: Criterion
    ball: Ball
    target: Target
    budget: Budget
    random: Randomness
    params: Any
    knowledge: Knowledge | None = None
    """The defence's knowledge, or else the task's. None for a blind or a transfer attack."""
    rejects_by_knowledge: bool = False
    label_vectors: Tensor | None = None
    """The distinct rows of `y` in the validation data, [K, labels]. None as for `knowledge`."""
    radii: tuple[float, ...] = ()
    """For a minimal attack: those at which the run reports a worst case."""
    correct: Tensor | None = None
    """[B]: where the judge finds the clean input right and accepted. None as for `knowledge`, and
    for a randomised system."""
    searches: tuple[Search, ...] = ()
    """For an attack that `races`: each `Search` that `--search` names, its parameters bound."""
    surrogates: "tuple[Problem, ...]" = ()
    """Under `--queries`: the same samples on each surrogate, whose passes cost nothing. For a
    thorough attack on a `Vote`: those on its classifier without noise."""

    def within(self, radii: Tensor) -> "Problem":
        """The problem with a smaller radius for each sample [B], which `target.evaded` goes by."""
        return replace(
            self,
            ball=self.ball.within(radii),
            target=replace(self.target, _radii=radii),
            surrogates=tuple(one.within(radii) for one in self.surrogates),
        )

    def accepting(self, thresholds: Tensor) -> "Problem":
        """The problem if margins up to these [B] were accepted. For the goal "least-margin"."""
        return replace(self, target=self.target._accepting(thresholds))

    def subset(self, rows: Tensor) -> "Problem":
        """The problem for the samples at the indices `rows`."""
        return replace(
            self,
            x=self.x[rows],
            y=self.y[rows],
            ball=self.ball.subset(rows),
            target=self.target.subset(rows),
            random=self.random.subset(rows),
            correct=None if self.correct is None else self.correct[rows],
            surrogates=tuple(one.subset(rows) for one in self.surrogates),
        )
