"""Neural Rejection (Melis et al. 2017, Sotgiu et al. 2020), as secml has it.

One-vs-all RBF SVMs on a layer's features replace the last layer, and an input is rejected when no
decision value exceeds a threshold.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

import bench

from .features import FittingParams, finite, fitting_and_validation, main_labels, missing_classes
from .svm import RbfSvm, fit_svm, tune_svm

_FEATURE_VALUES = 2**26
_FEWEST_SAMPLES = 100
_TUNING_SAMPLES = 1500


class SvmParams(FittingParams):
    samples: int = Field(5000, ge=2, le=20_000)
    """The most training samples that the SVMs are fitted on."""
    c: float | None = Field(None, gt=0)
    """The SVMs' C. By default it is tuned on validation data."""
    gamma: float | None = Field(None, gt=0)
    """The kernel's γ. By default it is tuned on validation data."""


class Settings(SvmParams):
    layer: str | None = None
    """The layer whose output the SVMs see. By default they see the last Linear layer's input."""


class SvmHead(nn.Module):
    """Answers by the SVMs' decision values, and rejects where none exceeds `threshold`."""

    main: Tensor

    def __init__(self, setup: bench.DefenseSetup, suspicion: Tensor) -> None:
        """`suspicion` [N] is minus the highest decision value of each validation sample."""
        super().__init__()
        self.threshold = -bench.rejection_threshold(suspicion, setup.reject_rate)
        self.register_buffer("main", torch.tensor(setup.labels.main))
        self.caption_notes = missing_classes(setup)

    @property
    def rejects_if(self) -> tuple[str, float]:
        return "the SVMs' highest decision value is below", self.threshold

    def answer(self, logits: Tensor, decisions: Tensor) -> bench.Output:
        """Scores [B, labels]: `decisions` for main labels, the classifier's logits elsewhere."""
        scores = logits.index_copy(1, self.main, decisions.to(logits.dtype))
        return bench.Output(scores, self.threshold - decisions.amax(1))


class NeuralRejection(SvmHead):
    def __init__(self, setup: bench.DefenseSetup, svm: RbfSvm, suspicion: Tensor) -> None:
        super().__init__(setup, suspicion)
        self.classifier, self.layer, self.svm = setup.classifier, setup.params.layer, svm

    def forward(self, x: Tensor) -> bench.Output:
        logits, features = self.classifier.with_layer(x, self.layer)
        return self.answer(logits, self.svm(features))


def fit(setup: bench.DefenseSetup) -> NeuralRejection:
    state = setup.remember(lambda: _learn(setup), any_rate=True)
    suspicion = state.pop("suspicion")
    return NeuralRejection(setup, RbfSvm(**state), suspicion).to(setup.device)


def _learn(setup: bench.DefenseSetup) -> dict[str, Tensor]:
    def features(x: Tensor) -> Tensor:
        return finite(setup.classifier.with_layer(x, setup.params.layer)[1].cpu())

    labels, params = setup.labels, setup.params
    train, val = fitting_and_validation(setup)
    room = samples_that_fit(setup.apply(features, val[:1]).shape[1], "layer")
    train = train[: min(params.samples, room)]
    tuning, rest = val[: min(_TUNING_SAMPLES, room)], val[min(_TUNING_SAMPLES, room) :]
    x, y = setup.apply(features, train), main_labels(train.y, labels)
    x_val, y_val = setup.apply(features, tuning), main_labels(tuning.y, labels)
    c, gamma = tune_svm(
        (x[:_TUNING_SAMPLES], y[:_TUNING_SAMPLES]),
        (x_val, y_val),
        labels.exclusive,
        params.c,
        params.gamma,
    )
    svm = fit_svm(x, y, c, gamma)
    best = svm(x_val).amax(1)
    if len(rest):
        best = torch.cat([best, setup.apply(lambda inputs: svm(features(inputs)).amax(1), rest)])
    return {**svm.state_dict(), "suspicion": -best}


def samples_that_fit(width: int, parameter: str) -> int:
    """How many samples of `width` features fit in memory. `parameter` chooses the features."""
    if width * _FEWEST_SAMPLES > _FEATURE_VALUES:
        raise bench.BenchError(
            f"The layer gives {width} features, and Neural Rejection takes at most "
            f"{_FEATURE_VALUES // _FEWEST_SAMPLES}. Set its parameter `{parameter}` to a later one."
        )
    return _FEATURE_VALUES // width


NR = bench.Defense(
    name="nr",
    title="NR",
    summary="Neural Rejection: RBF SVMs on a layer's features, which reject when none is sure",
    params=Settings,
    fit=fit,
    replaces_head=True,
    rival="kb-reject",
)
