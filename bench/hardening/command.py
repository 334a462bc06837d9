"""Hardens one model into a folder, and ends with a paired run of it before and after."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from ..data.dataset import Dataset
from ..errors import BenchError
from ..evidence.manifest import NO_DEFENSE, WORST_CASE
from ..model.checkpoint_files import file_and_key
from ..plugin.registry import Registry
from ..report.result import Result
from ..run.exporting import draft_files
from ..run.job import prepare
from ..run.model_loading import Checkpoints, factory_for
from ..run.runner import run_job
from ..run.settings.settings import Settings
from ..run.unused_settings import unused_settings
from ..runtime.progress import quietly, say, warn
from ..storage.run_folder import locked
from .folder import WEIGHTS, HardeningFolder
from .noise import settle_noise
from .record import Record
from .setup import training_run_for

BEFORE, AFTER = "before", "after"
_TEST_SAMPLES = 300
"""Unless the task or `--samples` says otherwise. They give the worst case to about ±5 points."""


@dataclass(frozen=True)
class Hardened:
    network: nn.Module
    record: Record
    result: Result | None
    """The paired run, if there is test data."""


def harden_into(
    settings: Settings,
    flags: dict[str, Any],
    registry: Registry,
    dataset: Dataset,
    model: Any = None,
    tested: bool = True,
) -> Hardened:
    """`flags` are those of the `Recipe`. `model` is given in Python, or else by the settings.

    Unless the data is `tested`, its test split is training data, which shows how to read the model.
    """
    settings, recipe, vote = settle_noise(settings, flags, registry, dataset)
    if settings.out is None:
        raise BenchError("Say where the hardened weights go: --out DIR.")
    if dataset.train is None:
        raise BenchError(
            "Hardening needs training data, and never trains on the test data. Add x_train and "
            "y_train to an .npz file, or put photos or rows into the splits train and test."
        )
    if len(settings.seed) > 1:
        raise BenchError("Hardening takes one --seed. Give each seed a command and an --out.")
    source, weights = _one_model(settings, dataset, model)
    folder = HardeningFolder(settings.out)
    if weights and file_and_key(weights)[0].resolve() == folder.weights.resolve():
        raise BenchError(f"Hardening would overwrite --weights {weights}. Give another --out.")
    settings = settings.model_copy(update={"attack": _attacks(settings)})
    dataset = replace(dataset, samples=dataset.samples or _TEST_SAMPLES)

    with quietly(settings.quiet):
        # The whole job is prepared first, so that a mistake in any flag is found before training.
        job = prepare(settings, registry, dataset, Checkpoints(source, {BEFORE: weights}))
        for sentence in unused_settings(settings, job):
            warn(sentence)
        training = training_run_for(job, settings, recipe, vote, dataset, tested, folder)
        if model is None and not weights:
            _refuse_own_source(folder, job.models.unbound[0].network)
        if settings.export:
            with TemporaryDirectory() as scratch:
                draft_files(job, settings.export, Path(scratch))
        with locked(folder.path):
            record = training.record = folder.claim(training.record, settings.overwrite)
            if folder.is_finished(record):
                say(f"The model is already hardened, in {folder.weights}.")
            else:
                record = training.finish()
        del job, training  # they hold several copies of the model
        if not tested:
            factory = factory_for(dataset, settings, registry)
            return Hardened(factory.load(source, folder.weights).network, record, None)
        # Both rows are loaded afresh, so that the run measures the file that the user gets.
        both = Checkpoints(source, {BEFORE: weights, AFTER: folder.weights})
        job = prepare(settings, registry, dataset, both)
    described = {
        "before": BEFORE,
        "after": AFTER,
        "method": recipe.method,
        "steps": record.step,
        "chosen_step": record.chosen.step,
        "max_clean_drop": recipe.max_clean_drop,
        "weights": WEIGHTS,
        "defense": vote or NO_DEFENSE,
    }
    result = run_job(settings, replace(job, hardening=described))
    return Hardened(job.models.unbound[1].network, record, result)


def _one_model(settings: Settings, dataset: Dataset, given: Any) -> tuple[Any, Path | None]:
    """The model's source, and its checkpoint if it has one."""
    sources = [given] if given is not None else settings.model or dataset.models
    if len(sources) != 1 or isinstance(given, dict | list | tuple):
        choices = f", such as {sources[0]}" if sources and given is None else ""
        raise BenchError(f"Hardening takes one model at a time. Name one with --model{choices}.")
    weights = settings.weights or (None,)
    if len(weights) > 1:
        raise BenchError("Hardening starts from one checkpoint. Give --weights once.")
    return sources[0], weights[0]


def _refuse_own_source(folder: HardeningFolder, network: nn.Module) -> None:
    """For a function that builds the model and loads its weights too."""
    if folder.has_trained_weights_of(network):
        raise BenchError(
            f"The model has the weights of {folder.weights}, which hardening would overwrite. "
            "Give another --out."
        )


def _attacks(settings: Settings) -> tuple[str, ...]:
    """`worst-case`, and any that the user has named."""
    named = settings.attack if "attack" in settings.model_fields_set else ()
    return tuple(dict.fromkeys((*named, WORST_CASE)))
