"""Makes a system of a module by probing it, and finds its views with other gradients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from ..cache.code_hash import layers_digest
from ..cache.data_hash import digest, weights_digest
from ..cache.dependencies import count_as_read, watching
from ..errors import BenchError, describe
from ..evidence.manifest import NO_DEFENSE, RowInfo, StandInInfo
from ..knowledge.knowledge import Knowledge
from ..model.call_convention import as_classifier
from ..model.classifier import Classifier
from ..model.probe import RANDOM, probe
from ..model.stateless_check import refuse_state
from ..plugin.rejector import Rejector, shares_scores
from ..runtime.memory import fitting_batch_size, halving_until_it_fits
from ..runtime.seeding import seeded
from ..search.judge.verdict import decide, run_exactly
from ..search.meter import meter_of
from ..search.trees import Trees
from ..threat.criterion import Criterion
from ..views.bpda.discovery import find_stand_ins, following, own_gradient
from ..views.bpda.stand_in import StandIn
from ..views.translation import with_translation
from .model_factory import LoadedModel, ModelFactory
from .system import System, WithOwnMargin

_FIRST_BATCH = 64
_PROBE_SAMPLES = 16
_PAID_PROBE_SAMPLES = 2
_OF_TREES = (
    "trees have none, and some samples are neither evaded nor proved robust. See whether the worst "
    "case stays with --set worst-case.effort=4"
)
_WRAPPED = "its defence changes what the trees answer"


@watching()  # a file that the first call reads is a source of the probed system too
def build_undefended(factory: ModelFactory, model: LoadedModel) -> tuple[System, Classifier]:
    """The system, and the classifier that defences are fitted to."""
    dataset, device, asked = factory.dataset, factory.device, factory.batch_size
    count_as_read(factory.read_at_first)
    first = min(_FIRST_BATCH, asked or _FIRST_BATCH)
    probed, _ = probe_samples(factory, first)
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
        origin=model.origin,
        signature=model.loaded.signature,
        weights=digest(weights, model.loaded.digest) if model.loaded.digest else weights,
    )
    fingerprint = digest(info.weights, model.code, layers_digest(network))
    if model.loaded.trees is not None:  # certificates rest on them, whatever the loader has hashed
        fingerprint = digest(fingerprint, *vars(model.loaded.trees).values())
    build = partial(probed_system, factory, classifier, classifier, info, fingerprint)
    try:
        system, _ = halving_until_it_fits(build, batch_size)
    except Exception as error:
        raise BenchError(f"{model.name}: {describe(error).rstrip('.')}.") from error
    give_trees(system, model.loaded.trees)
    has_weights = model.takes_checkpoint and any(True for _ in model.network.parameters())
    has_gradient = system.differentiable and "zero-gradients" not in system.info.findings
    system.info.trainable = has_weights and has_gradient
    system.knowledge = rejects_by(classifier.network)
    system.notes = tuple(f"{info.title}: {note}" for note in notes)
    return system, classifier


def add_stand_ins(factory: ModelFactory, system: System, surrogates: Sequence[System]) -> None:
    """Finds the views with other gradients. `surrogates` are the user's own."""
    x, y = probe_samples(factory, system.batch_size)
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
    views += tuple(following(plain, one.judged) for one in surrogates if one.differentiable)
    system.stand_ins = views
    system.info.stand_ins = [StandInInfo(causes=v.causes, remedies=v.remedies) for v in views]


def give_trees(system: System, trees: Trees | None) -> None:
    if trees is not None and "zero-gradients" in system.info.findings:
        system.info.findings["zero-gradients"] = _OF_TREES
    if trees is not None and not (system.shares_scores or system.info.defense == NO_DEFENSE):
        trees = replace(trees, doubt=_WRAPPED)
    system.view, system.info.has_trees = replace(system.view, trees=trees), trees is not None


def probe_samples(factory: ModelFactory, batch_size: int) -> tuple[Tensor, Tensor]:
    count = _PAID_PROBE_SAMPLES if factory.queries else _PROBE_SAMPLES
    sample = factory.dataset.test[: min(count, batch_size)]
    return sample.inputs().to(factory.device), sample.y.to(factory.device)


def rejects_by(module: nn.Module) -> Knowledge | None:
    return module.knowledge if isinstance(module, Rejector) else None


def probed_system(
    factory: ModelFactory,
    module: nn.Module,
    classifier: Classifier,
    info: RowInfo,
    fingerprint: str,
    batch_size: int,
) -> System:
    judged = WithOwnMargin(module, classifier) if classifier.rejects else module
    (x, y), labels = probe_samples(factory, batch_size), factory.dataset.labels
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
    if (meter := meter_of(classifier)) and meter.limit is not None:
        # Its figures are those of a budget, and no gradient is missed.
        findings = {code: seen for code, seen in found.findings.items() if code != "zero-gradients"}
        findings |= {"randomised": RANDOM} if meter.randomised else {}
        found = replace(found, findings=findings)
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
        shares_scores=shares_scores(judged, classifier),
        fingerprint=fingerprint,
        sources=sources,
        batch_size=batch_size,
    )
