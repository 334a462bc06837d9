"""`bench reproduce`."""

import shlex
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from . import options


class Size(StrEnum):
    small = "small"
    paper = "paper"


def reproduce(
    name: Annotated[str | None, Argument(help="The experiment. Without it, list them.")] = None,
    size: Annotated[Size, Option(case_sensitive=False, help="'small' is for a CPU.")] = Size.small,
    data: Annotated[
        Path | None, Option(help="The data set's folder. [default: $BENCH_DATA/<its name>]")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: runs/NAME-SIZE]")] = None,
    seed: options.Seed = None,
    device: options.Device = None,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    plugin: options.Plugins = None,
    assignments: options.Assignments = None,
) -> None:
    """Repeat a published experiment, and write its tables and figures."""
    from tabulate import tabulate

    from ..cache.files import write_atomically
    from ..errors import BenchError
    from ..run.config import merged_settings
    from ..run.datasets import data_root
    from ..run.experiments import ExperimentSetup
    from ..run.hardware import device_named, hardware
    from ..run.selection import checked_registry
    from ..system.seeding import seeded

    flags = {"seed": seed, "workers": workers, "scheduler": scheduler, "plugin": plugin or None}
    settings = merged_settings(None, assignments or [], flags | {"device": device})
    experiments = checked_registry(settings).experiments
    if name is None:
        print(tabulate([(entry.name, entry.summary) for entry in experiments], tablefmt="plain"))
        return
    entry = experiments.get(name)
    if data is not None and not data.exists():
        raise BenchError(f"--data: there is no {data}. Check the path.")
    setup = ExperimentSetup(
        size=size.value,
        out=out or Path("runs", f"{entry.name}-{size}".replace(":", "-")),
        data=data,
        data_root=data_root(),
        device=device_named(device),
        seed=settings.seed,
        _chosen=settings,
    )
    setup.out.mkdir(parents=True, exist_ok=True)
    start = time.process_time()
    with seeded(setup.seed, setup.device):
        findings = entry.run(setup).strip()
    command = ["bench", "reproduce", entry.name, "--size", size, "--seed", str(setup.seed)]
    command += ["--data", str(data)] if data else []
    command += [word for assignment in assignments or [] for word in ("--set", assignment)]
    seconds = time.process_time() - start
    machine = ", ".join(f"{key} {value}" for key, value in hardware(setup.device).items())
    report = (
        f"# {entry.title or entry.name}\n\n{findings}\n\n"
        f"`{shlex.join(command)}` took {seconds:.0f} CPU seconds, without cached, resumed and "
        f"remote work: {machine}.\n"
    )
    write_atomically(setup.out / "report.md", report)
    print(report, end="")
