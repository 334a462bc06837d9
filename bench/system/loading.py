"""The models of a run, trained or loaded, each with its surrogate."""

import inspect
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from ..cache.code import code_digest, file_digest
from ..cache.digests import digest, weights_digest
from ..data.dataset import Dataset
from ..errors import BenchError
from ..plugin.classifier import Classifier
from ..plugin.entries import Model
from ..plugin.files import import_file
from ..plugin.registry import Registry, parameters
from ..plugin.setups import ModelSetup
from ..run.settings import Settings
from .copying import as_classifier
from .networks import built_network, trained_network
from .user import load_function, load_weights


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A classifier under test, or a surrogate."""

    name: str
    title: str
    network: nn.Module
    code: str
    """A hash of what defines the network, beside its weights."""
    family: str
    twin: str = ""
    entry: Model | None = None


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """A subject as the host runs it."""

    subject: Subject
    classifier: Classifier
    weights: str

    @property
    def fingerprint(self) -> str:
        return digest(self.weights, self.subject.code)


def given_subject(network: nn.Module, name: str) -> Subject:
    """A module that was handed over in Python."""
    if not isinstance(network, nn.Module):
        raise BenchError(f"The {name} must be a torch.nn.Module, not {type(network).__name__}.")
    code = code_digest(inspect.unwrap(type(network)), nearest=True)
    return Subject(name=name, title=name, network=network, code=code, family=name)


@dataclass(frozen=True)
class Workshop:
    """Builds, loads and trains models for one data set."""

    dataset: Dataset
    settings: Settings
    registry: Registry
    device: torch.device

    def subjects(self) -> list[Subject]:
        names = self.settings.model or self.dataset.models
        if not names:
            raise BenchError(
                "Say which model to test: --model FILE.py:FUNCTION, a timm name, or one that "
                "`bench list` shows."
            )
        if self.settings.weights and len(names) > 1:
            raise BenchError("--weights belongs to one model. Name it with --model.")
        subjects = [self.subject(name, self.settings.weights) for name in names]
        if len({subject.name for subject in subjects}) < len(subjects):
            raise BenchError("Two of the models have the same name. Rename one function.")
        return subjects

    def subject(self, typed: str, weights: Path | None, surrogate: bool = False) -> Subject:
        file, _, function = typed.rpartition(":")
        if typed.endswith(".py"):
            raise BenchError(f"Name the function that returns the model, as in {typed}:build.")
        if file.endswith(".py"):
            network = load_function(typed)
            code = digest(file_digest(import_file(Path(file).expanduser())), function)
            subject = Subject(
                name=function, title=function, network=network, code=code, family=function
            )
        else:
            subject = self._registered(self._entry(typed), weights is None, surrogate)
        if weights:
            try:
                load_weights(subject.network, weights)
            except BenchError as error:
                if not subject.name.startswith("timm:"):
                    raise
                advice = f"For another number of classes, add --set {subject.name}.classes=N."
                raise BenchError(f"{error} {advice}") from error
        return subject

    def surrogate_name(self, subject: Subject) -> str:
        """The plain model that can be trained to stand in for this one. Empty if there is none."""
        trainable = subject.entry and subject.entry.train and self.dataset.train is not None
        return subject.family if trainable else ""

    def prepared(self, subject: Subject, probe_size: int) -> Prepared:
        x = self.dataset.test[:probe_size].inputs()
        classifier = as_classifier(subject.network, self.dataset.labels, x, self.device)
        return Prepared(subject=subject, classifier=classifier, weights=weights_digest(classifier))

    def _entry(self, typed: str) -> Model:
        models = self.registry.models
        if typed not in models and "timm" in models and _is_timm_name(typed):
            typed = f"timm:{typed}"
        return models.get(typed)

    def _registered(self, entry: Model, train: bool, surrogate: bool) -> Subject:
        setup = ModelSetup(
            dataset=replace(self.dataset, test=self.dataset.test[:0]),
            input_shape=tuple(self.dataset.test[:1].inputs().shape[1:]),
            params=parameters(entry, self.dataset.params, self.settings.params),
            seed=self.settings.seed,
            surrogate=surrogate,
            device=self.device,
        )
        if train and entry.name.startswith("timm:") and setup.params.classes:
            raise BenchError(f"With `classes` set, {entry.name} is untrained. Give its weights.")
        return Subject(
            name=entry.name,
            title=entry.title or entry.name,
            network=(trained_network if train else built_network)(entry, setup),
            code=digest(entry.version, code_digest(entry.build), setup.params.model_dump()),
            family=entry.surrogate or entry.name,
            twin=entry.twin,
            entry=entry,
        )


def _is_timm_name(name: str) -> bool:
    import timm

    return bool(timm.is_model(name))
