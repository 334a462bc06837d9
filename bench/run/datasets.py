"""From settings to the samples that are attacked and those that defences are fitted on."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from ..data.dataset import Dataset
from ..data.domain import Domain
from ..data.from_splits import require_judgeable
from ..data.lossless_arrays import read_for_models
from ..data.tabular.domain import TableDomain
from ..data.tabular.encoding import for_models
from ..data.tabular.from_file import read_feature_table
from ..data.user_data import read_dataset
from ..errors import BenchError
from ..knowledge.knowledge import Knowledge
from ..plugin.registry import Registry, parameters
from ..plugin.setups import TaskSetup
from .binding.channels import with_stated_channels
from .binding.decision_rule import with_stated_rule
from .binding.inputs import refuse_faint_inputs
from .mined_rules import mined_knowledge
from .model_metadata import schemas_of, shared_card
from .settings.settings import MINED, Settings

_HELD_OUT_SHARE = 0.25


def task_name(settings: Settings, registry: Registry) -> str:
    """The task, or "data" for a user's own."""
    if settings.task or settings.data:
        return (settings.task or "data").lower()
    if default := next((task.name for task in registry.tasks if task.default), None):
        return default
    raise BenchError("Say what to test on: --data FILE, or a --task that `bench list` shows.")


def data_root() -> Path | None:
    return Path(root) if (root := os.environ.get("BENCH_DATA")) else None


def folder_under(root: Path | None, name: str) -> Path | None:
    return root / name if root and (root / name).exists() else None


def load_dataset(settings: Settings, registry: Registry) -> Dataset:
    """The task's data or the user's, with the task's own knowledge."""
    if settings.data and not settings.data.exists():
        raise BenchError(f"--data: there is no {settings.data}. Check the path.")
    ask = partial(schemas_of, settings, registry)
    if settings.data and not settings.task and settings.features:
        return in_domain(read_feature_table(settings.data, settings.features, ask()), settings)
    if settings.data and not settings.task:
        card = shared_card(settings, registry)
        read = partial(read_dataset, settings.data, settings.image_size, card=card)
        return read_for_models(read, domain_of(settings), ask)
    task = registry.tasks.get(settings.task or task_name(settings, registry))
    folder = settings.data or folder_under(data_root(), task.name)
    params = parameters(task, settings.params)
    setup = TaskSetup(
        folder=folder, image_size=settings.image_size, params=params, features=settings.features
    )
    return in_domain(for_models(task.load(setup), ask), settings)


def in_domain(dataset: Dataset, settings: Settings) -> Dataset:
    """Applies `--bounds` and `--levels`, and refuses the flags of another kind of data."""
    if not isinstance(dataset.domain, TableDomain):
        if settings.features:
            raise BenchError("--features describes a table, and this task is none. Leave it out.")
        return replace(dataset, domain=domain_of(settings, dataset.domain))
    for name in ("bounds", "levels", "image_size"):
        if getattr(settings, name):
            raise BenchError(
                f"--{name.replace('_', '-')} does not apply to a table of features. Leave it out: "
                "the features file gives each feature its bounds and its kind."
            )
    return dataset


def domain_of(settings: Settings, own: Domain | None = None) -> Domain:
    """`own` with `--bounds`, `--levels` and `--channels`."""
    stated = settings.model_dump(include={"bounds", "levels", "channels"}, exclude_none=True)
    return replace(own or Domain(), **stated)


def with_rules(dataset: Dataset, settings: Settings) -> Dataset:
    """Applies `--rules` and `--compiler`."""
    knowledge = dataset.knowledge
    if settings.rules == MINED:
        knowledge, note = mined_knowledge(dataset, settings)
        dataset = replace(dataset, notes=(*dataset.notes, note))
    elif settings.rules:
        knowledge = _read_rules(dataset, settings.rules, settings)
    elif settings.compiler and knowledge is not None:
        knowledge = knowledge.recompiled(settings.compiler)
    if settings.rules and knowledge is not None and not knowledge.rules:
        cause = " ".join(knowledge.notes)
        raise BenchError(f"{settings.rules} allows every label vector. Check its names. {cause}")
    notes = () if knowledge is None else knowledge.notes
    return replace(dataset, knowledge=knowledge, notes=(*dataset.notes, *notes))


def _read_rules(dataset: Dataset, file: Path, settings: Settings) -> Knowledge:
    try:
        return Knowledge.from_file(file, dataset.labels.names, settings.compiler)
    except BenchError as error:
        if settings.attributes is None:
            raise
        advice = "Rules that name attributes go to the defence: --set DEFENSE.rules=FILE."
        raise BenchError(f"{error}\n{advice}") from error


def draw_samples(dataset: Dataset, settings: Settings, needs_validation: bool) -> Dataset:
    """The samples to attack, in the layout and with the decision rule that the user has stated."""
    dataset = with_stated_channels(dataset, settings.channels)
    dataset = with_stated_rule(dataset, settings.exclusive)
    if needs_validation:
        dataset = with_validation(dataset)
    elif settings.rules == MINED and not dataset.train:
        dataset = with_validation(dataset, "--rules mined")
    dataset = with_samples(dataset, settings.samples)
    if not settings.bounds:
        refuse_faint_inputs(dataset)
    return dataset


def with_validation(dataset: Dataset, needed_by: str = "A defence") -> Dataset:
    """Holds out test samples for the defences if there is no validation data."""
    if dataset.val is not None and len(dataset.val):
        return dataset
    total = len(dataset.test)
    held = int(total * _HELD_OUT_SHARE)
    if held < 2:
        raise BenchError(
            f"{needed_by} needs validation data, and {total} samples are too few to hold some "
            "out. Give x_val and y_val."
        )
    # Drawn at random, since files are often sorted by class; the rest keep their order.
    order = torch.randperm(total, generator=torch.Generator().manual_seed(0))
    note = f"Defences are fitted on a fixed hold-out of {held} samples, which are not attacked."
    return replace(
        dataset,
        val=dataset.test[order[:held]],
        test=dataset.test[order[held:].sort().values],
        notes=(*dataset.notes, note),
    )


def with_samples(dataset: Dataset, samples: int | None) -> Dataset:
    test = dataset.test if dataset.keep_order else dataset.test.shuffled()
    if len(test) == 0:
        raise BenchError("The test data is empty. Give at least one sample.")
    test = test[: samples or dataset.samples]
    require_judgeable(test, dataset.labels)
    notes = dataset.notes
    if dataset.keep_order and len(test) < len(dataset.test):
        taken, there = (
            dataset.labels.of_main(s.y).amax(0).eq(1).sum() for s in (test, dataset.test)
        )
        if taken < there:
            notes += (
                f"The first {len(test)} samples hold only {taken} of the data's {there} classes. "
                "Raise --samples, or shuffle data that is sorted by class.",
            )
    return replace(dataset, test=test, notes=notes, spare_samples=len(dataset.test) - len(test))
