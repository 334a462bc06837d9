"""The settings that were given and would change nothing in this run."""

from ..evidence.manifest import NO_DEFENSE
from .datasets import task_name
from .idle_rules import idle_rules
from .job import Job
from .settings.settings import Settings


def unused_settings(settings: Settings, job: Job) -> list[str]:
    """A sentence for each."""
    dataset, rows, plugins = job.factory.dataset, job.systems.rows, job.plugins
    sides = (dataset.upsample_to, *dataset.test[:1].inputs().shape[2:])
    rejecting = [row.info for row in rows if row.info.rejects and row.info.defense != NO_DEFENSE]
    no_rate = "no defence rejects"
    if any(row.is_vote for row in rejecting):
        no_rate = "a vote abstains by its own test"
    rejecting = [row for row in rejecting if not row.is_vote]
    names = {row.defense for row in rejecting}
    transfers = any("transfer" in threats for threats in job.threats.values())
    races = any(attack.races and job.threats[attack.name] for attack, _ in plugins.attacks)
    one_output = not any(row.info.signature and row.info.signature.scores for row in rows)
    by_rules = any(part.needs_knowledge for spec in plugins.defenses for part in spec.parts)
    any_rejects = any(row.info.rejects for row in rows)
    running = [attack for attack, _ in plugins.attacks if job.threats[attack.name]]
    only_rationed = job.factory.queries and running and all(one.rations for one in running)
    only_rationed = only_rationed and not job.systems.surrogates
    reasons = {
        "attributes": (settings.attributes and not by_rules, "no defence goes by rules"),
        "answer_within": (settings.answer_within and not any_rejects, "no row rejects"),
        "budget": (
            only_rationed or not (plugins.attacks or plugins.certifiers),
            "--queries takes its place" if only_rationed else "no attack or certifier runs",
        ),
        "compiler": (dataset.knowledge is None, "there are no rules"),
        "draws": (not any(row.info.draws for row in rows), "no row is randomised"),
        "image_size": (settings.image_size not in sides, "the inputs are used as they are"),
        "margin": (one_output, "the model has one output"),
        "overwrite": (settings.overwrite and not settings.out, "no --out names a folder"),
        "reject_rate": (
            not any(spec.swept and spec.row_name in names for spec in plugins.defenses)
            and all(row.reject_rate is not None for row in rejecting),
            "each defence has its own" if rejecting else no_rate,
        ),
        "samples": ((settings.samples or 0) > job.drawn, "the data has fewer"),
        "scores": (one_output, "the model has one output"),
        "search": (plugins.searches and not races, "no attack runs searches under this --threat"),
        "workers": (settings.workers and settings.scheduler, "--scheduler brings its own"),
    }
    unused = {
        f"--{name.replace('_', '-')}": reason
        for name, (idle, reason) in reasons.items()
        if idle and name in settings.model_fields_set
    }
    if "transfer" in (settings.threat or ()) and not transfers:
        unused["--threat transfer"] = "none of these attacks runs on a surrogate"
    for attack, _ in plugins.attacks:
        if attack.goal == "least-margin" and attack.name in settings.attack and not any_rejects:
            unused[f"--attack {attack.name}"] = "no row rejects"
    followed = {view.module for row in rows for view in row.stand_ins}
    starts_there = job.factory.queries and any(attack.rations for attack, _ in plugins.attacks)
    if not (transfers or starts_there) and any(
        one.judged not in followed for one in job.systems.all_surrogates
    ):
        unused["--surrogate"] = "no attack of this run uses the surrogate"
    for attack, _ in plugins.attacks:
        if job.factory.queries and attack.rations and attack.name in settings.params:
            unused[f"--set {attack.name}.…"] = "--queries alone says how long it searches"
    for name in _not_running(settings, job):
        is_search = name in job.factory.registry.searches
        unused[f"--set {name}.…"] = f"{name} does not run{' by name' if is_search else ''}"
    sentences = [f"{flag} changes nothing here, since {reason}." for flag, reason in unused.items()]
    return sentences + idle_searches(job) + idle_rules(job)


def idle_searches(job: Job) -> list[str]:
    """A sentence for each search that needs gradients, if some rows have no view with any."""
    lacking = [
        system.info.title
        for system in job.systems.rows
        if not (system.differentiable or any(view.differentiable for view in system.stand_ins))
    ]
    return [
        f"The search {search.name} needs gradients, so it does not run on {', '.join(lacking)}."
        for search, _ in job.plugins.searches
        if lacking and search.needs == "gradients"
    ]


def _not_running(settings: Settings, job: Job) -> list[str]:
    registry, plugins = job.factory.registry, job.plugins
    entries = [entry for entry, _ in (*plugins.attacks, *plugins.searches, *plugins.certifiers)]
    running = {entry.name for entry in (*entries, *plugins.defense_entries)} | job.model_names
    running |= {job.threat.norm, task_name(settings, registry)}
    return [
        name
        for name in settings.params
        if not any(one.name in running for one in registry.named(name))
    ]
