"""`bench run` from Python."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

import torch
from pandas import DataFrame

from .data.dataset import Dataset
from .data.domain import Domain
from .data.lossless_arrays import column_names, in_columns, read_for_models
from .data.model_card import ModelCard
from .data.tabular.from_frames import Given, tabular_dataset
from .data.user_data import dataset_from_arrays
from .errors import BenchError, exit_is_an_error
from .knowledge.knowledge import Knowledge
from .knowledge.label_lookup import folded
from .report.repeats import Repeats
from .report.result import Result
from .run.datasets import domain_of, in_domain
from .run.model_metadata import schemas_of, shared_card
from .run.plugin_selection import checked_registry
from .run.runner import run
from .run.seeds import at_seed, run_seeds
from .run.settings.settings import settings_from
from .runtime.seeding import seeded

_NOT_FROM_PYTHON = ("task", "data", "weights")


@overload
def evaluate(model: Any, x: Any, y: Any = None, *, seed: int = 0, **settings: Any) -> Result: ...


@overload
def evaluate(
    model: Any, x: Any, y: Any = None, *, seed: Sequence[int] | str, **settings: Any
) -> Result | Repeats: ...


@exit_is_an_error()
@torch.inference_mode(False)
def evaluate(
    model: Any,
    x: Any,
    y: Any = None,
    *,
    x_val: Any = None,
    y_val: Any = None,
    x_train: Any = None,
    y_train: Any = None,
    labels: Any = None,
    main: Any = None,
    exclusive: bool | None = None,
    features: Path | str | dict[str, Any] | None = None,
    rules: Knowledge | Path | str | None = None,
    surrogate: Any = None,
    **settings: Any,
) -> Result | Repeats:
    """Does what `bench run` does, on a copy of `model`.

    `model` is a torch module, whatever `--model` or a loader takes, or a list or dict of those.
    The data arguments are those of an `.npz`, as tensors or arrays. A torch `Dataset` or
    `DataLoader` takes the place of an `x` with its `y`. With `features`, a features file or its
    content as a dict, each `x` is a data frame. `settings` are the command's flags
    (`defense="nr"`, `norm="linf"`, `eps=8 / 255`) and `params`, a plugin's parameters by its name.
    Nothing is left on disk unless `out` names a folder. Several seeds give `Repeats`, which holds
    a `Result` for each.
    """
    if model is None:
        raise BenchError("The model is None. Give a torch.nn.Module, or a model's file.")
    if misplaced := [name for name in _NOT_FROM_PYTHON if name in settings]:
        raise BenchError(f"evaluate takes a ready model and its data, so not '{misplaced[0]}'.")
    if torch.get_default_dtype() != torch.float32:
        raise BenchError("bench works in float32. Call torch.set_default_dtype(torch.float32).")
    compiled = rules if isinstance(rules, Knowledge) else None
    files = {"rules": rules if compiled is None else None}
    files["features"] = None if isinstance(features, dict) else features
    chosen = settings_from(settings | files | {"exclusive": exclusive})
    if chosen.export and not chosen.out:
        raise BenchError(
            "export writes files, so name their folder with out=. The fitted modules are also in "
            "the result's `systems`."
        )
    first = at_seed(chosen, min(chosen.seed))
    registry = checked_registry(first)
    given = {"": (x, y), "_val": (x_val, y_val), "_train": (x_train, y_train)}
    meaning = {"labels": labels, "main": main, "exclusive": exclusive}
    ask = partial(schemas_of, first, registry, model, surrogate)
    with ExitStack() as stack:
        stack.enter_context(seeded(first.only_seed))
        # A frame of numbers alone is an array, unless `features` says otherwise.
        if features is not None or (isinstance(x, DataFrame) and x.to_numpy().dtype == object):
            dataset = in_domain(tabular_dataset(given, features or {}, meaning, ask()), chosen)
        else:
            read = partial(_from_arrays, given, meaning, shared_card(first, registry, model))
            dataset = read_for_models(read, domain_of(chosen), ask, column_names(x))
        if compiled is not None:
            _refuse_other_labels(compiled, dataset.labels.names, named=labels is not None)
        scratch = None if chosen.out else Path(stack.enter_context(TemporaryDirectory()))
        here = chosen.model_copy(update={"task": "data"})
        arguments = {"x": x, "y": y, "x_val": x_val, "y_val": y_val}
        arguments |= {"x_train": x_train, "y_train": y_train}
        arguments |= {"labels": labels, "main": main, "rules": compiled, "surrogate": surrogate}
        arguments["features"] = features if isinstance(features, dict) else None
        names = tuple(name for name, value in arguments.items() if value is not None)
        dataset = replace(dataset, knowledge=compiled, python_arguments=names)
        if len(chosen.seed) == 1:
            result = run(here, registry, dataset, model, surrogate, scratch)
            return _in_memory(result) if scratch else result
        repeats = run_seeds(here, registry, dataset, model, surrogate, scratch)
        if not scratch:
            return repeats
        return Repeats({seed: _in_memory(one) for seed, one in repeats.runs.items()}, None)


def _in_memory(result: Result) -> Result:
    """For a run whose folder is about to be removed."""
    kept = result.examples if result.manifest.settings["keep_adversarial"] else None
    return replace(result, folder=None, _examples=kept)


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
