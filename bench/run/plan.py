"""Cuts a run into shards, so that what several rows would craft is crafted once."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, product

from ..data.dataset import Dataset
from ..data.labels import Labels
from ..evidence.manifest import NO_DEFENSE, Skipped
from ..plugin.entries import Attack, Certifier, Params
from ..system.lineup import Lineup
from ..system.system import System
from .shard import Shard


def block_size(input_size: int) -> int:
    """Samples in a shard. It depends on the data alone, because pooling attacks see a block."""
    return 500 if input_size <= 4096 else 100 if input_size <= 200_000 else 20


@dataclass(frozen=True, kw_only=True)
class Planner:
    rows: list[System]
    surrogates: dict[str, System]
    """By the name of the model that each stands in for."""
    labels: Labels
    norm: str
    radii: tuple[float, ...]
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
        shards, skipped = [], []
        for source, rows, watchers in self._sources(attack, threat):
            if source is None:
                reason = "there is no surrogate (give one with --surrogate)"
            elif attack.gradients and not source.differentiable:
                reason = "the model gives no gradients"
            else:
                reason = misfit(attack, self.labels, self.norm)
            if source is None or reason:
                skipped += [_skipped(row, threat, attack.name, reason) for row in rows]
                continue
            shards += [
                Shard(
                    attack=attack,
                    params=params,
                    threat=threat,
                    eps=eps,
                    source=source.name,
                    rows=tuple(row.name for row in rows),
                    watchers=tuple(row.name for row in watchers),
                    bystanders=self._bystanders(source),
                    guides=tuple(
                        str(view.remedies) for view in source.stand_ins if attack.thorough
                    ),
                    start=start,
                    stop=stop,
                )
                for eps, (start, stop) in product(self.radii, self.blocks)
            ]
        return shards, skipped

    def certificates(
        self, certifier: Certifier, params: Params
    ) -> tuple[list[Shard], list[Skipped]]:
        shards, skipped = [], []
        for row in self.rows:
            if reason := _uncertifiable(certifier, row, self.norm):
                skipped.append(_skipped(row, "all", certifier.name, reason))
                continue
            shards += [
                Shard(
                    attack=certifier, params=params, threat="all", eps=eps,
                    source=row.name, rows=(row.name,), start=start, stop=stop,
                )
                for eps, (start, stop) in product(filter(None, self.radii), self.blocks)
            ]  # fmt: skip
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


def planned(
    dataset: Dataset, lineup: Lineup, attacks: list[tuple[Attack, Params, list[str]]],
    certifiers: list[tuple[Certifier, Params]], norm: str, radii: tuple[float, ...],
) -> tuple[list[Shard], list[Skipped]]:  # fmt: skip
    size, total = block_size(dataset.test[:1].inputs().numel()), len(dataset.test)
    planner = Planner(
        rows=lineup.systems,
        surrogates=lineup.surrogates,
        labels=dataset.labels,
        norm=norm,
        radii=radii,
        blocks=[(start, min(start + size, total)) for start in range(0, total, size)],
    )
    parts = [
        planner.cells(a, params, threat) for a, params, threats in attacks for threat in threats
    ]
    parts += [planner.certificates(*pair) for pair in certifiers]
    scorer = {name: system.scores_of for name, system in lineup.by_name.items()}
    order = list(scorer.values())
    shards = [shard for its_shards, _ in parts for shard in its_shards]
    shards.sort(key=lambda shard: (order.index(scorer[shard.source]), shard.eps, shard.start))
    return [*planner.clean(), *shards], [skip for _, skipped in parts for skip in skipped]


def _skipped(row: System, threat: str, attack: str, reason: str) -> Skipped:
    names = row.info.model_dump(include={"model", "defense"})
    return Skipped(**names, threat=threat, attack=attack, reason=reason)


def _uncertifiable(certifier: Certifier, row: System, norm: str) -> str:
    if row.info.draws:
        return "it is randomised"
    if not row.repeatable:
        return "its outputs depend on the batch"
    return "" if norm in certifier.norms else f"it works in {' and '.join(certifier.norms)} only"


def misfit(attack: Attack, labels: Labels, norm: str) -> str:
    """Why the attack cannot run on these labels in this norm. Empty if it can."""
    if norm not in attack.norms:
        return f"it works in {' and '.join(attack.norms)} only"
    if attack.single_label and not labels.exclusive:
        return "it needs main labels that exclude each other"
    if len(labels.main) < attack.min_classes:
        return f"it needs at least {attack.min_classes} classes"
    return ""
