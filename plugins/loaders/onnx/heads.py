"""Modules that turn a graph's values into scores and a margin that agree with its label output."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

import bench

from ..model_files import in_batches
from ..own_decision import corrections
from .runtime import Runtime, strange_label
from .translation import Translation

_LEAST_PROBABILITY = 1e-6


class Candidates(nn.Module):
    """The outputs among which the host chooses."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self.runtime = runtime

    def forward(self, x: Tensor) -> Tensor | dict[str, Tensor]:
        outputs = self.runtime(x)
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))


@dataclass(frozen=True)
class Head:
    """Reads the values "scores" and "margin", and "squashed" if the scores are its logits."""

    probabilities: bool = False
    """Whether the scores have their threshold at 1/2, and must become logits to meet a label."""
    highest_of: tuple[int, ...] | None = None
    """Without a label, the highest of these columns of "squashed" decides. Empty for all."""

    def answer(self, values: dict[str, Tensor], on: Tensor | None) -> Tensor | bench.Output:
        """`on` [B, scores] is the decision, which the scores are made to agree with."""
        scores = values["scores"].reshape(len(values["scores"]), -1).float()
        scores = scores.logit(_LEAST_PROBABILITY) if self.probabilities else scores
        if on is not None:
            with torch._C.DisableTorchFunction():  # no stand-in may give this a gradient
                wrong, agreeing = corrections(scores.detach(), on)
                lift = torch.where(wrong, agreeing - scores.detach(), 0)
            scores = scores + lift
        if "margin" not in values:
            return scores
        return bench.Output(scores, values["margin"].reshape(len(scores)).float())


class Judged(nn.Module):
    """The model as onnxruntime runs it. `opaque` says why there is no translation to certify."""

    def __init__(self, runtime: Runtime, head: Head) -> None:
        super().__init__()
        self.runtime, self.head, self.opaque = runtime, head, "onnxruntime cannot be traced"

    def forward(self, x: Tensor) -> Tensor | bench.Output:
        if torch.compiler.is_exporting():
            raise bench.NotApplicable(self.opaque)
        values = self.runtime(x)
        if "squashed" in values:  # a softmax that is written by hand can overflow
            broken = values["squashed"].reshape(len(x), -1).isnan().any(1, keepdim=True)
            values["scores"] = values["scores"].reshape(len(x), -1).masked_fill(broken, torch.nan)
        return self.head.answer(values, self.decision(values))

    def decision(self, values: dict[str, Tensor]) -> Tensor | None:
        """[B, scores]. Bool for labels with thresholds, or 1 for a winner and 0 for its rivals."""
        count, width = values["scores"].reshape(len(values["scores"]), -1).shape
        if label := self.runtime.label:
            said = values["label"].reshape(count, -1)
            by_threshold = said.shape[1] == width
            strange = (said < 0) | (said >= (2 if by_threshold else width))
            if strange.any():
                raise strange_label(label, int(said[strange][0]))
            return said.bool() if by_threshold else functional.one_hot(said[:, 0], width)
        if self.head.highest_of is None:
            return None
        main = list(self.head.highest_of or range(width))
        winner = values["squashed"].reshape(count, width)[:, main].argmax(1)
        on = winner.new_full((count, width), -1)
        on[:, main] = functional.one_hot(winner, len(main))
        return on


class Searched(nn.Module):
    """The model as its torch translation runs it, for the values that `keys` names.

    With a `doubt`, it asks onnxruntime for the decision, and for a margin that it lacks.
    """

    def __init__(self, translation: Translation, judged: Judged, keys: list[str], doubt: str):
        super().__init__()
        self.translation, self.keys, self.head = translation, keys, judged.head
        self.inlet, self.judged = judged.runtime.inlet, judged if doubt else None
        self.uncertifiable = doubt
        if translation.branches:
            self.uncertifiable = "its input may decide which of its nodes run"
        if translation.inexact:
            self.uncertifiable = f"its torch version is not exact: {translation.inexact}"

    def forward(self, x: Tensor) -> Tensor | bench.Output:
        if self.uncertifiable and torch.compiler.is_exporting():
            raise bench.NotApplicable(self.uncertifiable)
        batch = None if self.translation.freed_of else self.inlet.batch
        made = in_batches(self.translation, self.inlet.shaped(x), batch)
        values = dict(zip(self.keys, made, strict=True))
        on = None
        if self.judged is not None:
            with torch._C.DisableTorchFunction():
                own = self.judged.runtime(x)
                on = self.judged.decision(own)
            if "margin" in own:
                values.setdefault("margin", own["margin"])
        return self.head.answer(values, on)
