"""Makes systems: a network alone, and with a defence fitted to it. Each is probed."""

from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn

from ..cache.code_hash import code_digest, host_digest, layers_digest
from ..cache.data_hash import digest, weights_digest
from ..cache.dependencies import count_as_read, watching
from ..errors import BenchError, describe
from ..evidence.manifest import NO_DEFENSE, RowInfo, StandInInfo
from ..knowledge.knowledge import Knowledge
from ..model.call_convention import as_classifier
from ..model.classifier import Classifier
from ..model.probe import probe
from ..model.stateless_check import refuse_state
from ..plugin.entries import Defense
from ..plugin.rejector import Rejector
from ..plugin.setups import DefenseSetup, rate_suffix
from ..runtime.memory import fitting_batch_size, halving_until_it_fits, is_out_of_memory
from ..runtime.seeding import seeded
from ..search.judge.verdict import decide, run_exactly
from ..search.trees import Trees
from ..threat.criterion import Criterion
from ..training.supervision import as_trained_on
from ..views.bpda.discovery import find_stand_ins, following, own_gradient
from ..views.bpda.stand_in import StandIn
from ..views.bpda.straight_through import UndefendedGradient
from ..views.translation import with_translation
from .behaviour import answers_of, behaviour_key
from .model_factory import LoadedModel, ModelFactory
from .reject_rates import own_rate, row_name
from .system import System, WithOwnMargin

_FIRST_BATCH = 64
_PROBE_SAMPLES = 16
_SAMPLES_IN_A_KEY = 256
_OF_TREES = (
    "trees have none, and a search of their thresholds may miss evasions. See whether the worst "
    "case stays with --set worst-case.effort=4"
)


@watching()  # a file that the first call reads is a source of the probed system too
def build_undefended(factory: ModelFactory, model: LoadedModel) -> tuple[System, Classifier]:
    """The system, and the classifier that defences are fitted to."""
    dataset, device, asked = factory.dataset, factory.device, factory.batch_size
    count_as_read(factory.read_at_first)
    first = min(_FIRST_BATCH, asked or _FIRST_BATCH)
    probed, _ = _probe_samples(factory, first)
    network, notes = with_translation(model.loaded, probed, dataset.domain)

    def copied(size: int) -> Classifier:
        x = dataset.test[:size].inputs()
        return as_classifier(network, dataset.labels, x, device, asked)

    classifier, fitted = halving_until_it_fits(copied, first)
    batch_size = asked or fitting_batch_size(classifier, dataset.test[:2].inputs().to(device))
    batch_size = batch_size if fitted == first else min(batch_size, fitted)
    weights = weights_digest(classifier)
    info = RowInfo(
        model=model.name,
        defense=NO_DEFENSE,
        title=model.title,
        family=model.family,
        signature=model.loaded.signature,
        weights=digest(weights, model.loaded.digest) if model.loaded.digest else weights,
    )
    fingerprint = digest(info.weights, model.code, layers_digest(network))
    build = partial(_probed, factory, classifier, classifier, info, fingerprint)
    try:
        system, _ = halving_until_it_fits(build, batch_size)
    except Exception as error:
        raise BenchError(f"{model.name}: {describe(error).rstrip('.')}.") from error
    _give_trees(system, model.loaded.trees)
    system.knowledge = _rejects_by(classifier.network)
    system.notes = tuple(f"{info.title}: {note}" for note in notes)
    return system, classifier


@watching()  # a file that `fit` reads is a source of what it remembers
def fit_defense(
    factory: ModelFactory, plain: System, classifier: Classifier, defense: Defense, batch_size: int
) -> System:
    dataset, params = factory.dataset, factory.parameters(defense)
    rate = factory.reject_rate if (own := own_rate(defense)) is None else own
    fingerprint = digest(
        plain.fingerprint,
        [defense.name, defense.version, code_digest(defense.fit), params.model_dump()],
        [split.digest() for split in (dataset.train, dataset.val) if split is not None],
        None if dataset.knowledge is None else dataset.knowledge.digest,
        [dataset.labels.main, dataset.labels.exclusive, factory.seed],
        None if dataset.attributes is None else dataset.attributes.digest,
        [dataset.domain.bounds, dataset.labelled_percent, dataset.unknown_percent],
    )
    seen_train, seen_val = as_trained_on(dataset, factory.seed)
    setup = DefenseSetup(
        classifier=classifier,
        labels=dataset.labels,
        train=dataset.train,
        val=dataset.test[:0] if dataset.val is None else dataset.val,
        knowledge=dataset.knowledge,
        reject_rate=rate,
        params=params,
        seed=factory.seed,
        device=factory.device,
        batch_size=batch_size,
        domain=dataset.domain,
        seen_train=seen_train,
        seen_val=seen_val,
        ball=factory.whole_ball,
        attributes=dataset.attributes,
        cache_key=_cache_key(factory, plain, fingerprint) + rate_suffix(rate),
    )
    title = (defense.title or defense.name) + ("" if own is None else f" at {100 * own:g}%")
    names: dict[str, Any] = {
        "defense": row_name(defense),
        "rival": defense.rival,
        "reject_rate": own,
    }
    info = plain.info.model_copy(update=names | {"title": f"{plain.info.title} ({title})"})
    weights = weights_digest(classifier)
    try:
        with seeded(factory.seed):
            module = defense.fit(setup)
        if not isinstance(module, nn.Module):
            raise BenchError(f"fit returned {type(module).__name__}, not a torch.nn.Module")
        module = module.to(factory.device).eval().requires_grad_(False)
        fingerprint = digest(
            fingerprint, rate, weights_digest(module), layers_digest(module, classifier)
        )
        system = _probed(factory, module, classifier, info, fingerprint, batch_size)
        if own is not None and not system.info.rejects:
            raise BenchError(f"it rejects nothing, so leave out @{own:g}")
        if weights_digest(classifier) != weights:
            raise BenchError("it changed the classifier, which other rows share. Work on a copy")
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, OSError):
            raise
        cause = describe(error).rstrip(".")
        raise BenchError(f"The defence {defense.name} on {info.model}: {cause}.") from error
    rules = next((part for part in module.modules() if isinstance(part, Knowledge)), None)
    notes = [note for note in (rules.notes if rules else ()) if note not in dataset.notes]
    notes += getattr(module, "caption_notes", ())
    system.notes = (f"{title}: {' '.join(notes)}",) if notes else ()
    system.knowledge = _rejects_by(module) or plain.knowledge
    _give_trees(system, plain.view.trees)
    findings = system.info.findings
    hidden = "zero-gradients" in findings and "zero-gradients" not in plain.info.findings
    if hidden and not system.shares_scores:
        findings["zero-gradients"] += ", so attacks use the undefended model's"
        lent = UndefendedGradient(system.judged, classifier, system.differentiable)
        system.view = replace(system.view, module=lent, differentiable=True)
    return system


def _cache_key(factory: ModelFactory, plain: System, fingerprint: str) -> str:
    """For a defence's state, which comes from the model's answers on the data that it is given."""
    dataset = factory.dataset
    ball = factory.whole_ball
    norm = ball and [ball.norm, ball.params and ball.params.model_dump(), dataset.domain.record]
    key = digest(fingerprint, host_digest(), plain.sources, norm)
    for split in [split for split in (dataset.train, dataset.val) if split] or [dataset.test]:
        samples = split.shuffled()[:_SAMPLES_IN_A_KEY]
        key = behaviour_key(key, answers_of(plain, samples, dataset.labels, factory.device))
    return key


def add_stand_ins(factory: ModelFactory, system: System, surrogate: System | None) -> None:
    """Finds the views with other gradients. `surrogate` is the user's own, if any."""
    x, y = _probe_samples(factory, system.batch_size)
    judged, randomised, suspect = system.judged, bool(system.draws), system.hides_gradients
    labels, domain, trees = factory.dataset.labels, factory.dataset.domain, system.view.trees
    plain = StandIn(judged=judged, module=judged, margin=system.margin, labels=labels, trees=trees)
    try:
        views, unreached = find_stand_ins(
            plain, x, y, domain, randomised=randomised, suspect=suspect
        )
    except BenchError as error:
        raise BenchError(f"{system.info.title}: {str(error).rstrip('.')}.") from error
    if unreached and trees is None:
        system.info.findings["hard-steps"] = unreached
    if system.view.module is not judged and not randomised:  # its own has been replaced
        views += own_gradient(plain, x, y)
    if surrogate is not None and surrogate.differentiable:
        views += (following(plain, surrogate.judged),)
    system.stand_ins = views
    system.info.stand_ins = [StandInInfo(causes=v.causes, remedies=v.remedies) for v in views]


def _give_trees(system: System, trees: Trees | None) -> None:
    if trees is not None and "zero-gradients" in system.info.findings:
        system.info.findings["zero-gradients"] = _OF_TREES
    system.view = replace(system.view, trees=trees)


def _probe_samples(factory: ModelFactory, batch_size: int) -> tuple[Tensor, Tensor]:
    sample = factory.dataset.test[: min(_PROBE_SAMPLES, batch_size)]
    return sample.inputs().to(factory.device), sample.y.to(factory.device)


def _rejects_by(module: nn.Module) -> Knowledge | None:
    return module.knowledge if isinstance(module, Rejector) else None


def _shares_scores(module: nn.Module, classifier: Classifier) -> bool:
    """Whether it is a `Rejector` round the classifier, with no forward or hook of its own."""
    if type(module) is not Rejector or "forward" in vars(module):
        return False
    hooked = module._forward_hooks or module._forward_pre_hooks
    return module.classifier is classifier and not hooked


def _probed(
    factory: ModelFactory,
    module: nn.Module,
    classifier: Classifier,
    info: RowInfo,
    fingerprint: str,
    batch_size: int,
) -> System:
    judged = WithOwnMargin(module, classifier) if classifier.rejects else module
    (x, y), labels = _probe_samples(factory, batch_size), factory.dataset.labels
    domain = factory.dataset.domain
    shared = None if module is classifier else classifier  # it has a row of its own
    with seeded(0), watching(module, without=shared) as sources:
        verdict = decide(run_exactly(judged, x, batch_size), y, Criterion.of(labels))
        if module is not classifier:  # which was checked when it was made
            refuse_state(judged, x)
        seeded_probe = seeded(0)(partial(probe, judged, x, y, labels, domain, factory.ball))
        found = seeded_probe()
        if "randomised" in found.findings and seeded_probe().behaviour != found.behaviour:
            # It has a generator of its own, so only its answers are compared.
            found = replace(found, behaviour=[])
    seen = {
        "rejects": verdict.output.margin is not None,
        "draws": factory.draws if "randomised" in found.findings else 0,
        "findings": dict(classifier.warnings) | found.findings,
        "first_outputs": found.first_outputs if found.repeatable else [],
    }
    return System(
        judged,
        info.model_copy(update=seen),
        found,
        shares_scores=_shares_scores(judged, classifier),
        fingerprint=fingerprint,
        sources=sources,
        batch_size=batch_size,
    )
