"""The main job: from data and models to a folder of records and tables."""

from typing import Any

from ..data.dataset import Dataset
from ..plugin.registry import Registry
from ..report.files import write_tables
from ..report.result import Result
from ..storage.run_folder import RunFolder, default_folder
from .description import describe_run
from .execution import execute
from .job import prepare
from .plan import planned
from .settings import Settings


def run(
    settings: Settings,
    registry: Registry,
    dataset: Dataset,
    model: Any = None,
    surrogate: Any = None,
) -> Result:
    job = prepare(settings, registry, dataset, model, surrogate)
    shards, skipped = planned(
        job.workshop.dataset, job.lineup, job.attacks, job.certifiers, job.threat
    )
    manifest = describe_run(settings, job, shards, skipped)

    out = settings.out
    folder = RunFolder(out) if out else default_folder(manifest.protocol["task"], manifest)
    with folder.claimed(manifest, settings.overwrite):
        execute(shards, folder, manifest, settings, job)
        result = Result.load(folder.path)
        write_tables(result)
    return result
