"""The decision rule: whether the highest score wins, or each label has its own threshold."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from ...data.dataset import Dataset
from ...data.from_splits import require_judgeable
from ...errors import BenchError
from ...model.logits import Form
from ...model.named_outputs import ONLY
from ...model.trial_calls import Caller, Calls
from ...system.model_factory import LoadedModel
from .outputs import Choice, comes_from_a_file

_SAMPLES = 128
_SIGMOIDS = ("sigmoid", "sigmoid_", "special_expit")
# Logits that were trained label by label have one above 0 for a sample of one label. Those that
# were trained through a softmax have no such threshold.
_MOST_WITH_SEVERAL_ON, _LEAST_WITH_ONE_ON = 0.1, 0.5
_ADVICE = (
    "Give --exclusive if its highest score is its answer, or --multi-label if each label is on "
    "above its own threshold."
)


def with_stated_rule(dataset: Dataset, exclusive: bool | None) -> Dataset:
    if exclusive is None:
        return dataset
    return replace(_with_rule(dataset, exclusive), assumed=dataset.assumed - {"exclusive"})


def with_decision_rule(
    dataset: Dataset, models: Sequence[tuple[LoadedModel, Caller, Choice]]
) -> Dataset:
    if dataset.one_class_each and all(choice.width == 1 for _, _, choice in models):
        return _with_rule(dataset, True)  # on one logit, both rules are the same
    if "exclusive" not in dataset.assumed:
        return dataset
    rules = {_rule_of(*model, dataset): model[0].name for model in models}
    if len(rules) > 1:
        raise BenchError(
            f"{rules[True]} answers with its highest score, and {rules[False]} label by label. "
            "Run each on its own, or judge both by one rule: --exclusive or --multi-label."
        )
    return _with_rule(dataset, next(iter(rules)))


def _with_rule(dataset: Dataset, exclusive: bool) -> Dataset:
    if exclusive == dataset.labels.exclusive:
        return dataset
    labels = replace(dataset.labels, exclusive=exclusive)
    require_judgeable(dataset.test, labels)
    return replace(dataset, labels=labels)


def _rule_of(model: LoadedModel, caller: Caller, choice: Choice, dataset: Dataset) -> bool:
    """Whether it is exclusive. `dataset.labels` says whether the test labels would allow that."""
    allowed, own = dataset.labels.exclusive, model.loaded.signature.exclusive
    if own and not allowed:
        raise BenchError(
            f"{model.name} answers with one class, but not every test sample has exactly one "
            "label. Mend the labels, or give --multi-label to put a threshold on each score."
        )
    if own is not None:
        return own
    learns_the_rule = model.entry is not None and model.entry.train is not None
    if not allowed or learns_the_rule or choice.width != len(dataset.labels.names):
        return allowed
    x = dataset.test[:_SAMPLES].inputs()
    form = caller.form(x, choice.scores)
    if _has_sigmoid_head(model, caller, choice, form, x):
        if dataset.one_class_each:
            raise BenchError(
                f"{model.name} gives each label a probability of its own, as a sigmoid does, but "
                f"the data gives each sample one class. {_ADVICE}"
            )
        return False
    if dataset.one_class_each or form not in ("logits", "probabilities"):
        return True
    scores = caller.outputs(x)[choice.scores] - (0.5 if form == "probabilities" else 0)
    scores = dataset.labels.of_main(scores)
    if scores.shape[1] == 2 and scores[:, 0].allclose(-scores[:, 1]):
        return True  # one logit, written as two
    on = (scores > 0).sum(1)
    several, one = float((on > 1).float().mean()), float((on == 1).float().mean())
    if several <= _MOST_WITH_SEVERAL_ON and one >= _LEAST_WITH_ONE_ON:
        raise BenchError(
            f"Each test sample has exactly one label, and for {one:.0%} of them {model.name} has "
            f"exactly one score above its threshold, so either decision rule could be its own. "
            f"{_ADVICE}"
        )
    return True


def _has_sigmoid_head(
    model: LoadedModel, caller: Caller, choice: Choice, form: Form, x: Tensor
) -> bool:
    if form == "sigmoid":
        return True
    if form == "probabilities":  # clamped or averaged sigmoids, but not a rounded softmax
        with Calls() as calls:
            caller.outputs(x)
        return bool(calls.to(*_SIGMOIDS)) or comes_from_a_file(model)
    if choice.scores == ONLY:
        return False
    outputs = caller.outputs(x)
    logits = outputs[choice.scores]
    others = [one for one in outputs.values() if one is not logits and one.shape == logits.shape]

    def is_returned(probabilities: Tensor) -> bool:
        return any(one.float().allclose(probabilities.float(), atol=1e-6) for one in others)

    return is_returned(logits.sigmoid()) and not is_returned(logits.softmax(1))
