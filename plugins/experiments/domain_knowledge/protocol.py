"""How each task is run at each size, and what the paper publishes for it."""

import tomllib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import bench

TASKS = ("digits", "animals", "cifar100", "pascal_part")

_PHOTOS = ("animals", "pascal_part")
_PAPER_SIDE = 224
_SMALL_SIDE = 64
_SMALL_CIFAR = 10_000
_BATCH_SIZE = 64


def for_each_task(
    name: str,
    title: str,
    summary: str,
    run: Callable[[str, bench.ExperimentSetup], str],
    seconds: Callable[[str, bench.ExperimentSetup], float],
    in_all: tuple[str, ...] = (),
) -> bench.Experiment:
    """The family `name:TASK`. The bare name runs on digits."""

    def variant(typed: str) -> bench.Experiment:
        if (task := typed.lower()) not in TASKS:
            raise bench.BenchError(f"There is no {name}:{typed}. Choose from: {', '.join(TASKS)}.")
        return replace(
            family,
            name=f"{name}:{task}",
            title=f"{title}: {task}",
            run=partial(run, task),
            seconds=partial(seconds, task),
        )

    family = bench.Experiment(
        name=name,
        summary=f"Melacci et al., {summary}; {name}:TASK for another task than digits",
        run=partial(run, TASKS[0]),
        in_all=in_all,
        variant=variant,
        default_variant=TASKS[0],
    )
    return family


def data_settings(task: str, size: str, split: int = 0) -> dict[str, Any]:
    params: dict[str, Any] = {"split": split}
    if task == "digits":
        return {"params": {task: params}}
    if size == "paper":
        return {"params": {task: params | {"schedule": "paper"}}}
    if task == "cifar100":
        params["train_images"] = _SMALL_CIFAR
    return {"params": {task: params}, "image_size": _SMALL_SIDE}


def radius(task: str, size: str, dataset: bench.Dataset) -> float:
    """The paper's ε. On smaller photos it shrinks so that each pixel may change as much."""
    if size == "small" and task in _PHOTOS:
        return round(dataset.eps[0] * _SMALL_SIDE / _PAPER_SIDE, 2)
    return dataset.eps[0]


def at_budget(budget: str) -> str:
    """The end of a caption."""
    bound = " Every figure under attack is then an upper bound." if budget == "quick" else ""
    return f"at the {budget} budget.{bound}"


def published(task: str) -> dict[str, dict[str, Any]]:
    """The tables `lambda`, `clean` and `attacks`, as far as the paper has them for this task."""
    tables = tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))
    return {name: tables.get(task, {}).get(name, {}) for name in ("lambda", "clean", "attacks")}


def constrained_models(dataset: bench.Dataset) -> list[str]:
    return [model for model in dataset.models if model.endswith("+c")]


def logits_of(network: nn.Module, batches: Iterable[Tensor], device: torch.device) -> Tensor:
    with torch.no_grad():
        return torch.cat([network(x.to(device)).cpu() for x in batches])


def inputs_of(split: bench.Split) -> Iterable[Tensor]:
    return (batch.inputs() for batch in split.batches(_BATCH_SIZE))
