"""A target that shows an attack a stand-in's outputs, and the ledger the real ones."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ..threat.output import Output, joined
from .target import Loss, Target, gradient_or_zeros


class Guide(Protocol):
    @property
    def jitter(self) -> float:
        """The size, as a share of ε, of the noise on the input of each draw but the first."""

    def __call__(self, x: Tensor) -> tuple[Output, Output, int]:
        """The system's own answer, the one to follow, and the passes that those took."""


@dataclass(frozen=True, kw_only=True)
class GuidedTarget(Target):
    """Its outputs are for steering. Only `evaded` says what the system itself answered."""

    _guide: Guide
    _number: int

    def __call__(self, x: Tensor, rows: Tensor | None = None) -> Output:
        return self._averaged(x, None, rows)[2]

    def gradient(
        self, x: Tensor, loss: Loss, rows: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Output]:
        return self._averaged(x, loss, rows)

    @property
    def evaded(self) -> Tensor:
        # One unlucky draw is no evasion.
        return super().evaded & (not self.randomised)

    def _averaged(
        self, x: Tensor, loss: Loss | None, rows: Tensor | None
    ) -> tuple[Tensor, Tensor, Output]:
        samples, x = self._positions(x, rows), x.detach()
        rows = torch.arange(len(x), device=x.device) if rows is None else rows
        inputs = [x, *(self._jittered(x, rows) for _ in range(self.draws - 1))]
        # A system may draw once for a whole batch, so its draws get a pass each.
        groups = (
            [(at, rows) for at in inputs]
            if self.randomised
            else [(torch.cat(inputs), rows.repeat(self.draws))]
        )
        points, values, gradients, answers, shown, passes = zip(
            *(
                self._pass(part, loss, its_rows)
                for group in groups
                for part, its_rows in zip(*(t.split(self._batch_size) for t in group), strict=True)
            ),
            strict=True,
        )
        if not self.randomised:
            scores, margin = joined(list(answers))
            margin = margin if margin is None else margin[: len(x)]
            self._note_answer(torch.cat(points)[: len(x)], scores[: len(x)], margin, samples)
        self._ledger.count_stand_in(
            self._number, samples, self.draws * passes[0] - (not self.randomised)
        )
        if loss is not None and self.differentiable:
            self._ledger.count_backward(samples.repeat(self.draws))

        def mean(of_draws: Tensor) -> Tensor:
            return of_draws if self.draws == 1 else of_draws.unflatten(0, (self.draws, -1)).mean(0)

        scores, margin = joined(list(shown))
        output = Output(mean(scores), None if margin is None else mean(margin))
        return mean(torch.cat(values)), mean(torch.cat(gradients)), output

    def _jittered(self, x: Tensor, rows: Tensor) -> Tensor:
        if not self._guide.jitter:
            return x
        ball = self._ledger.ball
        ball = ball if self._radii is None else ball.within(self._radii[rows])
        noise = self._guide.jitter * ball.radius(x) * ball.steepest(torch.randn_like(x))
        return ball.clip(x + noise, self._ledger.origin[self._samples[rows]])

    def _pass(
        self, x: Tensor, loss: Loss | None, rows: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Output, Output, int]:
        tracked = loss is not None and self.differentiable
        x = x.detach().requires_grad_(tracked)
        with torch.set_grad_enabled(tracked):
            points, inputs = self._ledger.realised(x, self._samples[rows])
            answer, shown, passes = self._guide(inputs)
            value = x.new_zeros(len(x)) if loss is None else loss(shown, rows)
            gradient = value if loss is None else gradient_or_zeros(value, x)
        gradient = gradient.contiguous().nan_to_num(0, 1e30, -1e30)
        return points, value.detach(), gradient, _detached(answer), _detached(shown), passes

    def _note_answer(
        self, x: Tensor, scores: Tensor, margin: Tensor | None, samples: Tensor
    ) -> None:
        assert self._row is not None
        if self._ledger.margins[self._row] is None or margin is None:
            self._ledger.note(x, Output(scores, margin), samples, {}, self._number)
        else:
            self._ledger.note(x, Output(scores), samples, {self._row: margin}, self._number)


def _detached(output: Output) -> Output:
    return Output(output.scores.detach(), None if output.margin is None else output.margin.detach())
