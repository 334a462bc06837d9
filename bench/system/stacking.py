"""`A+B`: B is fitted to the model as A leaves it, and an input that either rejects is rejected."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from ..data.split import Split
from ..errors import BenchError, NotApplicable
from ..model.classifier import Classifier
from ..plugin.rejector import Rejector, shares_scores
from ..plugin.setups import DefenseSetup
from ..plugin.vote import Vote
from ..search.judge.verdict import run_exactly
from ..threat.output import Output, as_output, highest_margin, joined

Fit = Callable[[DefenseSetup], nn.Module]
_BLENDS = (0.013, 0.47)


class Stack(nn.Module):
    """The scores of the last part, and the highest margin. Each part sees the input as given."""

    def __init__(self, parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Output:
        outputs = [as_output(part(x.clone())) for part in self.parts]
        margins = [output.margin for output in outputs if output.margin is not None]
        return Output(outputs[-1].scores, highest_margin(margins) if margins else None)


class HighestMargin(nn.Module):
    """Of several rejectors of the same scores."""

    def __init__(self, margins: Sequence[nn.Module]) -> None:
        super().__init__()
        self.margins = nn.ModuleList(margins)

    def forward(self, scores: Tensor) -> Tensor:
        return highest_margin([margin(scores) for margin in self.margins])

    def least_margin(self, low: Tensor, high: Tensor) -> Tensor:
        """A part's bound counts only if it was written for the `forward` that runs."""
        both = {"forward", "least_margin"}
        bounded: list[Any] = [
            margin
            for margin in self.margins
            if both <= vars(type(margin)).keys() and not both & vars(margin).keys()
            if type(margin).__call__ is nn.Module.__call__
        ]
        if len(bounded) < len(self.margins):
            raise NotApplicable("a margin of the stack has no least_margin of its own")
        bounds = torch.stack([margin.least_margin(low.clone(), high.clone()) for margin in bounded])
        # A part whose bound is not above 0 may be at exactly 0, and so be passed over.
        return torch.where(bounds.amax(0) > 0, bounds.amax(0), bounds.amin(0))


class _Scores(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        return as_output(self.module(x)).scores


class _Defended(Classifier):
    """The scores of a defended model, whose layers keep the names that the user knows."""

    def __init__(self, module: nn.Module, classifier: Classifier) -> None:
        super().__init__(_Scores(module))
        self.undefended = classifier

    def layer_names(self) -> tuple[str, ...]:
        return self.undefended.layer_names()

    def _layers(self, name: str | None) -> list[nn.Module]:
        return self.undefended._layers(name)


def fit_stack(fits: Sequence[Fit], setup: DefenseSetup) -> tuple[nn.Module, list[nn.Module]]:
    """The whole, and each part. Those that reject share `setup.reject_rate` evenly."""
    parts, rejects = _fit_in_turn(fits, setup, [True] * len(fits))
    if any(rejects) and not all(rejects):  # which only fitting them could tell
        parts, rejects = _fit_in_turn(fits, setup, rejects)
    if not all(shares_scores(part, setup.classifier) for part in parts):
        # A part that rejects nothing is at work inside the later ones.
        earlier = [part for part, own in zip(parts[:-1], rejects, strict=False) if own]
        return Stack([*earlier, parts[-1]]), parts
    rejectors = cast(list[Rejector], parts)
    margin = HighestMargin([part.margin for part in rejectors])
    knowledge = next((part.knowledge for part in rejectors if part.knowledge is not None), None)
    return Rejector(setup.classifier, margin, knowledge), parts


def _fit_in_turn(
    fits: Sequence[Fit], setup: DefenseSetup, sharing: list[bool]
) -> tuple[list[nn.Module], list[bool]]:
    """Each part, and whether it rejects. It is fitted on the samples that the earlier accept."""
    classifier, val = setup.classifier, setup.val
    left = setup.reject_rate * len(val)  # how many validation samples may still be rejected
    parts, rejects = [], []
    for place, fit in enumerate(fits):
        share = left / max(sum(sharing[place:]), 1)
        rate = share / len(val)
        seen = setup.seen_val and setup.seen_val[torch.isin(setup.seen_val.index, val.index)]
        part = fit(replace(setup, classifier=classifier, val=val, seen_val=seen, reject_rate=rate))
        if isinstance(part, Vote):
            raise BenchError(
                "a vote cannot be stacked, since a step outside it voids its certificate. Put a "
                "step that should see the noisy input, such as a denoiser, into the model"
            )
        margin = _answers(part, val, setup).margin
        if margin is None or not _keeps_scores(part, classifier, setup):
            classifier = _Defended(part, setup.classifier)
        if margin is not None:
            rejected = (margin > 0).cpu()
            # It has had its share even if it rejects fewer, as it does of samples it learnt from.
            left = max(left - max(int(rejected.sum()), math.floor(share)), 0)
            if rejected.all():
                raise BenchError("a part of it rejects every validation sample")
            val = val[~rejected]
        parts.append(part)
        rejects.append(margin is not None)
    return parts, rejects


def _keeps_scores(part: nn.Module, classifier: Classifier, setup: DefenseSetup) -> bool:
    """Whether it only detects. Rounding leaves clean data alone, so blends are tried too."""
    clean = setup.val[: setup.batch_size].inputs().to(setup.device)
    blends = [clean.lerp(clean.roll(1, 0), share) for share in _BLENDS]
    x = torch.cat([clean, *map(setup.domain.nearest, blends)])
    scores, own = (run_exactly(one, x, setup.batch_size).scores for one in (part, classifier))
    return torch.equal(scores, own)


def _answers(module: nn.Module, samples: Split, setup: DefenseSetup) -> Output:
    batches = (batch.inputs().to(setup.device) for batch in samples.batches(setup.batch_size))
    return joined([run_exactly(module, x, setup.batch_size) for x in batches])
