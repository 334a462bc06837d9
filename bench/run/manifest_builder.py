"""Writes down what a run is: its manifest."""

from importlib.metadata import version

from ..cache.code_hash import code_digest, host_digest
from ..cache.data_hash import digest
from ..data.faint_inputs import scaling_findings
from ..data.images.files import recipe_of
from ..entry import Params
from ..evidence.manifest import AttackInfo, Manifest, NormInfo, Skipped
from ..plugin.entries import Attack, Certifier
from ..plugin.registry import DISTRIBUTION
from ..search.problem import Search
from ..system.graph_hash import graph_digest
from .datasets import task_name
from .devices import hardware
from .job import Job
from .settings.settings import Settings
from .shard import Shard
from .threat_settings import radius_findings
from .unused_settings import unused_settings


def describe_run(
    settings: Settings, job: Job, shards: list[Shard], skipped: list[Skipped]
) -> Manifest:
    factory, lineup, attacks, certifiers = job.factory, job.lineup, job.attacks, job.certifiers
    dataset, labels, threat = factory.dataset, factory.dataset.labels, job.threat
    norm, ball = factory.registry.norms.get(threat.norm), threat.whole
    shape = dataset.test[:1].inputs().shape[1:]
    rows = {f"model {row.name}": row for row in lineup.systems}
    rows |= {f"surrogate of {name}": row for name, row in lineup.surrogates.items()}
    fingerprints = {name: row.fingerprint for name, row in rows.items()}
    searches = {entry.name: _fingerprint(entry, params) for entry, params in job.searches}
    fingerprints |= {f"search {name}": value for name, value in searches.items()}
    for attack, params, _ in attacks:
        added = searches.items() if attack.races else ()
        fingerprints[f"attack {attack.name}"] = _fingerprint(attack, params, *added)
    fingerprints |= {f"certifier {c.name}": _fingerprint(c, params) for c, params in certifiers}
    if certifiers:
        x = dataset.test[:1].inputs().to(factory.device)
        fingerprints |= {f"graph of {row.name}": graph_digest(row, x) for row in lineup.systems}
    fingerprints[f"norm {norm.name}"] = digest(norm.version, code_digest(norm.ball))
    entries = [
        *job.defenses,
        *(attack for attack, _, _ in attacks),
        *(entry for entry, _ in certifiers),
    ]
    notes = [*dataset.notes, *(note for row in lineup.systems for note in row.notes)]
    notes += [*factory.registry.problems, *lineup.notes]
    notes += unused_settings(settings, job)
    return Manifest(
        bench_version=version(DISTRIBUTION),
        settings=settings.model_dump(mode="json"),
        protocol={
            "task": task_name(settings, factory.registry),
            "samples": len(dataset.test),
            "data": digest(dataset.test.digest(), labels.main, labels.exclusive),
            "rules": None if dataset.knowledge is None else dataset.knowledge.digest,
            "norm": norm.name,
            "norm_params": ball.params.model_dump(mode="json"),
            **dataset.domain.record,
            "target": None if threat.target is None else labels.names[labels.main[threat.target]],
            "budget": settings.budget,
            "seed": settings.seed,
            "reject_rate": settings.reject_rate,
            "draws": settings.draws,
            "image_size": settings.image_size,
            "preparation": recipe_of(dataset.test),
            "host_code": host_digest(),
        },
        fingerprints=fingerprints,
        behaviours={name: row.behaviour for name, row in rows.items()},
        plugin_versions={entry.name: entry.version for entry in entries}
        | {f"search {entry.name}": entry.version for entry, _ in job.searches},
        hardware=hardware(factory.device),
        labels=list(labels.names),
        main=list(labels.main),
        exclusive=labels.exclusive,
        input_shape=list(shape),
        notes=list(dict.fromkeys(notes)),
        data_findings=scaling_findings(dataset.test, dataset.domain) | radius_findings(threat),
        eps=list(threat.radii),
        norm=NormInfo(
            title=norm.title or norm.name,
            whole=ball.eps,
            any_input=ball.moves_inputs and dataset.domain.record["features"] is None,
            counts=ball.counts,
            slack=ball.slack,
        ),
        domain=str(dataset.domain),
        rows=[row.info for row in lineup.systems],
        surrogate_weights={name: row.info.weights for name, row in lineup.surrogates.items()},
        attacks=[
            AttackInfo(
                name=attack.name,
                title=attack.title or attack.name,
                gradients=attack.gradients,
                aware=attack.aware,
                thorough=attack.thorough,
                column=attack.column,
                minimal=attack.minimal,
                threats=threats,
                searches=list(searches) if attack.races else [],
            )
            for attack, _, threats in attacks
        ],
        certifiers=[entry.name for entry, _ in certifiers],
        skipped=skipped,
        shards=[shard.name for shard in shards],
    )


def _fingerprint(entry: Attack | Search | Certifier, params: Params, *more: object) -> str:
    return digest(entry.version, code_digest(entry.run), params.model_dump(), *more)
