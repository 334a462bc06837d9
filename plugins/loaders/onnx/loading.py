"""Loads an ONNX file's outputs and metadata, before its signature is settled."""

from dataclasses import replace
from functools import partial
from hashlib import sha256

import bench

from ..exported_system import with_metadata
from ..model_files import file_named
from .binding import bind
from .heads import Candidates
from .reading import ModelFile, file_of, read
from .runtime import Runtime
from .token_ids import refuse_token_ids
from .unnamed_labels import unnamed_decisions


def load(setup: bench.LoaderSetup) -> bench.Loaded:
    file = read(file_named(setup.source), setup.trusted)
    refuse_token_ids(file, setup)
    count = len(setup.dataset.labels.names)
    if decisions := unnamed_decisions(file, setup.input_shape, count):
        file = file_of(file.path, file.graph, decisions)
    outputs = dict(file.outputs)
    if file.label_scores is not None:
        # A classifier's own scores may be one for two classes, or one for each pair.
        outputs[file.label_scores] = str(file.labels[0].scores)
    runtime = Runtime(file.graph, file.inlet, outputs)
    runtime.session()  # so that a damaged file is refused as one
    signature = bench.Signature(
        dtype=file.inlet.dtype,
        channels=file.inlet.channels_of(setup.input_shape),
        scores=file.label_scores if len(outputs) > 1 else None,
        exclusive=_is_exclusive(file, setup.input_shape),
    )
    loaded = bench.Loaded(
        name=file.path.stem,
        judged=Candidates(runtime),
        classes=file.classes,
        signature=signature,
        digest=sha256(file.graph.model.SerializeToString()).hexdigest(),  # with external weights
    )
    stored = {entry.key: entry.value for entry in file.graph.model.metadata_props}
    loaded = with_metadata(loaded, stored.get("bench"), file.path, setup.dataset)
    return replace(loaded, bind=partial(bind, file, setup, loaded))


def _is_exclusive(file: ModelFile, shape: tuple[int, ...]) -> bool | None:
    """By the label: one class for each input, or a 0 or 1 for each score."""
    if not file.labels:
        return None
    label, *others = file.labels
    if all(one.scores and not one.thresholded for one in file.labels):
        return True
    if others:
        return None
    # Exporters declare a label's shape wrongly, so it is looked at.
    x = file.inlet.zeros(shape)
    label = replace(label, classes=label.classes or file.classes)
    if Runtime(file.graph, file.inlet, {}, label)(x)["label"].numel() > len(x):
        return False
    return None if label.thresholded else True
