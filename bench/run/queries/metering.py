"""Puts each function behind a meter and, under `--queries`, every other model too."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ...cache.code_hash import layers_digest
from ...cache.data_hash import digest, weights_digest
from ...cache.dependencies import changed_source, watching
from ...data.dataset import Dataset
from ...errors import BenchError
from ...model.copying import private_copy
from ...model.named_outputs import named_outputs
from ...model.queried.function import Function
from ...model.queried.queried import Queried
from ...model.queried.reading import Reading
from ...model.signature import Signature
from ...runtime.precision import full_precision
from ...runtime.progress import say, tell, warn
from ...runtime.seeding import seeded
from ...search.answer_log import RECENT_INPUTS, AnswerLog
from ...search.meter import Meter
from ...system.model_factory import LoadedModel, errors_naming
from ...threat.output import Output
from ..binding.inputs import require_whole_inputs
from ..binding.signatures import bind
from ..model_loading import Models
from ..settings.settings import Settings
from .first_queries import Unreadable, examine, has_changed
from .log_place import LogPlace, Stale, run_key

REMOTE_QUERIES = 1000
"""For each sample, unless `--queries` says otherwise."""


def with_meters(
    models: Models, dataset: Dataset, settings: Settings, place: LogPlace | None
) -> Models:
    """Their factory then has the limit for each sample, if there is one.

    A command that needs the models' layers gives no `place` for answers.
    """
    functions = [model for model in models.tested if isinstance(model.network, Function)]
    if place is None and (functions or settings.queries):
        cause = f"{functions[0].name} can only be called" if functions else "--queries hides them"
        raise BenchError(f"This needs the layers and gradients of a torch module, but {cause}.")
    remote = any(map(_is_remote, models.tested))
    queries = settings.queries or (REMOTE_QUERIES if remote else None)
    _refuse_what_does_not_fit(models, settings, queries)
    surrogates = behind_meters(models.surrogates, dataset, settings)
    if queries is None or place is None:
        tested = behind_meters(models.tested, dataset, settings)
        return replace(models, tested=tested, unbound=tested, surrogates=surrogates)

    device, limit = models.factory.device, queries * len(dataset.test)
    functions = [_as_function(model, dataset, settings, device) for model in models.tested]
    for model in functions:
        (tell if remote else say)(
            f"{model.name} will be sent at most {limit:,} inputs: {queries:,} for each of "
            f"{len(dataset.test):,} samples.{'' if settings.queries else ' --queries sets that.'}"
        )
    key = run_key(settings, dataset, functions, models.surrogates)
    tested = place.opened(key, lambda log: behind_meters(functions, dataset, settings, limit, log))
    if place.resumed:
        warn(
            f"{place.folder} has answers from an earlier command, which are used again. A few were "
            "checked. If the model has changed since, give --overwrite."
        )
    return Models(replace(models.factory, queries=queries), tested, surrogates, unbound=tested)


def _is_remote(model: LoadedModel) -> bool:
    return isinstance(model.network, Function) and model.network.remote


def _refuse_what_does_not_fit(models: Models, settings: Settings, queries: int | None) -> None:
    for model in filter(_is_remote, models.surrogates):
        raise BenchError(
            f"The surrogate {model.name} is remote, but a surrogate is queried without a limit. "
            "Give a model on this machine."
        )
    everyone = [*models.tested, *models.surrogates]
    functions = [model.name for model in everyone if isinstance(model.network, Function)]
    if not (queries or functions):
        return
    cause = f"{functions[0]} can only be called" if functions else "--queries only calls the model"
    if settings.workers or settings.scheduler:
        flag = "--scheduler" if settings.scheduler else "--workers"
        raise BenchError(f"{cause}, and one process counts its queries. Leave out {flag}.")
    if settings.export:
        raise BenchError(f"{cause}, so there is no graph to write. Leave out --export.")


class _OnArrays(nn.Module):
    """A copy of a torch module, called as a function would be."""

    def __init__(self, network: nn.Module, signature: Signature, device: torch.device) -> None:
        super().__init__()
        self.network, self._device = private_copy(network, device), device
        self._names = signature.scores or "scores", signature.margin or "margin"

    @torch.no_grad()
    def forward(self, x: np.ndarray) -> dict[str, Tensor | None] | dict[str, Tensor]:
        with full_precision(self._device):
            returned = self.network(torch.from_numpy(x).to(self._device))
        if isinstance(returned, Output):
            return dict(zip(self._names, returned, strict=True))
        return named_outputs(returned)


def _as_function(
    model: LoadedModel, dataset: Dataset, settings: Settings, device: torch.device
) -> LoadedModel:
    """Without its gradient, its translation and its trees: the attacker can only call it."""
    if isinstance(model.network, Function):
        return model
    loaded, named = model.loaded, Signature()
    if loaded.bind is not None:  # its loader makes the final model only once that is settled
        bound = bind(dataset, [model], [], settings, device)[1][0].loaded
        named = bound.signature
        loaded = replace(loaded, judged=bound.judged, signature=named, digest=bound.digest)
    network = loaded.judged
    loaded = replace(
        loaded,
        judged=Function(_OnArrays(network, named, device)),
        searched=None,
        trees=None,
        bind=None,
        notes=(),
        digest=digest(weights_digest(network), loaded.digest),
    )
    return replace(model, loaded=loaded, code=digest(model.code, layers_digest(network)))


def behind_meters(
    models: list[LoadedModel],
    dataset: Dataset,
    settings: Settings,
    limit: int | None = None,
    log: AnswerLog | None = None,
) -> list[LoadedModel]:
    """Those that are functions, each with its reading settled. The others stay as they are."""
    metered = []
    for model in models:
        if isinstance(model.network, Function):
            with errors_naming(model, models), seeded(0):
                require_whole_inputs(model.loaded.signature.dtype, dataset.domain)
                meter = Meter(model.network, model.name, limit, settings.batch_size)
                model = _behind(meter, model, dataset, settings, log)
        metered.append(model)
    return metered


def _behind(
    meter: Meter, model: LoadedModel, dataset: Dataset, settings: Settings, log: AnswerLog | None
) -> LoadedModel:
    function, fact = model.network, f"sources of {model.name}"
    assert isinstance(function, Function)
    stored = None
    if log is not None:
        meter.keep_in(log)
        stored = log.fact(fact)
    resumes = log is not None and bool(log.recent(model.name))
    # Real calls are watched, so that a counter in the function is seen to be no source.
    with watching(function) as sources:
        try:
            reading, exclusive, answers = examine(meter, dataset, settings)
        except Unreadable:
            if log is not None:  # or a server that has been mended would never be asked again
                log.set_fact("key", None)
            raise
        if log is not None and resumes:
            _require_same_answers(meter, reading, log)
    if log is not None and stored is None:
        log.set_fact(fact, sources)
    if source := changed_source(stored or {}, sources):
        raise Stale(f"its model {model.name} differed in {source}")

    loaded = replace(model.loaded, judged=Queried(function, meter, reading))
    if not isinstance(function.call, _OnArrays):
        loaded = replace(loaded, digest=digest(loaded.digest, answers))
    if loaded.signature.exclusive is None:
        loaded = replace(loaded, signature=replace(loaded.signature, exclusive=exclusive))
    return replace(model, loaded=replace(loaded, notes=(*loaded.notes, *reading.notes)))


def _require_same_answers(meter: Meter, reading: Reading, log: AnswerLog) -> None:
    if meter.total + meter.with_padding(RECENT_INPUTS) > (meter.limit or 0):
        raise Stale(f"it has no queries left to check that {meter.model} is still the same model")
    if has_changed(meter, reading, log):
        raise Stale(f"its model {meter.model} gave other answers")
