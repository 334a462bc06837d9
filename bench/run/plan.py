"""Cuts a run into shards, so that what several rows would craft is crafted once."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from math import inf

from ..entry import Params
from ..evidence.manifest import NO_DEFENSE, OTHER_KIND, Skipped, share_of_radius
from ..plugin.entries import Attack, Certifier
from ..search.meter import is_limited
from ..system.system import System
from ..threat.threat_model import ThreatModel
from .job import Job
from .rate_sweep import sweeps_of
from .shard import Shard

_NO_NEAREST = "it is randomised, so no one input is the nearest that evades"


def block_size(input_size: int) -> int:
    """Samples in a shard. It depends on the data, because pooling attacks see a block."""
    return 500 if input_size <= 4096 else 100 if input_size <= 200_000 else 20


def plan_shards(job: Job) -> tuple[list[Shard], list[Skipped]]:
    """The shards in the order in which they run, and the cells that are n/a."""
    clean = [
        Shard(attack=None, threat="none", source=group[0].name, rows=_names(group))
        for group in _sharing_scores(job)
    ]
    planned: list[Shard | Skipped] = []
    for attack, params in job.plugins.attacks:
        for threat in job.threats[attack.name]:
            planned += _attack_cells(job, attack, params, threat)
    for certifier, params in job.plugins.certifiers:
        planned += _certifier_cells(job, certifier, params)
    scorer = {name: system.scores_of for name, system in job.systems.by_name.items()}
    order = list(scorer.values())
    cells = [cell for cell in planned if isinstance(cell, Shard)]
    shards = _in_blocks(job, _as_one(cells) if job.threat.exhaustive else cells)
    shards.sort(key=lambda shard: (order.index(scorer[shard.source]), shard.eps, shard.start))
    return _in_blocks(job, clean) + shards, [cell for cell in planned if isinstance(cell, Skipped)]


def _as_one(cells: list[Shard]) -> list[Shard]:
    """One shard that tries every input of a finite ball serves all attacks, radii and rows."""
    sought = [cell for cell in cells if isinstance(cell.attack, Attack) and cell.eps]
    if not sought:
        return cells
    rows = tuple(dict.fromkeys(row for cell in sought for row in cell.rows))
    widest = max(sought, key=lambda cell: cell.eps)
    whole = replace(widest, rows=rows, watchers=(), bystanders=(), replaces=tuple(sought))
    return [whole, *(cell for cell in cells if cell not in sought)]


def _in_blocks(job: Job, cells: list[Shard]) -> list[Shard]:
    test = job.factory.dataset.test
    size = block_size(test[:1].inputs().numel())
    for row in job.systems.rows:
        # A batch-dependent system must meet whole batches of the size that was stated.
        if batch := row.info.signature and row.info.signature.batch_size:
            size += -size % batch
    return [
        replace(cell, start=start, stop=min(start + size, len(test)))
        for cell, start in product(cells, range(0, len(test), size))
    ]


def _attack_cells(
    job: Job, attack: Attack, params: Params, threat: str
) -> Iterator[Shard | Skipped]:
    for source, served, watchers in _sources(job, attack, threat):
        spared = _too_dear(attack, source, job)
        reasons = {row.name: _why_not(attack, source, row, job.threat) or spared for row in served}
        yield from (
            _skipped(r, threat, attack.name, reasons[r.name]) for r in served if reasons[r.name]
        )
        rows = tuple(name for name, reason in reasons.items() if not reason)
        if source is None or not rows:
            continue
        for eps in _radii(attack, job.threat):
            yield Shard(
                attack=attack,
                params=params,
                searches=tuple(job.plugins.searches) if attack.races else (),
                threat=threat,
                eps=eps,
                source=source.name,
                rows=rows,
                watchers=_names(watchers),
                bystanders=_bystanders(job, attack, source, watchers),
                guides=tuple(str(one.remedies) for one in source.info.stand_ins if attack.thorough),
                radii=job.threat.radii if attack.minimal else (),
            )


def _too_dear(attack: Attack, source: System | None, job: Job) -> str:
    """On a vote, attacks that are blind to rejection cost the most, and stop where it abstains."""
    is_named = attack.name.lower() in job.plugins.named_attacks
    if source is not None and source.info.is_vote and not (attack.aware or is_named):
        return "it is slow on a vote and ignores abstention. To run it, name it in --attack"
    return ""


def _radii(attack: Attack, threat_model: ThreatModel) -> list[float]:
    if attack.minimal:
        return [inf]
    if attack.goal == "evasion":
        return list(threat_model.radii)
    share = (threat_model.answer_within or 0) if attack.goal == "rejection" else 1
    radii = {share_of_radius(eps, share, threat_model.whole.counts) for eps in threat_model.radii}
    return sorted(radii - {0})


def _certifier_cells(job: Job, certifier: Certifier, params: Params) -> Iterator[Shard | Skipped]:
    """Beside a minimal attack, a shard at an infinite ε seeks each sample's largest radius."""
    radii = list(filter(None, job.threat.radii))
    if any(attack.minimal for attack, _ in job.plugins.attacks):
        radii.append(inf)
    for row in job.systems.rows:
        if reason := uncertifiable(certifier, row, job):
            yield _skipped(row, "all", certifier.name, reason)
            continue
        cell = Shard(
            attack=certifier, params=params, threat="all", source=row.name, rows=(row.name,)
        )
        yield from (replace(cell, eps=eps) for eps in radii)


def _only_votes(row: System, job: Job) -> str:
    """Proofs about a vote's bare model would take far longer than the run, and nobody ships it."""
    if row.info.defense != NO_DEFENSE or job.plugins.names_no_defense:
        return ""
    defended = [one.info for one in job.systems.rows if one.info.defense != NO_DEFENSE]
    if defended and all(one.is_vote for one in defended):
        return "only the vote is certified. For the bare model too, add none to --defense"
    return ""


def _sources(
    job: Job, attack: Attack, threat: str
) -> Iterator[tuple[System | None, list[System], list[System]]]:
    """Each system to attack, the rows that it serves, and the rows that share its scores."""
    if threat == "transfer":
        served: dict[System | None, list[System]] = {}
        for row in job.systems.rows:
            served.setdefault(_surrogate_for(job, attack, row), []).append(row)
        yield from ((surrogate, rows, []) for surrogate, rows in served.items())
        return
    groups = {group[0].scores_of: group for group in _sharing_scores(job)}
    if not attack.aware:
        yield from ((group[0], group, group) for group in groups.values())
        return
    for sweep in sweeps_of(job.systems.rows, job.factory.reject_rate):
        for rows in _turns(attack, sweep):
            # With another goal, the ledger serves the attacked row alone.
            yield rows[0], rows, groups[rows[0].scores_of] if attack.goal == "evasion" else []


def _turns(attack: Attack, sweep: list[System]) -> list[list[System]]:
    """The rows that one shard takes in turn, of one defence at rising reject rates."""
    if attack.goal == "least-margin":  # one curve has every threshold
        return [[row] for row in sweep[:1] if row.info.rejects]
    if attack.goal == "rejection":
        return [[row] for row in sweep if row.info.rejects]
    return [sweep] if attack.thorough and not attack.minimal else [[row] for row in sweep]


def _surrogate_for(job: Job, attack: Attack, row: System) -> System | None:
    """Where there are several, the attack's name says which."""
    its = job.systems.surrogates.get(row.info.model, [])
    if len(its) > 1:
        its = [one for one in its if one.info.model == f"surrogate:{attack.name.partition('@')[2]}"]
    return its[0] if its else None


def _bystanders(
    job: Job, attack: Attack, source: System, watchers: list[System]
) -> tuple[str, ...]:
    """The model's other rows. With every thorough attack's examples, all meet the same attacker."""
    if source.info.defense != NO_DEFENSE and not attack.thorough:
        return ()
    others = (row for row in job.systems.rows if row is not source and row not in watchers)
    return _names(row for row in others if row.info.model == source.info.model)


def _sharing_scores(job: Job) -> list[list[System]]:
    groups: dict[str, list[System]] = {}
    for row in job.systems.rows:
        groups.setdefault(row.scores_of, []).append(row)
    return list(groups.values())


def _names(rows: Iterable[System]) -> tuple[str, ...]:
    return tuple(row.name for row in rows)


def _skipped(row: System, threat: str, attack: str, reason: str) -> Skipped:
    names = row.info.model_dump(include={"model", "defense"})
    return Skipped(**names, threat=threat, attack=attack, reason=reason)


def uncertifiable(certifier: Certifier, row: System, job: Job) -> str:
    if certifier.serves is not None and not certifier.serves(row.judged, row.judged_trees):
        return OTHER_KIND
    if row.info.is_vote and certifier.serves is None:
        return OTHER_KIND
    if row.info.draws and not row.info.is_vote:
        return "it is randomised"
    if not (row.repeatable or row.info.is_vote):
        return "its outputs depend on the batch"
    return _only_votes(row, job) or _unsupported(certifier, job.threat)


def _unsupported(entry: Attack | Certifier, threat_model: ThreatModel) -> str:
    own = entry.norms
    if own and isinstance(entry, Certifier) and "features" in threat_model.needs:
        own += entry.norms_on_tables
    if own and threat_model.norm not in own:
        norms = " and ".join(filter(None, [", ".join(own[:-1]), own[-1]]))
        return f"it works in {norms} only"
    lacking = [flag for flag in threat_model.needs if flag not in entry.supports]
    return f"it does not work with --{lacking[0]}" if lacking else ""


def _why_not(attack: Attack, source: System | None, row: System, threat_model: ThreatModel) -> str:
    """Why an attack on `source` cannot fill the row's cell. Empty if it can."""
    if threat_model.exhaustive and not attack.thorough:
        return f"{threat_model.norm} has no gradient, and only a few inputs, which worst-case tries"
    if source is None:
        return "there is no surrogate (give one with --surrogate)"
    if attack.gradients and not source.differentiable:
        return "the model gives no gradients"
    is_cut_off = is_limited(source) and not (attack.rations or threat_model.exhaustive)
    if is_cut_off and (attack.minimal or attack.goal != "evasion"):
        return "it cannot keep to a limit on queries"
    if attack.minimal and source.info.draws:
        return _NO_NEAREST
    if attack.goal == "least-margin" and row.info.draws:
        return "it is randomised, so no one input has the least margin"
    if attack.goal == "rejection" and row.info.is_vote:
        return "the soft vote that attacks follow never abstains"
    labels = threat_model.labels
    if reason := _unsupported(attack, threat_model):
        return reason
    if attack.single_label and not labels.exclusive:
        return "it needs main labels that exclude each other"
    if len(labels.main) < attack.min_classes:
        return f"it needs at least {attack.min_classes} classes"
    return _NO_NEAREST if attack.minimal and row.info.draws else ""
