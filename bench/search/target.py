"""An attack's only way to the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..errors import BenchError
from ..threat.output import Output, as_output, joined
from .ledger import Ledger
from .trees import Trees

Loss = Callable[[Output, Tensor], Tensor]
"""From the output for some samples, and their rows in the problem, to one value for each."""


@dataclass(frozen=True)
class Target:
    """The model under attack. It runs in batches that fit, and every query goes in the ledger.

    `x` holds one input for each sample of the problem or, with `rows`, for those samples.
    """

    _scorer: nn.Module
    _ledger: Ledger
    _row: int | None
    """The ledger's row whose margin the attack is shown. None for a blind attack."""
    _samples: Tensor
    _batch_size: int
    differentiable: bool
    """False if the model gives no gradients; `gradient` then returns zeros."""
    randomised: bool = False
    """Whether each call is one draw of the system's noise."""
    hides_gradients: bool = False
    """Whether the probe found its own gradient missing or misleading."""
    draws: int = 1
    """How many passes it averages in each call."""
    trees: Trees | None = None
    """The model's decision trees, if it is made of those."""
    _stand_ins: tuple["Target", ...] = ()
    _rough: Callable[[], "Target | None"] | None = None
    _radii: Tensor | None = None
    """[B]: within which an evasion counts for `evaded`, if not the whole ball."""

    def __call__(self, x: Tensor, rows: Tensor | None = None) -> Output:
        """Scores and margin, which autograd can differentiate if `x` requires it."""
        samples = self._positions(x, rows)
        tracked = x.requires_grad and torch.is_grad_enabled() and self.differentiable
        if tracked:
            x = x.view_as(x)
            x.register_hook(lambda _: self._ledger.count_backward(samples))
        with torch.set_grad_enabled(tracked):
            x, inputs = self._ledger.realised(x if tracked else x.detach(), samples)
            parts = self._batches(inputs)
            if tracked and len(parts) > 1:
                output = _joined([self._recomputed(part) for part in parts])
            else:
                output = _joined([as_output(self._scorer(part.clone())) for part in parts])
            shown = self._shown(output, samples)
            self._note(x, output, shown, samples)
            return shown

    def gradient(
        self, x: Tensor, loss: Loss, rows: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Output]:
        """The loss [B], its gradient like `x`, and the output, all from one pass."""
        samples = self._positions(x, rows)
        rows = torch.arange(len(x), device=x.device) if rows is None else rows
        points, values, gradients, outputs, shown = [], [], [], [], []
        for part, its_rows, its_samples in zip(
            *map(self._batches, (x, rows, samples)), strict=True
        ):
            part = part.detach().requires_grad_(self.differentiable)
            with torch.enable_grad():
                noted, inputs = self._ledger.realised(part, its_samples)
                points.append(noted)
                outputs.append(as_output(self._scorer(inputs.clone())))
                shown.append(self._shown(outputs[-1], its_samples))
                values.append(loss(shown[-1], its_rows))
                gradients.append(gradient_or_zeros(values[-1], part))
        with torch.no_grad():
            seen = joined(shown)
            self._note(_cat(points), _joined(outputs), seen, samples)
            if self.differentiable:
                self._ledger.count_backward(samples)
            gradient = _cat(gradients).contiguous().nan_to_num(0, 1e30, -1e30)
            return _cat(values), gradient, seen

    @property
    def stand_ins(self) -> list["Target"]:
        """The same system with other gradients, for thorough attacks. Most systems have none."""
        return [replace(one, _samples=self._samples, _radii=self._radii) for one in self._stand_ins]

    @property
    def rough(self) -> "Target":
        """The same system in bfloat16 where that is faster and steers as well, or else itself."""
        rough = self._rough() if self._rough else None
        return self if rough is None else replace(rough, _samples=self._samples, _radii=self._radii)

    @property
    def evaded(self) -> Tensor:
        """[B]: the samples for which a query was already wrong and accepted. For aware attacks."""
        if self._radii is None:
            return self._ledger.settled(self._own_row).index_select(0, self._samples)
        return self.nearest <= self._ledger.ball.within(self._radii).reach

    @property
    def nearest(self) -> Tensor:
        """[B]: how far the nearest such query was; inf where there is none."""
        return self._ledger.nearest(self._own_row)[self._samples]

    def evading(self, otherwise: Tensor) -> Tensor:
        """The kept query for each evaded sample, and the row of `otherwise` for the rest."""
        evaded, best = self.evaded, otherwise.clone()
        best[evaded] = self._ledger.queries(self._own_row)[self._samples[evaded]]
        return best

    def credit(self, search: str, rows: Tensor | None = None) -> None:
        """Names the search that found the evasions since the last call, or those of `rows`."""
        self._ledger.credit(search, self._own_row, None if rows is None else self._samples[rows])

    def subset(self, rows: Tensor) -> "Target":
        radii = None if self._radii is None else self._radii[rows]
        return replace(self, _samples=self._samples[rows], _radii=radii)

    @property
    def _own_row(self) -> int:
        if self._row is None:
            raise BenchError("A blind attack cannot ask what evaded. Register it with aware=True.")
        return self._row

    def _batches(self, whole: Tensor) -> Sequence[Tensor]:
        return [whole] if whole.shape[0] <= self._batch_size else whole.split(self._batch_size)

    def _positions(self, x: Tensor, rows: Tensor | None) -> Tensor:
        samples = self._samples if rows is None else _at(self._samples, rows)
        if len(x) != len(samples):
            raise BenchError(
                f"The target got {len(x)} inputs for {len(samples)} samples. "
                "Pass `rows` to say which samples they belong to."
            )
        return samples

    def _note(self, x: Tensor, output: Output, shown: Output, samples: Tensor) -> None:
        known = {} if self._row is None or shown.margin is None else {self._row: shown.margin}
        self._ledger.note(x.detach(), output, samples, known)

    def _recomputed(self, x: Tensor) -> Output:
        """A pass that holds no activations, so that many batches fit in one graph."""
        return as_output(
            checkpoint(lambda part: self._scorer(part.clone()), x, use_reentrant=False)
        )

    def _shown(self, output: Output, samples: Tensor) -> Output:
        if self._row is None:
            return Output(output.scores)
        module = self._ledger.margins[self._row]
        return output if module is None else Output(output.scores, module(output.scores))


def gradient_or_zeros(value: Tensor, x: Tensor, keep: bool = False) -> Tensor:
    if not (value.requires_grad and x.requires_grad):
        return torch.zeros_like(x)
    return torch.autograd.grad(value.sum(), x, retain_graph=keep, materialize_grads=True)[0]


def _at(values: Tensor, rows: Tensor) -> Tensor:
    """`values[rows]`, faster for the usual kind of `rows`."""
    usual = isinstance(rows, Tensor) and (rows.dtype, rows.device) == (torch.long, values.device)
    return values.take(rows) if usual else values[rows]


def _cat(parts: list[Tensor]) -> Tensor:
    return parts[0].detach() if len(parts) == 1 else torch.cat(parts)


def _joined(outputs: list[Output]) -> Output:
    return outputs[0] if len(outputs) == 1 else joined(outputs)
