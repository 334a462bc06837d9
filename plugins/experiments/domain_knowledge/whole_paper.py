"""Every table and figure of the paper on one task, each experiment in a folder of its own."""

from dataclasses import replace

import bench

from . import attack_trace, figures, pairing, tables, toy, tuning
from .protocol import TASKS, for_each_task

PARTS = (tuning, tables, pairing, figures, attack_trace)


def run(task: str, setup: bench.ExperimentSetup) -> str:
    links = []
    for experiment in _parts(task):
        name = experiment.name.partition(":")[0]
        own = replace(setup, out=setup.out / name)
        own.out.mkdir(exist_ok=True)
        findings = experiment.run(own).strip()
        (own.out / "report.md").write_text(f"# {experiment.title}\n\n{findings}\n", "utf-8")
        links.append(f"- [{experiment.title}]({name}/report.md)")
    return "\n".join(links)


def seconds(task: str, setup: bench.ExperimentSetup) -> float:
    return sum(part.seconds(setup) for part in _parts(task) if part.seconds)


def _parts(task: str) -> list[bench.Experiment]:
    families = [part.EXPERIMENT for part in PARTS]
    return [toy.EXPERIMENT, *(one.variant(task) for one in families if one.variant)]


EXPERIMENT = for_each_task(
    "domain-knowledge", "The whole paper", "every table and figure", run, seconds, in_all=TASKS
)
