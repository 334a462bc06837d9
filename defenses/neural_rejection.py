"""Neural Rejection (Melis et al. 2017, Sotgiu et al. 2020), as secml has it.

One-vs-all RBF SVMs on a layer's features replace the last layer, and an input is rejected when no
decision value exceeds a threshold.
"""

from dataclasses import replace
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

import bench

from .svm import RbfSvm, fit_svm, tune_svm

_FEATURE_VALUES = 2**26
_FEWEST_SAMPLES = 100
_TUNING_SAMPLES = 1500


class Settings(bench.Params):
    layer: str | None = None
    """The layer whose output the SVMs see. By default they see the last Linear layer's input."""
    labels: Literal["all", "seen"] = "all"
    """Whether it learns from all true labels, or only from those that the classifier was shown."""
    samples: int = Field(5000, ge=2, le=20_000)
    """The most training samples that the SVMs are fitted on."""
    c: float | None = Field(None, gt=0)
    """The SVMs' C. By default it is tuned on validation data."""
    gamma: float | None = Field(None, gt=0)
    """The kernel's γ. By default it is tuned on validation data."""


class NeuralRejection(nn.Module):
    """Scores [B, labels]: decision values for main labels, the classifier's logits elsewhere."""

    main: Tensor

    def __init__(
        self,
        classifier: bench.Classifier,
        layer: str | None,
        svm: RbfSvm,
        main: Tensor,
        threshold: float,
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self.layer = layer
        self.svm = svm
        self.threshold = threshold
        self.register_buffer("main", main)

    def forward(self, x: Tensor) -> bench.Output:
        logits, features = self.classifier.with_layer(x, self.layer)
        decisions = self.svm(features)
        scores = logits.index_copy(1, self.main, decisions.to(logits.dtype))
        return bench.Output(scores, self.threshold - decisions.amax(1))


def fit(setup: bench.DefenseSetup) -> NeuralRejection:
    # On the CPU, since the threshold is in float64, which MPS lacks.
    state = replace(setup, device=torch.device("cpu")).remember(lambda: _learn(setup))
    threshold = float(state.pop("threshold"))
    main = torch.tensor(setup.labels.main, device=setup.device)
    svm = RbfSvm(**state).to(setup.device)
    return NeuralRejection(setup.classifier, setup.params.layer, svm, main, threshold)


def _learn(setup: bench.DefenseSetup) -> dict[str, Tensor]:
    def features(x: Tensor) -> Tensor:
        found = setup.classifier.with_layer(x, setup.params.layer)[1].cpu()
        if not found.isfinite().all():
            raise bench.BenchError("The model's features are not finite. Check its weights.")
        return found

    labels, params = setup.labels, setup.params
    train, val = _fitting_and_validation(setup)
    room = _samples_that_fit(setup.apply(features, val[:1]).shape[1])
    train = train[: min(params.samples, room)]
    tuning, rest = val[: min(_TUNING_SAMPLES, room)], val[min(_TUNING_SAMPLES, room) :]
    x, y = setup.apply(features, train), _main_labels(train.y, labels)
    x_val, y_val = setup.apply(features, tuning), _main_labels(tuning.y, labels)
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
    threshold = -bench.rejection_threshold(-best, setup.reject_rate)
    return {**svm.state_dict(), "threshold": torch.tensor(threshold, dtype=torch.float64)}


def _fitting_and_validation(setup: bench.DefenseSetup) -> tuple[bench.Split, bench.Split]:
    """Disjoint, shuffled splits. A threshold set on support vectors would reject too much."""
    train, val = setup.train, setup.val
    if setup.params.labels == "seen":
        train, val = setup.seen_train or train, setup.seen_val or val
    val = val.shuffled(setup.seed)
    if train is None:
        train, val = val[: len(val) // 2], val[len(val) // 2 :]
    else:
        train = train.shuffled(setup.seed)
    train = train[(setup.labels.of_main(train.y) >= 0).any(1)]
    if len(train) < 2:
        raise bench.BenchError(
            "Neural Rejection has fewer than two labelled samples to fit on. "
            "Add training or validation data."
        )
    return train, val


def _samples_that_fit(width: int) -> int:
    if width * _FEWEST_SAMPLES > _FEATURE_VALUES:
        raise bench.BenchError(
            f"The layer gives {width} features, and Neural Rejection takes at most "
            f"{_FEATURE_VALUES // _FEWEST_SAMPLES}. Set its parameter `layer` to a later one."
        )
    return _FEATURE_VALUES // width


def _main_labels(y: Tensor, labels: bench.Labels) -> Tensor:
    """[N, main]. Where the labels exclude each other, a known class tells all the others."""
    main = labels.of_main(y)
    if labels.exclusive:
        return torch.where((main == 1).any(1, keepdim=True), main.clamp_min(0), main)
    return main


NR = bench.Defense(
    name="nr",
    title="NR",
    summary="Neural Rejection: RBF SVMs on a layer's features, which reject when none is sure",
    params=Settings,
    fit=fit,
    replaces_head=True,
    rival="kb-reject",
)
