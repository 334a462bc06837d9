"""Whether the model, defence and surrogate are unchanged since the baseline.

Code and settings do not count as a change. One that leaves weights and outputs alone but makes an
attack fail is masking gradients, which is what the gate is there to catch.
"""

from enum import Enum

import numpy as np

from ..evidence.cells import Cell
from ..evidence.manifest import NO_DEFENSE, Manifest
from .baseline import Baseline, BaselineRow

# Refitting on another processor moves a defence's outputs by rounding, which would defeat a hash.
_SAME_OUTPUTS = 0.01


class Difference(Enum):
    WEIGHTS = "other weights", "a weaker attack"
    DEFENSE = "the defence gives other outputs", "a weaker attack"
    SURROGATE = "another surrogate", "a weaker transfer attack"
    SEED = "another seed", "a weaker attack that is transferred, or blind to its rejection,"

    def __init__(self, cause: str, unnoticed: str) -> None:
        self.cause, self.unnoticed = cause, unnoticed


def difference(
    baseline: Baseline, then: BaselineRow, cell: Cell, manifest: Manifest
) -> Difference | None:
    """Which of the weights, the defence and the surrogate has changed for `cell`, if any."""
    now = next(r for r in manifest.rows if (r.model, r.defense) == (then.model, then.defense))
    if now.weights != then.weights:
        return Difference.WEIGHTS
    if then.defense != NO_DEFENSE and not _alike(now.first_outputs, then.first_outputs):
        return Difference.DEFENSE
    if now.vote_params != then.vote_params:
        return Difference.DEFENSE
    transfer = cell.key.threat == "transfer"
    if transfer and manifest.surrogate_weights.get(now.model, "") != then.surrogate:
        return Difference.SURROGATE
    # Whether an example transfers, or slips past a rejector that it never saw, is not something
    # the attack aims at: it turns on the random start. The attack's own white-box cell on the
    # undefended row is still held to the tolerance.
    blind = any(attack.name == cell.key.attack and not attack.aware for attack in manifest.attacks)
    by_chance = transfer or (blind and (cell.outcome == "rejected").any())
    return Difference.SEED if by_chance and manifest.protocol["seed"] != baseline.seed else None


def renamed_models(baseline: Baseline, manifest: Manifest) -> dict[str, str]:
    """Maps each of the baseline's models that was renamed to its name in the run."""
    then = {row.model: row.weights for row in baseline.rows}
    now = {row.model: row.weights for row in manifest.rows}
    gone, new = [name for name in then if name not in now], [n for n in now if n not in then]
    renamed: dict[str, str] = {}
    for name in gone:
        if same := [other for other in new if now[other] == then[name]]:
            renamed[name] = same[0]
            new.remove(same[0])
    gone = [name for name in gone if name not in renamed]
    # Among several with other weights, any pairing would be a guess.
    return renamed | ({gone[0]: new[0]} if len(gone) == len(new) == 1 else {})


def _alike(outputs: list[float], others: list[float]) -> bool:
    same_size = len(outputs) == len(others)
    return same_size and np.allclose(outputs, others, rtol=_SAME_OUTPUTS, atol=_SAME_OUTPUTS)
