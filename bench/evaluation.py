"""`bench run` from Python."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, overload

import torch

from .errors import exit_is_an_error
from .report.repeats import Repeats
from .report.result import Result
from .run.plugin_selection import checked_registry
from .run.python_data import Features, Rules, python_dataset, python_settings
from .run.runner import run
from .run.seeds import at_seed, run_seeds
from .runtime.seeding import seeded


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
    features: Features = None,
    rules: Rules = None,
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
    keywords = settings | {"exclusive": exclusive}
    chosen = python_settings("evaluate", model, keywords, features, rules)
    first = at_seed(chosen, min(chosen.seed))
    registry = checked_registry(first)
    with ExitStack() as stack:
        stack.enter_context(seeded(first.only_seed))
        dataset = python_dataset(
            {"": (x, y), "_val": (x_val, y_val), "_train": (x_train, y_train)},
            labels=labels,
            main=main,
            features=features,
            rules=rules,
            model=model,
            surrogate=surrogate,
            settings=first,
            registry=registry,
        )
        scratch = None if chosen.out else Path(stack.enter_context(TemporaryDirectory()))
        here = chosen.model_copy(update={"task": "data"})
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
