"""The networks of a run, trained or loaded, before any defence."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..cache.code_hash import code_digest, file_digest
from ..cache.data_hash import digest
from ..data.dataset import Dataset
from ..entry import Entry, Params
from ..errors import BenchError
from ..evidence.manifest import Origin
from ..model.checkpoint_files import file_and_key
from ..model.checkpoints import load_weights
from ..model.copying import deep_copy
from ..model.queried.function import Function
from ..plugin.entries import Model
from ..plugin.loaded import Loaded
from ..plugin.registry import Registry, parameters
from ..plugin.setups import LoaderSetup, ModelSetup
from ..plugin.user_files import import_file
from ..threat.ball import Ball
from ..training.trained_models import Trainer, built_network, trained_network
from .loader_calls import loaded_by, loader_of, refuse_unread
from .model_function import as_function, load_function
from .origins import origin_of
from .row_names import distinct


@dataclass(frozen=True, kw_only=True)
class LoadedModel:
    """A model to test, with the name of its row."""

    name: str
    loaded: Loaded
    code: str = ""
    """A hash of what built the network. The system adds its weights and its layers' code."""
    entry: Model | None = None
    loader: str = ""
    """The name of the one that read it, if any."""
    origin: Origin | None = None

    @property
    def takes_checkpoint(self) -> bool:
        return self.loaded.searched is None and bool(self.network.state_dict())

    @property
    def network(self) -> nn.Module:
        return self.loaded.judged

    @property
    def title(self) -> str:
        unchanged = self.entry is not None and self.entry.name == self.name
        return (unchanged and self.entry and self.entry.title) or self.name

    @property
    def family(self) -> str:
        """The plain model of the same architecture."""
        return (self.entry.surrogate or self.entry.name) if self.entry else self.name


@dataclass(frozen=True, kw_only=True)
class ModelFactory:
    """Builds, loads and trains networks for one data set, and holds what fitting them needs."""

    dataset: Dataset
    registry: Registry
    device: torch.device
    seed: int
    params: dict[str, dict[str, Any]]
    reject_rate: float
    batch_size: int | None
    draws: int
    trust_model: bool = False
    queries: int | None = None
    """The limit for each sample, if there is one."""
    sources: tuple[str, ...] = ()
    """The text of each model and surrogate that the run names."""
    ball: Ball | None = None
    """The run's largest, at whose scale gradients are tested."""
    whole_ball: Ball | None = None
    """The run's norm, for the defences."""
    trainer: Trainer | None = None
    read_at_first: tuple[str, ...] = ()
    """The files that the models read when first called, and may have kept in memory since."""

    def parameters(self, entry: Entry) -> Params:
        return parameters(entry, self.dataset.params, self.params)

    def load_all(
        self, names: Sequence[str] | None, weights: Sequence[Path] = (), surrogate: bool = False
    ) -> list[LoadedModel]:
        """The named models, or else the task's. One model may have several checkpoints."""
        if not (names := names or self.dataset.models):
            raise BenchError(
                "Say which model to test: --model FILE.onnx, FILE.py:FUNCTION, "
                "or one that `bench list` shows."
            )
        if len(names) == 1 and len(weights) > 1:
            models = [self.load(names[0], path, surrogate) for path in weights]
            rows = distinct([_row_of(path) for path in weights], weights)
        elif len(weights) in (0, len(names)):
            models = [
                self.load(name, path, surrogate) for name, path in zip_longest(names, weights)
            ]
            rows = distinct([model.name for model in models], names)
        else:
            kind, flag = ("surrogate", "surrogate-weights") if surrogate else ("model", "weights")
            raise BenchError(
                f"There are {len(names)} {kind}s and {len(weights)} --{flag}. Name one {kind} with "
                f"--{kind}, or give one checkpoint for each, in the same order."
            )
        return [replace(model, name=row) for model, row in zip(models, rows, strict=True)]

    def trainable(
        self, names: Sequence[str], with_surrogates: bool
    ) -> list[tuple[Model, ModelSetup]]:
        """The registered models among them that `load` would train, each with its setup."""
        if self.dataset.train is None:
            return []
        known = self.registry.models
        entries = [e for name in names if name in known and (e := known.get(name)).train]
        wanted = [(entry, False) for entry in entries]
        if with_surrogates:
            plain = dict.fromkeys(entry.surrogate or entry.name for entry in entries)
            wanted += [(known.get(name), True) for name in plain if name in known]
        return [(entry, self._setup(entry, False, surrogate)) for entry, surrogate in wanted]

    def load_given(self, given: Any, surrogate: bool = False) -> list[LoadedModel]:
        """What `bench.evaluate` takes: a model, a list of them, or a dict of them by name."""
        if not isinstance(given, dict | list | tuple):
            return [self.load(given, surrogate=surrogate)]
        if not given:
            raise BenchError("The list of models is empty. Give at least one.")
        sources = list(given.values() if isinstance(given, dict) else given)
        models = [self.load(source, surrogate=surrogate) for source in sources]
        names = list(map(str, given)) if isinstance(given, dict) else [m.name for m in models]
        rows = distinct(names, sources)
        return [replace(model, name=row) for model, row in zip(models, rows, strict=True)]

    def load(
        self, source: Any, weights: Path | None = None, surrogate: bool = False
    ) -> LoadedModel:
        """`source` is the text after `--model`, or a Python object."""
        source = str(source) if isinstance(source, Path) else source
        file, _, function = source.rpartition(":") if isinstance(source, str) else ("", "", "")
        if isinstance(source, str) and source.endswith(".py") and "://" not in source:
            raise BenchError(f"Name the function that returns the model, as in {source}:build.")
        if file.endswith(".py"):
            model = self._from(load_function(source), bool(weights), surrogate, source)
            code = digest(file_digest(import_file(Path(file).expanduser())), function)
            model = replace(model, name=function, code=code + model.code)
        else:
            model = self._from(source, bool(weights), surrogate)
        if weights:
            flag = "--surrogate-weights" if surrogate else "--weights"
            if not model.takes_checkpoint:
                raise BenchError(f"{model.name} takes no checkpoint. Leave out {flag}.")
            if model.entry is None:  # the module may be the caller's own, or another row's too
                model = replace(
                    model, loaded=replace(model.loaded, judged=deep_copy(model.network))
                )
            try:
                load_weights(model.network, weights, flag)
            except BenchError as error:
                advice = model.entry.weights_advice if model.entry else ""
                raise BenchError(f"{error} {advice}".strip()) from error
        return replace(model, origin=origin_of(source, weights, model.entry is not None))

    def surrogate_name(self, model: LoadedModel) -> str:
        """The plain model that can be trained as its surrogate. Empty if there is none."""
        trainable = model.entry and model.entry.train and self.dataset.train is not None
        return model.family if trainable else ""

    def _from(
        self, source: Any, has_weights: bool, surrogate: bool, maker: str = ""
    ) -> LoadedModel:
        """A registered name comes first, so that a folder of that name changes nothing."""
        if isinstance(source, str) and source in self.registry.models:
            return self._registered(self.registry.models.get(source), has_weights, surrogate)
        if loader := loader_of(source, self.registry.loaders):
            setup = LoaderSetup(
                source=source,
                has_weights=has_weights,
                trusted=self.trust_model,
                sources=self.sources,
                **self._shown(loader),
            )
            loaded = loaded_by(loader, setup)
            code = digest(loader.version, code_digest(loader.load), setup.params.model_dump())
            return LoadedModel(name=loaded.name, loaded=loaded, code=code, loader=loader.name)
        if isinstance(source, Function):
            name = "surrogate" if surrogate else "model"
            code = code_digest(source.call, source.gradient or source.call)
            return LoadedModel(name=name, loaded=Loaded(name=name, judged=source), code=code)
        if isinstance(source, nn.Module):
            name = "surrogate" if surrogate else "model"
            return LoadedModel(name=name, loaded=Loaded(name=name, judged=source))
        if callable(source):
            return self._from(as_function(source), has_weights, surrogate)
        refuse_unread(source, self.registry.loaders, maker)
        return self._registered(self.registry.models.get(source), has_weights, surrogate)

    def _shown(self, entry: Entry) -> dict[str, Any]:
        return {
            "dataset": replace(self.dataset, test=self.dataset.test[:0]),
            "input_shape": tuple(self.dataset.test[:1].inputs().shape[1:]),
            "params": self.parameters(entry),
        }

    def _setup(self, entry: Model, has_weights: bool, surrogate: bool) -> ModelSetup:
        return ModelSetup(
            **self._shown(entry),
            seed=self.seed,
            surrogate=surrogate,
            device=self.device,
            has_weights=has_weights,
        )

    def _registered(self, entry: Model, has_weights: bool, surrogate: bool) -> LoadedModel:
        setup = self._setup(entry, has_weights, surrogate)
        if has_weights:
            network = built_network(entry, setup)
        else:
            network = trained_network(entry, setup, self.trainer)
        return LoadedModel(
            name=entry.name,
            loaded=Loaded(name=entry.name, judged=network),
            code=digest(entry.version, code_digest(entry.build), setup.params.model_dump()),
            entry=entry,
        )


@contextmanager
def errors_naming(model: LoadedModel, among: Sequence[LoadedModel]) -> Iterator[None]:
    """Where there are several models, an error says which it is about."""
    try:
        yield
    except BenchError as error:
        if len(among) == 1 or str(error).startswith(model.name):
            raise
        raise BenchError(f"{model.name}: {error}") from error


def _row_of(weights: Path) -> str:
    file, key = file_and_key(weights)
    return f"{file.stem}:{key}" if key else file.stem
