"""Which of a model's outputs is the scores, and which the rejection margin."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from ...data.dataset import Dataset
from ...errors import BenchError, suggest
from ...evidence.labelling import fits_clearly_better
from ...evidence.statistics import interval
from ...model.caller import Caller
from ...model.logits import in_unit_interval, scores_and_margin
from ...model.outputs import named_outputs
from ...model.signature import NO_MARGIN
from ...system.loading import Subject
from ..settings import Settings

_SCORE_NAMES = ("logits", "scores")
_MARGIN_NAME = "margin"
_SAMPLES = 128


@dataclass(frozen=True)
class Choice:
    scores: str
    margin: str | None
    width: int
    """How many scores there are for each input."""
    is_usual: bool
    """Whether `scores_and_margin` finds the same, so that the model needs no wrapper."""


def choose_outputs(model: Subject, caller: Caller, dataset: Dataset, settings: Settings) -> Choice:
    few = dataset.test[:2].inputs()
    outputs, returned = caller.outputs(few), caller.returned(few)
    names = list(named_outputs(returned))
    if len(names) == 1:
        scores, margin = names[0], None
    else:
        own = model.loaded.signature
        said_scores, said_margin = settings.scores or own.scores, settings.margin or own.margin
        scores, margin = _among_several(
            _Outputs(caller, dataset, names),
            said_scores,
            said_margin,
            by_position=isinstance(returned, tuple | list),
            from_file=comes_from_a_file(model),
        )
    return Choice(scores, margin, outputs[scores].shape[1], _is_usual(returned, scores, margin))


def comes_from_a_file(model: Subject) -> bool:
    """Such a model does not show how it computes, and has lost the types that it returned."""
    scripted = any(isinstance(part, torch.jit.ScriptModule) for part in model.network.modules())
    return scripted or bool(model.loader)


def _is_usual(returned: object, scores: str, margin: str | None) -> bool:
    tensors = named_outputs(returned)
    with suppress(BenchError):  # a dict without `logits` has no usual reading
        usual = scores_and_margin(returned)
        return usual.scores is tensors[scores] and usual.margin is tensors.get(margin or "")
    return False


class _Outputs:
    """A model's outputs on some test samples, and then on points between those."""

    def __init__(self, caller: Caller, dataset: Dataset, names: list[str]) -> None:
        samples = dataset.test[:_SAMPLES]
        x = samples.inputs()
        between = dataset.domain.nearest(x.lerp(x.roll(1, 0), 0.45))
        self.values = caller.outputs(torch.cat([x, between]))
        self.names, self.dataset, self.y = names, dataset, samples.y

    def named(self, typed: str, flag: str) -> str:
        """By name, or else by position."""
        name = typed
        if typed not in self.names and typed.isdecimal() and int(typed) < len(self.names):
            name = self.names[int(typed)]
        if name not in self.names:
            advice = suggest(typed, self.names)
            raise BenchError(f"{flag} {typed}: the model has no such output. {advice}")
        if name not in self.values or (flag == "--margin" and self.width(name) != 1):
            each = "one number" if flag == "--margin" else "a score for each label"
            raise BenchError(f"{flag} {typed}: that output does not give each input {each}.")
        return name

    def width(self, name: str) -> int:
        return self.values[name].shape[1]

    def is_exact(self, name: str) -> bool:
        return self.width(name) == len(self.dataset.labels.names)

    def may_be_scores(self, name: str) -> bool:
        width, labels = self.width(name), len(self.dataset.labels.names)
        if not self.values[name].is_floating_point():
            return False
        if self.dataset.numbered:
            return max(width, 2) >= labels - self.dataset.lowest_class
        return width == labels or (width, labels) == (1, 2)

    def answers(self, name: str) -> Tensor:
        """The position of each input's highest score."""
        values = self.values[name].float()
        if values.shape[1] > 1:
            return values.argmax(1)
        return (values[:, 0] > (0.5 if in_unit_interval(values) else 0)).long()

    def agreement(self, name: str) -> Tensor:
        """[samples, samples]: whether the answer to one is a true label of the other."""
        answers, labels = self.answers(name)[: len(self.y)], self.y.shape[1]
        if self.dataset.lowest_class == 1 and max(self.width(name), 2) == labels - 1:
            answers = answers + 1
        return (self.y[:, answers.clamp_max(labels - 1)] == 1) & (answers < labels)

    def right(self, name: str) -> Tensor:
        return self.agreement(name).diagonal()

    def beats_chance(self, name: str) -> bool:
        chance = 100 * float(self.agreement(name).float().mean())
        return interval(int(self.right(name).sum()), len(self.y))[0] > chance

    def is_better(self, name: str, than: str) -> bool:
        return fits_clearly_better(self.right(name).numpy(), self.right(than).numpy())


def _among_several(
    outputs: _Outputs, scores: str | None, margin: str | None, by_position: bool, from_file: bool
) -> tuple[str, str | None]:
    """`scores` and `margin` are what the user or the loader says."""
    stated_margin = margin is not None
    if margin is None and _MARGIN_NAME in outputs.values and outputs.width(_MARGIN_NAME) == 1:
        margin = _MARGIN_NAME
    margin = None if margin in (None, NO_MARGIN) else outputs.named(str(margin), "--margin")
    if scores is not None:
        scores = outputs.named(scores, "--scores")
    else:
        scores = _scores_among(outputs, margin, by_position)
        _refuse_other_decisions(outputs, scores)
    if scores == margin:
        raise BenchError(f"'{scores}' cannot be both the scores and the margin. Give --scores.")
    if from_file and margin is None and not stated_margin:
        _refuse_unnamed_margins(outputs, scores)
    return scores, margin


def _scores_among(outputs: _Outputs, margin: str | None, by_position: bool) -> str:
    numbers = [n for n, values in outputs.values.items() if values.is_floating_point()]
    numbers = [name for name in numbers if name != margin] or numbers
    named = [name for name in _SCORE_NAMES if name in numbers]
    # Outputs that always give the same answer, such as logits and their softmax, are one reading.
    readings: list[str] = []
    for name in (*named, *filter(outputs.may_be_scores, numbers)):
        if not any(outputs.answers(name).equal(outputs.answers(one)) for one in readings):
            readings.append(name)
    if len(readings) < 2:
        return (readings or numbers)[0]  # one that cannot fit is refused with its width
    first, others = readings[0], readings[1:]
    if named:
        left = [first, *(name for name in others if outputs.is_better(name, than=first))]
    else:
        left = _fitting(outputs, readings, by_position)
    if len(left) == 1:
        return left[0]
    shown = " or ".join(
        f"'{name}' ({100 * outputs.right(name).float().mean():.0f}% right)"
        for name in left or readings
    )
    raise BenchError(
        f"The model's scores could be its output {shown}. Say which with --scores {first}, "
        "or the other's name."
    )


def _fitting(outputs: _Outputs, readings: list[str], by_position: bool) -> list[str]:
    """Those that the labels leave. In a tuple, the first is the scores unless they doubt it."""
    first, plausible = readings[0], list(filter(outputs.beats_chance, readings))
    if not by_position:
        return plausible or list(filter(outputs.is_exact, readings))
    rivals = [name for name in plausible if name != first and not outputs.is_better(first, name)]
    if rivals and first not in plausible and not outputs.is_exact(first):
        return rivals  # features come first
    return [first, *rivals]


def _refuse_other_decisions(outputs: _Outputs, scores: str) -> None:
    """Whole numbers that mostly follow the scores are the model's decisions, by its own rule."""
    for name, values in outputs.values.items():
        if values.is_floating_point() or outputs.width(name) != 1:
            continue
        same = values[:, 0] == outputs.answers(scores)
        if same.float().mean() > 0.5 and not same.all() and len(values.unique()) > 1:
            raise BenchError(
                f"The model's output '{name}' looks like its decision, and for "
                f"{int((~same).sum())} of {len(same)} inputs that is not the highest of "
                f"'{scores}'. Return scores whose highest is its decision, with a margin if it "
                f"abstains. To judge by '{scores}' all the same, give --scores {scores}."
            )


def _refuse_unnamed_margins(outputs: _Outputs, scores: str) -> None:
    """Exporting turns a `bench.Output` into a plain pair."""
    own = outputs.values[scores].float()
    # A confidence, a decision, or the scores in another form says nothing that they do not.
    summaries = own.softmax(1).amax(1), own.amax(1), own[:, 0].sigmoid(), outputs.answers(scores)
    for name, values in outputs.values.items():
        if name == scores or outputs.width(name) != 1:
            continue
        if not any(torch.allclose(values[:, 0].float(), one.float()) for one in summaries):
            raise BenchError(
                f"The model's output '{name}' has one number for each input. If it rejects an "
                f"input where that is above 0, give --margin {name}. If not, give --margin none."
            )
