"""The main job: from data and models to a folder of records and tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from ..data.dataset import Dataset
from ..data.fitting import fitted_to_model
from ..data.images import file_names
from ..data.split import Split
from ..evidence.manifest import THREATS, Skipped
from ..plugin.entries import Attack, Defense, Params
from ..plugin.registry import Registry, parameters
from ..report.files import write_tables
from ..report.result import Result
from ..storage.run_folder import RunFolder, default_folder
from ..system.calling import output_count
from ..system.lineup import Lineup, line_up
from ..system.loading import Loaded, Workshop
from ..threat.precision import full_precision
from ..threat.problem import BUDGETS
from .datasets import threat_of, with_rules, with_samples, with_validation
from .description import describe_run
from .plan import Planner, Shard, block_size
from .progress import say, shard_progress
from .selection import chosen, chosen_defenses, workshop_for
from .settings import Settings
from .stage import Block, Examples, Stage

_MOST_LABEL_VECTORS = 4096


@dataclass(frozen=True)
class Job:
    """What the settings ask for, loaded and fitted."""

    workshop: Workshop
    lineup: Lineup
    defenses: list[Defense]
    attacks: list[tuple[Attack, Params, list[str]]]
    """Each with its parameters and its threats."""
    threat: tuple[str, tuple[float, ...]]
    """The norm and the radii."""


def prepare(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Loaded | None = None,
    surrogate: Loaded | None = None,
) -> Job:
    """`model` and `surrogate` are modules given in Python; otherwise the settings name them."""
    threat = threat_of(dataset, settings)
    defenses = chosen_defenses(registry, settings, dataset)
    if any(defense.needs_data for defense in defenses):
        dataset = with_validation(dataset)
    dataset = with_samples(dataset, settings.samples)
    workshop = workshop_for(with_rules(dataset, settings), settings, registry)
    models = [model] if model else workshop.load_all(settings.model, settings.weights)
    if settings.surrogate:
        surrogate = workshop.load(settings.surrogate, settings.surrogate_weights, surrogate=True)
    network, device, batch = models[0].network, workshop.device, settings.batch_size
    fitted = fitted_to_model(dataset, lambda x: output_count(network, x.to(device), batch))
    if fitted is not dataset:
        workshop = replace(workshop, dataset=with_rules(fitted, settings))

    has_surrogate = surrogate is not None or any(map(workshop.surrogate_name, models))
    threats = settings.threat or (THREATS if has_surrogate else THREATS[:1])
    attacks = [
        (
            attack,
            parameters(attack, dataset.params, settings.params),
            [t for t in THREATS if t in threats and (t == "white-box" or attack.transfers)],
        )
        for attack in chosen(registry.attacks, settings.attack)
    ]
    transfer = any("transfer" in its_threats for _, _, its_threats in attacks)
    with full_precision(workshop.device):
        required = [name.lower() for name in settings.defense]
        lineup = line_up(workshop, models, defenses, required, surrogate, transfer)
    return Job(workshop, lineup, defenses, attacks, threat)


def run(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Loaded | None = None,
    surrogate: Loaded | None = None,
) -> Result:
    job = prepare(settings, registry, dataset, model, surrogate)
    workshop, lineup, attacks, threat = job.workshop, job.lineup, job.attacks, job.threat
    shards, skipped = plan_shards(workshop.dataset, lineup, attacks, *threat)
    manifest = describe_run(
        settings, workshop, lineup, job.defenses, attacks, threat, (shards, skipped)
    )

    out = settings.out
    folder = RunFolder(out) if out else default_folder(manifest.protocol["task"], manifest)
    with folder.claimed(manifest, settings.overwrite):
        todo = [s for s in shards if not folder.is_done(s.name, settings.keep_adversarial)]
        if len(todo) < len(shards):
            say(f"{len(shards) - len(todo)} of {len(shards)} shards are already in {folder.path}.")
        with shard_progress(todo) as finished:
            for shard, records, examples in execute(settings, workshop, lineup, threat[0], todo):
                folder.save(shard.name, records, examples)
                finished(shard)
        result = Result.load(folder.path)
        write_tables(result)
    return result


def plan_shards(
    dataset: Dataset,
    lineup: Lineup,
    attacks: list[tuple[Attack, Params, list[str]]],
    norm: str,
    radii: tuple[float, ...],
) -> tuple[list[Shard], list[Skipped]]:
    size, total = block_size(dataset.test[:1].inputs().numel()), len(dataset.test)
    planner = Planner(
        rows=lineup.systems,
        surrogates=lineup.surrogates,
        labels=dataset.labels,
        norm=norm,
        radii=radii,
        blocks=[(start, min(start + size, total)) for start in range(0, total, size)],
    )
    shards: list[Shard] = []
    skipped: list[Skipped] = []
    for attack, params, threats in attacks:
        for threat in threats:
            its_shards, its_skipped = planner.cells(attack, params, threat)
            shards += its_shards
            skipped += its_skipped
    scorer = {name: system.scores_of for name, system in lineup.by_name.items()}
    order = list(scorer.values())
    shards.sort(key=lambda shard: (order.index(scorer[shard.source]), shard.eps, shard.start))
    return [*planner.clean(), *shards], skipped


def execute(
    settings: Settings, workshop: Workshop, lineup: Lineup, norm: str, shards: list[Shard]
) -> Iterator[tuple[Shard, pa.Table, Examples | None]]:
    dataset = workshop.dataset
    vectors = None if dataset.val is None else dataset.val.y.unique(dim=0)[:_MOST_LABEL_VECTORS]
    stage = Stage(
        systems=lineup.by_name,
        labels=dataset.labels,
        knowledge=dataset.knowledge,
        label_vectors=vectors,
        probe_inputs=dataset.test[:4].inputs(),
        norm=norm,
        budget=BUDGETS[settings.budget],
        seed=settings.seed,
        keep_adversarial=settings.keep_adversarial,
        device=workshop.device,
    )
    work = ((shard, _block(dataset.test[shard.start : shard.stop])) for shard in shards)
    if shards and (settings.workers or settings.scheduler):
        from .cluster import run_on_cluster

        yield from run_on_cluster(stage, work, settings)
        return
    stage.move_to(workshop.device)
    for shard, block in work:
        yield shard, *stage.run(shard, block)


def _block(samples: Split) -> Block:
    return Block(samples.inputs(), samples.y.clone(), samples.index.clone(), file_names(samples))
