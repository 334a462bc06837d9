"""Fits a row's defence to an undefended system."""

from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from torch import nn

from ..cache.code_hash import code_digest, host_digest, layers_digest
from ..cache.data_hash import digest, weights_digest
from ..cache.dependencies import watching
from ..errors import BenchError, describe
from ..knowledge.knowledge import Knowledge
from ..model.classifier import Classifier
from ..plugin.entries import Defense
from ..plugin.setups import DefenseSetup, rate_suffix
from ..plugin.vote import Vote
from ..runtime.memory import is_out_of_memory
from ..runtime.seeding import seeded
from ..search.judge.verdict import run_exactly
from ..training.supervision import as_trained_on
from ..views.bpda.straight_through import UndefendedGradient
from .behaviour import answers_of, behaviour_key
from .defense_spec import DefenseSpec
from .fitting import give_trees, probed_system, rejects_by
from .model_factory import ModelFactory
from .stacking import fit_stack
from .system import System
from .thresholds import thresholds_of
from .voting import vote_system

_SAMPLES_IN_A_KEY = 256


@watching()  # a file that `fit` reads is a source of what it remembers
def fit_defense(
    factory: ModelFactory, plain: System, classifier: Classifier, spec: DefenseSpec, batch_size: int
) -> System:
    rate = factory.reject_rate if spec.rate is None else spec.rate
    setup = _setup(factory, plain, classifier, rate, batch_size)
    params = [factory.parameters(part) for part in spec.parts]
    hashes = [
        digest(part.name, part.version, code_digest(part.fit), own.model_dump())
        for part, own in zip(spec.parts, params, strict=True)
    ]
    fits = [
        partial(_fit_part, part, params[place], hashes[: place + 1], setup.reject_rate)
        for place, part in enumerate(spec.parts)
    ]
    weights = weights_digest(classifier)
    try:
        if len(fits) > 1:
            module, parts = fit_stack(fits, setup)
        else:
            parts = [module := fits[0](setup)]
        fitted = weights_digest(module.eval()), layers_digest(module, classifier)
        fingerprint = digest(_fitted_to(factory, plain), hashes, rate, *fitted)
        if isinstance(module, Vote):
            system = vote_system(factory, module, plain, classifier, fingerprint, batch_size)
        else:
            system = probed_system(factory, module, classifier, plain.info, fingerprint, batch_size)
        if spec.rate is not None and (system.info.is_vote or not _has_margin(module, factory)):
            if not spec.swept:
                does = "abstains by its own test" if system.info.is_vote else "rejects nothing"
                raise BenchError(f"it {does}, so leave out @{spec.rate:g}")
            spec = replace(spec, rate=None)
        if weights_digest(classifier) != weights:
            raise BenchError("it changed the classifier, which other rows share. Work on a copy")
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, OSError):
            raise
        cause = describe(error).rstrip(".")
        raise BenchError(f"The defence {spec.name} on {plain.info.model}: {cause}.") from error
    info = system.info
    info.defense, info.rival, info.reject_rate = spec.row_name, spec.rival, spec.rate
    info.title = f"{plain.info.title} ({spec.title})"
    info.thresholds = thresholds_of(parts, [part.name for part in spec.parts], classifier)
    system.notes = tuple(
        f"{part.title or part.name}: {' '.join(notes)}"
        for part, its_module in zip(spec.parts, parts, strict=True)
        if (notes := _notes_of(its_module, factory))
    )
    system.knowledge = next(filter(None, map(rejects_by, parts)), plain.knowledge)
    if system.info.is_vote:
        info.vote_params = params[0].model_dump(mode="json")
        return system
    give_trees(system, plain.view.trees)
    hidden = "zero-gradients" in info.findings and "zero-gradients" not in plain.info.findings
    if hidden and not system.shares_scores:
        info.findings["zero-gradients"] += ", so attacks use the undefended model's"
        lent = UndefendedGradient(system.judged, classifier, system.differentiable)
        system.view = replace(system.view, module=lent, differentiable=True)
    return system


def _fit_part(
    defense: Defense, params: Any, hashes: list[str], row_rate: float, setup: DefenseSetup
) -> nn.Module:
    """`hashes` are those of the stack's parts up to this one."""
    key = digest(setup.cache_key, hashes)
    if len(hashes) > 1:  # the earlier parts decide its classifier and its samples
        key = digest(key, row_rate, weights_digest(setup.classifier), setup.val.digest())
    setup = replace(setup, params=params, cache_key=key + rate_suffix(setup.reject_rate))
    with seeded(setup.seed):
        module = defense.fit(setup)
    if not isinstance(module, nn.Module):
        raise BenchError(f"fit returned {type(module).__name__}, not a torch.nn.Module")
    return module.to(setup.device).eval().requires_grad_(False)


def _setup(
    factory: ModelFactory, plain: System, classifier: Classifier, rate: float, batch_size: int
) -> DefenseSetup:
    """What all parts of a stack start from."""
    dataset = factory.dataset
    seen_train, seen_val = as_trained_on(dataset, factory.seed)
    return DefenseSetup(
        classifier=classifier,
        labels=dataset.labels,
        train=dataset.train,
        val=dataset.test[:0] if dataset.val is None else dataset.val,
        knowledge=dataset.knowledge,
        reject_rate=rate,
        params=None,
        seed=factory.seed,
        device=factory.device,
        batch_size=batch_size,
        domain=dataset.domain,
        seen_train=seen_train,
        seen_val=seen_val,
        ball=factory.whole_ball,
        attributes=dataset.attributes,
        cache_key=_cache_key(factory, plain),
    )


def _fitted_to(factory: ModelFactory, plain: System) -> str:
    """A hash of the model and the data."""
    dataset = factory.dataset
    return digest(
        plain.fingerprint,
        [split.digest() for split in (dataset.train, dataset.val) if split is not None],
        None if dataset.knowledge is None else dataset.knowledge.digest,
        None if dataset.attributes is None else dataset.attributes.digest,
        [dataset.labels.main, dataset.labels.exclusive, factory.seed],
        [dataset.domain.bounds, dataset.labelled_percent, dataset.unknown_percent],
    )


def _cache_key(factory: ModelFactory, plain: System) -> str:
    """For a defence's state, which comes from the model's answers on the data that it is given."""
    dataset, ball = factory.dataset, factory.whole_ball
    norm = ball and [ball.norm, ball.params and ball.params.model_dump(), dataset.domain.record]
    key = digest(_fitted_to(factory, plain), host_digest(), plain.sources, norm)
    if factory.queries:  # it is fitted from the run's own answers, so that its cost is the same
        return digest(key, uuid4().hex)
    for split in [split for split in (dataset.train, dataset.val) if split] or [dataset.test]:
        samples = split.shuffled()[:_SAMPLES_IN_A_KEY]
        key = behaviour_key(key, answers_of(plain, samples, dataset.labels, factory.device))
    return key


def _has_margin(module: nn.Module, factory: ModelFactory) -> bool:
    """Whether the defence itself rejects, whatever the model does."""
    x = factory.dataset.test[:2].inputs().to(factory.device)
    with seeded(0):
        return run_exactly(module, x, len(x)).margin is not None


def _notes_of(module: nn.Module, factory: ModelFactory) -> list[str]:
    rules = next((part for part in module.modules() if isinstance(part, Knowledge)), None)
    notes = [note for note in (rules.notes if rules else ()) if note not in factory.dataset.notes]
    return [*notes, *getattr(module, "caption_notes", ())]
