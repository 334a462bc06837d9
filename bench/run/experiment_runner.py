"""Running experiments, one or all, and writing their reports."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from ..cache.atomic_files import write_atomically
from ..errors import BenchError
from ..plugin.entries import Experiment
from ..plugin.registry import Catalog
from ..runtime.progress import say, warn
from ..runtime.seeding import seeded
from .devices import hardware
from .experiment_setup import ExperimentSetup


def estimate(entry: Experiment, setup: ExperimentSetup) -> float | None:
    with seeded(setup.seed, setup.device):
        return entry.seconds(setup) if entry.seconds else None


def announce_time(estimates: dict[str, float | None], setup: ExperimentSetup) -> None:
    known = {name: seconds for name, seconds in estimates.items() if seconds is not None}
    for name, seconds in estimates.items():
        if seconds is None or len(estimates) > 1:
            say(f"{name}: {'no estimate of its time' if seconds is None else _about(seconds)}")
    if known:
        say(
            f"Expect {_about(sum(known.values()))} on this machine's {setup.device}, give or take "
            "a factor of three. Workers, and work that is cached, shorten it."
        )


def reproduce_one(entry: Experiment, setup: ExperimentSetup, flags: Sequence[str]) -> str:
    """Returns the report, which ends with the command."""
    setup.out.mkdir(parents=True, exist_ok=True)
    start = _cpu_seconds()
    with seeded(setup.seed, setup.device):
        findings = entry.run(setup).strip()
    seconds = _cpu_seconds() - start
    command = shlex.join(["bench", "reproduce", entry.name, *flags])
    machine = ", ".join(f"{key} {value}" for key, value in hardware(setup.device).items())
    report = (
        f"# {entry.title or entry.name}\n\n{findings}\n\n"
        f"`{command}` took {seconds:.0f} CPU seconds, without cached, resumed and "
        f"remote work: {machine}.\n"
    )
    write_atomically(setup.out / "report.md", report)
    return report


def reproduce_all(
    catalog: Catalog[Experiment], setup: ExperimentSetup, flags: Sequence[str]
) -> None:
    """Each in a folder of its own. One that cannot run, for want of data say, stops no other."""
    names = [f"{one.name}:{variant}".rstrip(":") for one in catalog for variant in one.in_all]
    estimates = {}
    for name in names:
        try:
            estimates[name] = estimate(catalog.get(name), setup)
        except BenchError as error:
            warn(f"{name} may not run. {error}")
    announce_time(estimates, setup)
    lines, failed = [], []
    for name in names:
        folder = name.replace(":", "-")
        say(f"Experiment {name}")
        try:
            entry = catalog.get(name)
            reproduce_one(entry, replace(setup, out=setup.out / folder), flags)
            lines.append(f"- [{entry.title or name}]({folder}/report.md)")
        except BenchError as error:
            warn(f"{name} did not finish. {error}")
            lines.append(f"- `{name}` did not finish. {error}")
            failed.append(name)
    report = "# All experiments\n\n" + "\n".join(lines) + "\n"
    write_atomically(setup.out / "report.md", report)
    print(report, end="")
    if failed:
        raise BenchError(
            f"{', '.join(failed)} did not finish, for the reasons in {setup.out / 'report.md'}. "
            "Mend them and run each by its name, or repeat this command."
        )


def _cpu_seconds() -> float:
    """Of this process and of its forks that have ended."""
    return sum(os.times()[:4])


def _about(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
    unit, length = next((unit for unit in units if seconds >= 2 * unit[1]), units[-1])
    return f"about {float(f'{max(seconds / length, 2):.2g}'):,.0f} {unit}"
