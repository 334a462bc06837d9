"""`bench check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..errors import BenchError
from ..run.settings.config_file import merged_settings, read_config
from .run import run_and_print


def check(
    folder: Annotated[
        Path | None, Argument(metavar="RUN", help="A folder that `bench run` wrote.")
    ] = None,
    config: Annotated[
        Path | None,
        Option(metavar="FILE", help="Run these settings and check that run, in place of RUN."),
    ] = None,
    baseline: Annotated[
        Path, Option(metavar="FILE", help="The committed baseline, in JSON.")
    ] = Path("baseline.json"),
    update: Annotated[bool, Option("--update", help="Make this run the baseline.")] = False,
    tolerance: Annotated[
        float, Option(metavar="POINTS", help="The net change that passes, in percentage points.")
    ] = 1.5,
) -> None:
    """Fail if a run is worse than a baseline, its attacks are weaker, or it may read too high."""
    if folder and config:
        raise BenchError(f"Give the run {folder} or --config {config}, not both.")
    if config:
        folder = _run(config, baseline, update, tolerance)
    if folder is None:
        raise BenchError("Say what to check: a run's folder, or --config FILE to make the run.")
    from ..gate.check import check_run, update_baseline
    from ..gate.report_formats import as_text
    from ..report.markup import printable

    if update:
        replaced, accepted = update_baseline(folder, baseline, tolerance)
        if replaced:
            typer.echo(f"Against the baseline that this replaces:\n\n{as_text(replaced)}")
        for diagnostic in accepted:
            typer.echo(f"warning: the baseline now accepts {printable(str(diagnostic))}")
        typer.echo(f"Wrote the baseline {baseline}. Commit it.", err=True)
        return
    comparison = check_run(folder, baseline, tolerance)
    typer.echo(as_text(comparison))
    typer.echo(f"check.xml and check.md are in {folder}.", err=True)
    if comparison.failures:
        typer.echo("If the change is intended, repeat with --update and commit.", err=True)
        raise typer.Exit(1)


def _run(config: Path, baseline: Path, update: bool, tolerance: float) -> Path | None:
    from ..gate.check import refuse_unusable, withdraw_verdict

    # First of all, so that no refusal leaves an earlier pass to be published.
    if isinstance(out := read_config(config).get("out"), str):
        withdraw_verdict(Path(out))
    refuse_unusable(baseline, update, tolerance)
    settings = merged_settings(config, [], {})
    if len(settings.seed) > 1:
        raise BenchError(
            f"{config} has several seeds, and a baseline holds one run. Give one seed, or use "
            "`bench run` and then check each DIR/seed-N against a baseline of its own."
        )
    return run_and_print(settings, replace_another=True).folder
