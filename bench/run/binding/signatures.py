"""Settles each model's signature: from the settings, then from the model, then from the data."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import torch

from ...cache.data_hash import digest
from ...data.dataset import Dataset
from ...data.model_classes import in_classes_of, with_output_count
from ...data.tabular.domain import TableDomain
from ...errors import BenchError, explained
from ...model.named_outputs import ONLY, ChosenOutputs
from ...model.signature import NO_MARGIN, Signature
from ...model.token_ids import refuse_token_ids
from ...model.trial_calls import Caller
from ...plugin.loaded import Loaded
from ...system.model_factory import LoadedModel, errors_naming
from ..settings.settings import Settings
from .channels import with_channel_axis
from .colour import with_colour
from .decision_rule import with_decision_rule
from .inputs import require_table_width, require_whole_inputs
from .outputs import Choice, choose_outputs


def bind(
    dataset: Dataset,
    models: Sequence[LoadedModel],
    surrogates: Sequence[LoadedModel],
    settings: Settings,
    device: torch.device,
) -> tuple[Dataset, list[LoadedModel], list[LoadedModel]]:
    """The data as the models take it, and each model with its signature.

    All rows share their inputs, labels and decision rule. A surrogate changes none of those.
    """
    everyone = [*models, *surrogates]
    callers = []
    for model in everyone:
        with errors_naming(model, everyone):
            refuse_token_ids(model.network, dataset, device)
            require_whole_inputs(model.loaded.signature.dtype, dataset.domain)
            callers.append(Caller(model.network, device, settings.batch_size))
            require_table_width(callers[-1], dataset)
    tested = {model.name: caller for model, caller in zip(models, callers, strict=False)}
    dataset = in_classes_of(dataset, {model.name: model.loaded.classes for model in models})
    dataset = with_colour(dataset, tested)
    choices = []
    for model, caller in zip(everyone, callers, strict=True):
        with errors_naming(model, everyone):
            choices.append(choose_outputs(model, caller, dataset, settings))
    if settings.margin not in (None, NO_MARGIN) and not any(one.margin for one in choices):
        raise BenchError(f"--margin {settings.margin}: the model has one output. Leave it out.")
    dataset = with_output_count(dataset, choices[0].width)
    dataset = with_channel_axis(dataset, models, callers)
    dataset = with_decision_rule(dataset, list(zip(models, callers, choices, strict=False)))
    bound = []
    for model, choice in zip(everyone, choices, strict=True):
        with errors_naming(model, everyone):
            bound.append(_bound(model, choice, dataset))
    return dataset, bound[: len(models)], bound[len(models) :]


def _bound(model: LoadedModel, choice: Choice, dataset: Dataset) -> LoadedModel:
    """Its signature is what it says of itself, with its chosen outputs and what all rows share."""
    own, domain = model.loaded.signature, dataset.domain
    signature = replace(
        own,
        scores=choice.scores or None,
        margin=choice.margin,
        shape=tuple(dataset.test[:1].inputs().shape[1:]),
        channels=domain.channels,
        dtype=own.dtype or "float32",
        columns=own.columns or (domain.columns if isinstance(domain, TableDomain) else None),
        classes=dataset.labels.names,
        exclusive=dataset.labels.exclusive,
    )
    loaded = replace(_reading_only(model.loaded, choice, signature), signature=signature)
    return replace(model, loaded=loaded, code=digest(model.code, repr(asdict(signature))))


def _reading_only(loaded: Loaded, choice: Choice, signature: Signature) -> Loaded:
    """The model with the chosen scores, and the margin if it has one."""
    if loaded.bind is not None:
        with explained("Its loader failed", "Check that the model is whole, or save it again."):
            return loaded.bind(signature)
    if choice.scores == ONLY or choice.is_usual:
        return loaded
    judged, searched = (
        None if module is None else ChosenOutputs(module, choice.scores, choice.margin)
        for module in (loaded.judged, loaded.searched)
    )
    return replace(loaded, judged=judged or loaded.judged, searched=searched)
