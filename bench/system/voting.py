"""Makes a system of a `Vote`. It is judged as it is, and searched through soft votes."""

import math

import torch
from torch import Tensor

from ..cache.dependencies import watching
from ..data.domain import Domain
from ..errors import BenchError
from ..evidence.manifest import StandInInfo
from ..model.classifier import Classifier
from ..model.probe import probe
from ..plugin.vote import Vote
from ..runtime.seeding import seeded
from ..search.judge.verdict import decide, run_exactly
from ..threat.criterion import Criterion
from ..views.soft_vote import VOTES, soft_vote
from .fitting import probe_samples
from .model_factory import ModelFactory
from .system import HIDDEN_GRADIENTS, System

_SHARE_OF_THE_DRAWS = 0.1
"""Each draw is a whole vote, and few inputs get different answers from two of those."""
_NOT_INDEPENDENT = {
    "randomised": "the model is randomised itself",
    "batch-dependent": "the model's answer to a noisy input depends on the rest of the batch",
}


def vote_system(
    factory: ModelFactory,
    vote: Vote,
    plain: System,
    classifier: Classifier,
    fingerprint: str,
    batch_size: int,
) -> System:
    """`plain` is the undefended system, whose gradient the attacks on the vote depend on."""
    _require_plain_model(plain, classifier)
    (x, y), dataset = probe_samples(factory, batch_size), factory.dataset
    if len(x) == 1 < batch_size:  # the copies of even one sample share a batch
        x, y = torch.cat([x, x]), torch.cat([y, y])
    with seeded(0, x.device), watching(vote, without=classifier) as sources:
        decide(run_exactly(vote, x, batch_size), y, Criterion.of(dataset.labels))
        # A model may behave in another way under noise. One input stays clean, since a test of
        # the batch's range would go the same way for all noisy ones.
        noisy = x + vote.sigma * torch.randn_like(x)
        mixed = torch.cat([x[:1], noisy[1:]]) if len(x) > 1 else noisy
        found = probe(classifier, mixed, y, dataset.labels, _reached(dataset.domain, mixed))
    findings = plain.info.findings | found.findings
    for code in findings.keys() & _NOT_INDEPENDENT:
        raise BenchError(f"{_NOT_INDEPENDENT[code]}, so its votes may not be independent")
    seen = {
        "rejects": True,
        "sigma": vote.sigma,
        "draws": math.ceil(_SHARE_OF_THE_DRAWS * factory.draws),
        "findings": findings,
        "first_outputs": [],
    }
    system = System(
        vote,
        plain.info.model_copy(update=seen),
        found,
        shares_scores=False,
        fingerprint=fingerprint,
        sources=sources,
        batch_size=max(1, batch_size // VOTES),
    )
    system.repeatable = False
    by_noise = not plain.differentiable or bool(findings.keys() & HIDDEN_GRADIENTS)
    system.view = soft_vote(plain.view, dataset.labels, vote.sigma, batch_size, by_noise=by_noise)
    return system


def add_soft_votes(factory: ModelFactory, system: System, plain: System) -> None:
    """One for each way to a gradient of the classifier, once `plain` has its stand-ins."""
    assert system.info.sigma is not None
    if any(view.routed for view in plain.stand_ins):
        system.info.findings["hard-steps"] = "the attack on a vote forces no hard choice"
    elif "hard-steps" in plain.info.findings:
        system.info.findings["hard-steps"] = plain.info.findings["hard-steps"]
    views = [
        (view, info)
        for view, info in zip(plain.stand_ins, plain.info.stand_ins, strict=True)
        if view.differentiable and not (view.routed or view.spare or view.jitter)
    ]
    if plain.differentiable and system.view.votes > VOTES:  # its own view does without that
        views.append((plain.view, StandInInfo(causes=(), remedies=("the model's own gradient",))))
    labels, sigma = factory.dataset.labels, system.info.sigma
    system.stand_ins = tuple(soft_vote(view, labels, sigma, plain.batch_size) for view, _ in views)
    system.info.stand_ins = [info for _, info in views]


def _reached(domain: Domain, noisy: Tensor) -> Domain:
    """Wide enough for the noise, which is not clipped."""
    lows, highs = zip(*domain.bounds, strict=True)
    return Domain(((min(*lows, float(noisy.min())), max(*highs, float(noisy.max()))),))


def _require_plain_model(plain: System, classifier: Classifier) -> None:
    signature = plain.info.signature
    if classifier.rejects:
        raise BenchError("the model rejects inputs itself. Give --margin none to smooth its scores")
    if signature and not (signature.dtype or "float").startswith("float"):
        raise BenchError("the model takes integers, and noise gives other numbers")
    if plain.meter is not None:
        raise BenchError(
            "the model can only be called, and each answer of a vote takes hundreds of queries. "
            "Give it as a torch module or a model file, without --queries"
        )
