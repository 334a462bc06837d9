"""The warning for a knowledge defence whose rules only restate the model's decision rule."""

import torch

from ..data.labels import Labels
from ..knowledge.knowledge import Knowledge
from ..system.system import System
from .job import Job

_CLASSES_AT_ONCE = 256


def idle_rules(job: Job) -> list[str]:
    """A sentence that names those defences, if there are any."""
    dataset = job.factory.dataset
    if dataset.attributes is not None:
        return []
    by_rules = {s.name for s in job.plugins.defenses if any(p.needs_knowledge for p in s.parts)}
    idle = []
    for row in job.systems.rows:
        name = row.info.defense_name
        used = _rules_of(row, dataset.knowledge) if name in by_rules else []
        if used and all(allow_every_answer(rules, dataset.labels) for rules in used):
            idle.append(name)
    if not idle:
        return []
    names = ", ".join(dict.fromkeys(idle))
    return [
        f"The rules of {names} add no knowledge: the model answers with one class, and "
        "every such answer satisfies them, so they can only measure its confidence. Give "
        "--attributes FILE.csv, or use --defense confidence."
    ]


def allow_every_answer(knowledge: Knowledge, labels: Labels) -> bool:
    """Whether each single class satisfies the rules, whatever the auxiliary outputs are."""
    if not labels.exclusive or len(knowledge.labels) != len(labels.names):
        return False
    for classes in torch.tensor(labels.main).split(_CLASSES_AT_ONCE):
        # The loss is 0 at a half only if it is 0 for both values.
        answers = torch.full((len(classes), len(labels.names)), 0.5, dtype=torch.float64)
        answers[:, labels.main] = 0
        if knowledge.loss(answers.scatter(1, classes[:, None], 1.0)).any():
            return False
    return True


def _rules_of(row: System, default: Knowledge | None) -> list[Knowledge]:
    """A defence may have rules of its own."""
    own = [part for part in row.module.modules() if isinstance(part, Knowledge)]
    return own if own or default is None else [default]
