"""The settings and the data of a call from Python, as `evaluate` and `harden` take them."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pandas import DataFrame

from ..data.dataset import Dataset
from ..data.domain import Domain
from ..data.lossless_arrays import column_names, in_columns, read_for_models
from ..data.model_card import ModelCard
from ..data.tabular.from_frames import Given, tabular_dataset
from ..data.user_data import dataset_from_arrays
from ..errors import BenchError
from ..knowledge.knowledge import Knowledge
from ..knowledge.label_lookup import folded
from ..plugin.registry import Registry
from .datasets import domain_of, in_domain
from .model_metadata import schemas_of, shared_card
from .settings.settings import Settings, settings_from

Features = Path | str | dict[str, Any] | None
Rules = Knowledge | Path | str | None

_NOT_FROM_PYTHON = ("task", "data", "weights")


def python_settings(
    caller: str, model: Any, keywords: dict[str, Any], features: Features, rules: Rules
) -> Settings:
    """Features and rules are settings only where they are files."""
    if model is None:
        raise BenchError("The model is None. Give a torch.nn.Module, or a model's file.")
    if misplaced := [name for name in _NOT_FROM_PYTHON if name in keywords]:
        raise BenchError(f"{caller} takes a ready model and its data, so not '{misplaced[0]}'.")
    if torch.get_default_dtype() != torch.float32:
        raise BenchError("bench works in float32. Call torch.set_default_dtype(torch.float32).")
    files = {"rules": None if isinstance(rules, Knowledge) else rules}
    files["features"] = None if isinstance(features, dict) else features
    settings = settings_from(keywords | files)
    if settings.export and not settings.out:
        raise BenchError(
            "export writes files, so name their folder with out=. The fitted modules are also in "
            "the `systems` of what evaluate returns."
        )
    return settings


def python_dataset(
    given: Given,
    *,
    labels: Any,
    main: Any,
    features: Features,
    rules: Rules,
    model: Any,
    surrogate: Any,
    settings: Settings,
    registry: Registry,
) -> Dataset:
    x, meaning = given[""][0], {"labels": labels, "main": main, "exclusive": settings.exclusive}
    ask = partial(schemas_of, settings, registry, model, surrogate)
    # A frame of numbers alone is an array, unless `features` says otherwise.
    if features is not None or (isinstance(x, DataFrame) and x.to_numpy().dtype == object):
        dataset = in_domain(tabular_dataset(given, features or {}, meaning, ask()), settings)
    else:
        read = partial(_from_arrays, given, meaning, shared_card(settings, registry, model))
        dataset = read_for_models(read, domain_of(settings), ask, column_names(x))
    compiled = rules if isinstance(rules, Knowledge) else None
    if compiled is not None:
        _refuse_other_labels(compiled, dataset.labels.names, named=labels is not None)
    arguments: dict[str, Any] = {}
    for part, (inputs, truth) in given.items():
        arguments |= {f"x{part}": inputs, f"y{part}": truth}
    arguments |= {"labels": labels, "main": main, "rules": compiled, "surrogate": surrogate}
    arguments["features"] = features if isinstance(features, dict) else None
    names = tuple(name for name, value in arguments.items() if value is not None)
    return replace(dataset, knowledge=compiled, python_arguments=names)


def _from_arrays(
    given: Given, meaning: dict[str, Any], card: ModelCard | None, domain: Domain
) -> Dataset:
    arrays: dict[str, Any] = {}
    names = column_names(given[""][0])
    for part, (x, y) in given.items():
        arrays |= {f"x{part}": in_columns(x, names, f"x{part}"), f"y{part}": y}
    return dataset_from_arrays(**arrays, **meaning, domain=domain, card=card)


def _refuse_other_labels(knowledge: Knowledge, names: tuple[str, ...], named: bool) -> None:
    own = knowledge.labels
    if len(own) != len(names) or (named and [*map(folded, own)] != [*map(folded, names)]):
        raise BenchError(
            f"The rules were compiled for the {len(own)} labels {', '.join(own[:5])}…, but the "
            f"data has the {len(names)} labels {', '.join(names[:5])}…. Compile them for those."
        )
