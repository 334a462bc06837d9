"""Makes the final model of an ONNX file, once it is settled which outputs count, and how."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

import bench

from ..model_files import agree, some_inputs
from .final_activation import Logits, logits_of
from .heads import Head, Judged, Searched
from .labels import Label
from .reading import ModelFile
from .runtime import Runtime
from .translation import Translation
from .trees import trees_of
from .values import Untranslatable

_EXAMPLES = 8
_SATURATES = "its answer is the highest of several sigmoids, which tie when they saturate"
_OF_TREES = "Trees have no gradient, so thorough attacks search their split thresholds."
_UNTRANSLATED = (
    "It cannot be translated to torch ({cause}), so it has no gradients or certificates: "
    "queries attack it."
)


@dataclass(frozen=True)
class _Reading:
    """One way to get the scores from the graph, with what it gives on some inputs."""

    runtime: Runtime
    label: Label | None
    logits: Logits | None
    seen: dict[str, Tensor]
    """Each is [B, width]."""

    @property
    def width(self) -> int:
        return self.seen["scores"].shape[1]

    @property
    def has_thresholds(self) -> bool:
        """Whether the label has an entry for each score."""
        return "label" in self.seen and self.seen["label"].shape[1] == self.width


def bind(
    file: ModelFile, setup: bench.LoaderSetup, loaded: bench.Loaded, signature: bench.Signature
) -> bench.Loaded:
    shape, labels = signature.shape or setup.input_shape, setup.dataset.labels
    file = replace(file, inlet=replace(file.inlet, given_channels=signature.channels))
    domain = replace(setup.dataset.domain, channels=signature.channels)
    x = some_inputs(max(_EXAMPLES, (file.inlet.batch or 0) + 2), shape, domain)
    reading = _reading(file, signature, x)
    label, logits, notes = reading.label, reading.logits, file.inlet.notes(shape)
    head, doubt = Head(), label.doubt if label else ""
    if label:
        notes.append(f"Its output '{label.name}' decides.")
        head = Head(probabilities=_are_probabilities(reading))
    if logits:
        notes.append(f"The logits before its last {logits.squash} are used.")
    if logits and logits.saturates and reading.width > 1:
        doubt = doubt or _SATURATES
        all_main = len(labels.main) == len(labels.names)
        head = replace(head, highest_of=() if all_main else labels.main)
    judged = Judged(reading.runtime, head)
    trees = trees_of(file, reading.runtime.outputs["scores"], shape, domain)
    try:
        searched = _translate(file, judged, doubt, x)
    except Untranslatable as cause:
        searched, judged.opaque = None, f"it cannot be translated to torch ({cause})"
        notes.append(_OF_TREES if trees else _UNTRANSLATED.format(cause=cause))
    if searched is not None and searched.uncertifiable:
        notes.append(f"It gets gradients but no certificates, as {searched.uncertifiable}.")
    rough = searched is not None and searched.translation.integer_kernels
    loaded = replace(loaded, judged=judged, searched=searched, rough=rough, trees=trees)
    return replace(loaded, bind=None, notes=(*loaded.notes, *notes))


def _reading(file: ModelFile, signature: bench.Signature, x: Tensor) -> _Reading:
    chosen, exclusive = signature.scores or next(iter(file.outputs)), bool(signature.exclusive)
    margin = {}
    if signature.margin not in (None, "none"):
        margin["margin"] = file.outputs[str(signature.margin)]

    def tried(scores: str, label: Label | None) -> _Reading:
        logits = None
        if not (label and label.thresholded):
            logits = logits_of(file.graph, scores, exclusive)
        if logits:
            outputs = {"scores": logits.value, "squashed": scores}
            reading = _run(file, outputs | margin, label, logits, x)
            if logits.squash == "sigmoid" or _is_softmax(reading):
                return reading
        return _run(file, {"scores": scores} | margin, label, None, x)

    if label := _label_for(file, chosen):
        reading = tried(label.scores or file.outputs[chosen], label)
        if not reading.has_thresholds and reading.seen["label"].shape[1] > 1:
            raise bench.BenchError(
                f"{file.path}: its output '{label.name}' has {reading.seen['label'].shape[1]} "
                f"values for {reading.width} scores. Export it with one class for each input, or "
                "a 0 or 1 for each score."
            )
        # Otherwise the user has stated another rule than the label's.
        if reading.width == 1 or reading.has_thresholds != exclusive:
            return reading
    return tried(file.outputs[chosen], None)


def _label_for(file: ModelFile, chosen: str) -> Label | None:
    """The file's label output, if it is computed from the chosen scores and not another head."""
    root = file.root(file.outputs[chosen])
    if file.label_scores is not None:
        if file.root(file.outputs[file.label_scores]) == root:
            return file.labels[0]
        if file.classes:
            raise bench.BenchError(
                f"{file.path} names the classes of its output '{file.label_scores}', and not those "
                f"of '{chosen}'. Give --scores {file.label_scores}, or export '{chosen}' alone."
            )
        return None
    own = [label for label in file.labels if label.scores and file.root(label.scores) == root]
    unexplained = [label for label in file.labels if label.doubt or label.thresholded]
    if len(unexplained) + len(own[:1]) > 1:
        names = " or ".join(f"'{label.name}'" for label in (*own[:1], *unexplained))
        raise bench.BenchError(
            f"The decision of {file.path} could be its output {names}. Export it with one label."
        )
    if unexplained:
        return replace(unexplained[0], classes=unexplained[0].classes or file.classes)
    return own[0] if own else None


def _run(
    file: ModelFile, outputs: dict[str, str], label: Label | None, logits: Logits | None, x: Tensor
) -> _Reading:
    runtime = Runtime(file.graph, file.inlet, outputs, label)
    seen = {key: values.reshape(len(x), -1) for key, values in runtime(x).items()}
    return _Reading(runtime, label, logits, seen)


def _is_softmax(reading: _Reading) -> bool:
    """Over all of an input's scores, and over nothing else."""
    logits, own = reading.seen["scores"], reading.seen["squashed"]
    if logits.shape != own.shape or reading.width < 2:
        return False
    # The tolerance is that of half precision.
    expected, finite = logits.softmax(1), ~own.isnan().any(1)
    return any(torch.allclose(one[finite], expected[finite], atol=1e-2) for one in (own, own.exp()))


def _are_probabilities(reading: _Reading) -> bool:
    """Whether the scores look like probabilities. This guides only the search, not the decision."""
    label, scores = reading.label, reading.seen["scores"]
    if label is None or label.thresholded or reading.logits or not reading.has_thresholds:
        return False
    return bool(((scores >= 0) & (scores <= 1)).all())


def _translate(file: ModelFile, judged: Judged, doubt: str, x: Tensor) -> Searched:
    """Translates the graph to torch. If only the margin fails, the scores are still translated."""
    if "margin" in judged.runtime.outputs:
        try:
            return _translated(file, judged, ["scores", "margin"], doubt, x)
        except Untranslatable as cause:
            doubt = f"its margin cannot be translated to torch ({cause})"
    return _translated(file, judged, ["scores"], doubt, x)


@torch.no_grad()
def _translated(
    file: ModelFile, judged: Judged, keys: list[str], doubt: str, x: Tensor
) -> Searched:
    outputs, inlet = judged.runtime.outputs, file.inlet
    translation = Translation(file.graph, inlet.name, inlet.dtype, [outputs[key] for key in keys])
    searched = Searched(translation, judged, keys, doubt)
    try:
        searched(x[:2].clone())  # some limits show only on values
    except Untranslatable:
        raise
    except Exception as error:
        causes = [*getattr(error, "__notes__", ()), str(error).partition("\n")[0]]
        raise Untranslatable(": ".join(causes)) from error
    if inlet.batch is None or translation.branches:
        return searched
    freed = copy.copy(translation)
    freed.freed_of = inlet.batch
    free = Searched(freed, judged, keys, doubt)
    return free if agree(searched, free, x) else searched
