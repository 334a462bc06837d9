"""Cuts a run into shards, so that what several rows would craft is crafted once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, product
from math import inf

from ..entry import Params
from ..evidence.manifest import NO_DEFENSE, Skipped
from ..plugin.entries import Attack, Certifier
from ..search.problem import Search
from ..system.system import System
from ..threat.threat_model import ThreatModel
from .job import Job
from .shard import Shard

_NO_NEAREST = "it is randomised, so no one input is the nearest that evades"


def block_size(input_size: int) -> int:
    """Samples in a shard. It depends on the data, because pooling attacks see a block."""
    return 500 if input_size <= 4096 else 100 if input_size <= 200_000 else 20


@dataclass(frozen=True, kw_only=True)
class Planner:
    rows: list[System]
    surrogates: dict[str, System]
    """By the name of the model whose surrogate each is."""
    threat_model: ThreatModel
    searches: tuple[tuple[Search, Params], ...]
    blocks: list[tuple[int, int]]

    def clean(self) -> Iterator[Shard]:
        for group, (start, stop) in product(self._sharing_scores(), self.blocks):
            names = tuple(row.name for row in group)
            yield Shard(
                attack=None, threat="none", source=names[0], rows=names, start=start, stop=stop
            )

    def cells(
        self, attack: Attack, params: Params, threat: str
    ) -> tuple[list[Shard], list[Skipped]]:
        shards, skipped, radii = [], [], self.threat_model.radii
        for source, rows, watchers in self._sources(attack, threat):
            if source is None:
                reason = "there is no surrogate (give one with --surrogate)"
            elif attack.gradients and not source.differentiable:
                reason = "the model gives no gradients"
            elif attack.minimal and source.info.draws:
                reason = _NO_NEAREST
            else:
                reason = _misfit(attack, self.threat_model)
            if source is None or reason:
                skipped += [_skipped(row, threat, attack.name, reason) for row in rows]
                continue
            if attack.minimal:
                noisy = [row for row in rows if row.info.draws]
                skipped += [_skipped(row, threat, attack.name, _NO_NEAREST) for row in noisy]
                if not (rows := [row for row in rows if not row.info.draws]):
                    continue
            shards += [
                Shard(
                    attack=attack,
                    params=params,
                    searches=self.searches if attack.races else (),
                    threat=threat,
                    eps=eps,
                    source=source.name,
                    rows=tuple(row.name for row in rows),
                    watchers=tuple(row.name for row in watchers),
                    bystanders=self._bystanders(source),
                    guides=tuple(
                        str(view.remedies) for view in source.stand_ins if attack.thorough
                    ),
                    radii=radii if attack.minimal else (),
                    start=start,
                    stop=stop,
                )
                for eps, (start, stop) in product([inf] if attack.minimal else radii, self.blocks)
            ]
        return shards, skipped

    def certificates(
        self, certifier: Certifier, params: Params, curve: bool
    ) -> tuple[list[Shard], list[Skipped]]:
        """With `curve`, a shard at an infinite ε seeks each sample's largest radius."""
        shards, skipped = [], []
        radii = list(filter(None, self.threat_model.radii))
        if curve:
            radii.append(inf)
        for row in self.rows:
            if reason := _uncertifiable(certifier, row, self.threat_model):
                skipped.append(_skipped(row, "all", certifier.name, reason))
                continue
            shards += [
                Shard(
                    attack=certifier,
                    params=params,
                    threat="all",
                    eps=eps,
                    source=row.name,
                    rows=(row.name,),
                    start=start,
                    stop=stop,
                )
                for eps, (start, stop) in product(radii, self.blocks)
            ]
        return shards, skipped

    def _sources(
        self, attack: Attack, threat: str
    ) -> Iterator[tuple[System | None, list[System], list[System]]]:
        """Each thing to attack, the rows that it serves, and the rows that share its scores."""
        if threat == "transfer":
            served: dict[str, list[System]] = {}
            for row in self.rows:
                surrogate = self.surrogates.get(row.info.model)
                served.setdefault(surrogate.name if surrogate else "", []).append(row)
            for rows in served.values():
                yield self.surrogates.get(rows[0].info.model), rows, []
            return
        for group in self._sharing_scores():
            if attack.aware:
                yield from ((row, [row], group) for row in group)
            else:
                yield group[0], group, group

    def _bystanders(self, source: System) -> tuple[str, ...]:
        if source.info.defense != NO_DEFENSE:
            return ()
        others = (row for row in self.rows if row.scores_of != source.scores_of)
        return tuple(row.name for row in others if row.info.model == source.info.model)

    def _sharing_scores(self) -> list[list[System]]:
        names = list(dict.fromkeys(row.scores_of for row in self.rows))
        ordered = sorted(self.rows, key=lambda row: names.index(row.scores_of))
        return [list(group) for _, group in groupby(ordered, lambda row: row.scores_of)]


def plan_shards(job: Job) -> tuple[list[Shard], list[Skipped]]:
    """The shards in the order in which they run, and the cells that are n/a."""
    dataset, systems, attacks = job.factory.dataset, job.systems, job.plugins.attacks
    size, total = block_size(dataset.test[:1].inputs().numel()), len(dataset.test)
    for row in systems.rows:
        # A batch-dependent system must meet whole batches of the size that was stated.
        if batch := row.info.signature and row.info.signature.batch_size:
            size += -size % batch
    planner = Planner(
        rows=systems.rows,
        surrogates=systems.surrogates,
        threat_model=job.threat,
        searches=tuple(job.plugins.searches),
        blocks=[(start, min(start + size, total)) for start in range(0, total, size)],
    )
    parts = [
        planner.cells(attack, params, threat)
        for attack, params in attacks
        for threat in job.threats[attack.name]
    ]
    curve = any(attack.minimal for attack, _ in attacks)
    parts += [planner.certificates(*pair, curve) for pair in job.plugins.certifiers]
    scorer = {name: system.scores_of for name, system in systems.by_name.items()}
    order = list(scorer.values())
    shards = [shard for its_shards, _ in parts for shard in its_shards]
    shards.sort(key=lambda shard: (order.index(scorer[shard.source]), shard.eps, shard.start))
    return [*planner.clean(), *shards], [skip for _, skipped in parts for skip in skipped]


def _skipped(row: System, threat: str, attack: str, reason: str) -> Skipped:
    names = row.info.model_dump(include={"model", "defense"})
    return Skipped(**names, threat=threat, attack=attack, reason=reason)


def _uncertifiable(certifier: Certifier, row: System, threat_model: ThreatModel) -> str:
    if row.info.draws:
        return "it is randomised"
    if not row.repeatable:
        return "its outputs depend on the batch"
    return _unsupported(certifier, threat_model)


def _unsupported(entry: Attack | Certifier, threat_model: ThreatModel) -> str:
    if entry.norms and threat_model.norm not in entry.norms:
        *others, last = entry.norms
        return (
            f"it works in {', '.join(others)} and {last} only"
            if others
            else f"it works in {last} only"
        )
    lacking = [flag for flag in threat_model.needs if flag not in entry.supports]
    return f"it does not work with --{lacking[0]}" if lacking else ""


def _misfit(attack: Attack, threat_model: ThreatModel) -> str:
    """Why the attack cannot run under this threat. Empty if it can."""
    labels = threat_model.labels
    if reason := _unsupported(attack, threat_model):
        return reason
    if attack.single_label and not labels.exclusive:
        return "it needs main labels that exclude each other"
    if len(labels.main) < attack.min_classes:
        return f"it needs at least {attack.min_classes} classes"
    return ""
