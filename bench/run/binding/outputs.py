"""Which of a model's outputs is the scores, and which the rejection margin."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from ...data.dataset import Dataset
from ...errors import BenchError
from ...model.logits import scores_and_margin
from ...model.named_outputs import named_outputs
from ...model.signature import NO_MARGIN
from ...model.torchscript_last_steps import has_script
from ...model.trial_calls import Caller
from ...search.meter import meter_of
from ...system.model_factory import LoadedModel
from ...threat.output import Output
from ..settings.settings import Settings
from .seen_outputs import SeenOutputs

_SCORE_NAMES = ("logits", "scores")
_MARGIN_NAME = "margin"
_MOST_REJECTED = 0.25


@dataclass(frozen=True)
class Choice:
    scores: str
    margin: str | None
    width: int
    """How many scores there are for each input."""
    is_usual: bool
    """Whether `scores_and_margin` finds the same, so that the model needs no wrapper."""


def choose_outputs(
    model: LoadedModel, caller: Caller, dataset: Dataset, settings: Settings
) -> Choice:
    few = dataset.test[:2].inputs()
    outputs, returned = caller.outputs(few), caller.returned(few)
    names = list(named_outputs(returned))
    if len(names) == 1:
        scores, margin = names[0], None
    else:
        scores, margin = _among_several(
            SeenOutputs(caller, dataset, names), model, settings, returned
        )
    return Choice(scores, margin, outputs[scores].shape[1], _is_usual(returned, scores, margin))


def comes_from_a_file(model: LoadedModel) -> bool:
    """Such a model does not show how it computes, and has lost the types that it returned."""
    return has_script(model.network) or bool(model.loader or meter_of(model.network))


def _is_usual(returned: object, scores: str, margin: str | None) -> bool:
    tensors = named_outputs(returned)
    with suppress(BenchError):  # a dict without `logits` has no usual reading
        usual = scores_and_margin(returned)
        return usual.scores is tensors[scores] and usual.margin is tensors.get(margin or "")
    return False


def _among_several(
    outputs: SeenOutputs, model: LoadedModel, settings: Settings, returned: object
) -> tuple[str, str | None]:
    own, from_file = model.loaded.signature, comes_from_a_file(model)
    scores, margin = settings.scores or own.scores, settings.margin or own.margin
    stated_margin = margin is not None
    if margin is None and _MARGIN_NAME in outputs.values and outputs.width(_MARGIN_NAME) == 1:
        margin = _MARGIN_NAME
        if not (from_file or isinstance(returned, Output)):
            _refuse_doubtful_margin(outputs)
    margin = None if margin in (None, NO_MARGIN) else outputs.named(str(margin), "--margin")
    if scores is not None:
        scores = outputs.named(scores, "--scores")
    else:
        scores = _scores_among(outputs, margin, isinstance(returned, tuple | list), from_file)
        _refuse_other_decisions(outputs, scores, margin)
    if scores == margin:
        raise BenchError(f"'{scores}' cannot be both the scores and the margin. Give --scores.")
    if from_file and margin is None and not stated_margin:
        _refuse_unnamed_margins(outputs, scores)
    return scores, margin


def _scores_among(
    outputs: SeenOutputs, margin: str | None, by_position: bool, from_file: bool
) -> str:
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
    # A module says which is the scores by that name, or by putting it first.
    if named or (by_position and not from_file and outputs.beats_chance(first)):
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


def _fitting(outputs: SeenOutputs, readings: list[str], by_position: bool) -> list[str]:
    """The outputs that fit the labels. In a tuple, the first is the scores unless they doubt it."""
    first, plausible = readings[0], list(filter(outputs.beats_chance, readings))
    if not by_position:
        return plausible or list(filter(outputs.is_exact, readings))
    rivals = [name for name in plausible if name != first and not outputs.is_better(first, name)]
    if rivals and first not in plausible and not outputs.is_exact(first):
        return rivals  # features come first
    return [first, *rivals]


def _refuse_other_decisions(outputs: SeenOutputs, scores: str, margin: str | None) -> None:
    """Whole numbers that mostly follow the scores are the model's decisions, by its own rule."""
    for name, values in outputs.values.items():
        is_whole = not values.float().frac().any() and len(values.unique()) > 1
        fits = outputs.width(name) in (1, outputs.width(scores))
        if name in (scores, margin) or not (is_whole and fits):
            continue
        if (differs := _contradictions(outputs, name, scores)).any():
            raise BenchError(
                f"The model's output '{name}' looks like its decision, and for "
                f"{int(differs.sum())} of {len(differs)} inputs that does not follow from "
                f"'{scores}'. Return scores whose highest is its decision, or logits less each "
                f"label's threshold. If it rejects inputs, give --margin {name}. To judge by "
                f"'{scores}' alone, give --scores {scores}."
            )


def _contradictions(outputs: SeenOutputs, name: str, scores: str) -> Tensor:
    """Where the output `name` is not what the scores imply. Nowhere, if it is no decision."""
    width = outputs.width(name)
    one_hot = width > 1 and bool((outputs.values[name].sum(1) == 1).all())
    by_label = width > 1 and not one_hot

    def agreeing(values: dict[str, Tensor]) -> Tensor:
        implied = outputs.decided(scores, values, by_label)
        return values[name] == (implied == torch.arange(width) if one_hot else implied)

    if agreeing(outputs.values).float().mean() <= 0.5:
        return torch.tensor([False])
    # Another threshold shows only between the two boundaries, where no sample may lie.
    return ~agreeing(outputs.near_boundaries(scores, by_label)).all(1)


def _refuse_doubtful_margin(outputs: SeenOutputs) -> None:
    """In a module's dict, `margin` may as well be a confidence."""
    share = float((outputs.values[_MARGIN_NAME][: len(outputs.y)] > 0).float().mean())
    if share > _MOST_REJECTED:
        raise BenchError(
            f"The model's output 'margin' is above 0 for {share:.0%} of the clean samples. If it "
            "rejects those, give --margin margin. If not, give --margin none."
        )


def _refuse_unnamed_margins(outputs: SeenOutputs, scores: str) -> None:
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
