"""Whether a file gives the judge's outcomes: correct, rejected or evaded."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...errors import NotApplicable
from ...search.judge.verdict import OUTCOMES, Verdict, decide
from ...threat.criterion import Criterion
from ...threat.output import Output, all_values
from ..system import System
from .tracing import failing_as

Batch = tuple[Tensor, Tensor]
"""Inputs [B, ...] on the system's device, and their labels [B, labels]."""

_CLEAN_SAMPLES_FOR_A_TIE = 1000
"""Attacks stop on a boundary, but clean samples lie there only by chance. If more of them do, the
system's answers rest on exact ties, and the file does not keep those."""


@dataclass(frozen=True)
class Agreement:
    inputs: int
    ties: int
    """How many of them have another outcome in the file, by rounding alone."""


def on_clean_samples(
    file: Callable[[Tensor], Output], system: System, batches: Iterable[Batch], labels: Criterion
) -> Agreement:
    """Raises `NotApplicable` if they disagree. A clean input is right or wrong for any target."""
    found = _compare(file, system, batches, Criterion.of(labels), "clean samples")
    if found.ties > max(1, found.inputs // _CLEAN_SAMPLES_FOR_A_TIE):
        raise NotApplicable(
            f"{found.ties} of {found.inputs} clean samples lie on its decision boundary, and the "
            "file gives them another outcome"
        )
    return found


def on_evasions(
    file: Callable[[Tensor], Output], system: System, batches: Iterable[Batch], labels: Criterion
) -> Agreement:
    return _compare(file, system, batches, labels, "evasions")


@torch.no_grad()
def _compare(
    file: Callable[[Tensor], Output],
    system: System,
    batches: Iterable[Batch],
    criterion: Criterion,
    kind: str,
) -> Agreement:
    count, ties = 0, 0
    differences: list[list[int]] = []
    for x, y in batches:
        answer = system.answer(x, system.batch_size).map(Tensor.cpu)
        judged = decide(answer, y.cpu(), criterion)
        with failing_as(f"the file fails on the {kind}"):
            output = file(x.cpu())
            if not all_values(output).isfinite().all():
                raise NotApplicable(f"the file gives NaN or infinity on the {kind}")
            shipped = decide(output, y.cpu(), criterion)
        differs = judged.outcome != shipped.outcome
        by_rounding = _differ_by_rounding(judged, shipped, criterion)
        count, ties = count + len(x), ties + int((differs & by_rounding).sum())
        outcomes = torch.stack([judged.outcome, shipped.outcome], 1)
        differences += outcomes[differs & ~by_rounding].tolist()
    if differences:
        own, other = (OUTCOMES[code] for code in differences[0])
        raise NotApplicable(
            f"the file gives {len(differences)} of {count} {kind} another outcome than the judge, "
            f"by more than rounding (such as {other} for {own})"
        )
    return Agreement(count, ties)


def _differ_by_rounding(judged: Verdict, shipped: Verdict, criterion: Criterion) -> Tensor:
    """[B]: where each value that changes sides is within the judge's clearance of 0 in both.

    The clearance is what another batch size may do to the system itself, so the judge does not
    rely on the side of such a value either.
    """
    clearance = criterion.clearance(judged.output.scores)

    def stays_near(own: Tensor, other: Tensor) -> Tensor:
        return torch.maximum(own.abs(), other.abs()) <= clearance

    same_side = (judged.wrongness >= 0) == (shipped.wrongness >= 0)
    alike = same_side | stays_near(judged.wrongness, shipped.wrongness)
    own, other = judged.output.margin, shipped.output.margin
    if own is None or other is None:
        return alike
    return alike & (((own > 0) == (other > 0)) | stays_near(own, other))
