"""Which rows `--certify` would work on, so that a report advises it for no other."""

from functools import cache

from ..errors import NotApplicable
from ..plugin.entries import Certifier
from ..runtime.seeding import seeded
from ..search.claim import as_traced
from ..system.system import System
from .certifying import require_whole_inputs
from .job import Job
from .plan import uncertifiable


def certifiable_rows(job: Job) -> list[tuple[str, str]]:
    """The model and defence of each. It costs one pass of one input through each classifier."""
    x = job.factory.dataset.test[:1].inputs().to(job.factory.device)
    certifiers = [c for c in job.factory.registry.certifiers if not (c.missing or c.variant)]

    @cache
    def takes(place: int, name: str) -> bool:
        ask = certifiers[place].takes
        try:
            with seeded(0, x.device), as_traced():
                return ask is not None and ask(job.systems.by_name[name].judged, x)
        except Exception:  # the run does not need this pass, and a certifier would fail on it too
            return False

    return [
        (row.info.model, row.info.defense)
        for row in job.systems.rows
        if any(
            _fits(certifier, row, job) and takes(place, row.scores_of)
            for place, certifier in enumerate(certifiers)
        )
    ]


def _fits(certifier: Certifier, row: System, job: Job) -> bool:
    if row.judged_trees is not None and row.judged_trees.doubt:
        return False
    try:
        require_whole_inputs(row)
    except NotApplicable:
        return False
    return not uncertifiable(certifier, row, job)
