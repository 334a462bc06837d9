"""`bench check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def check(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that `bench run` wrote.")],
    baseline: Annotated[Path, Option(metavar="FILE", help="The committed baseline, in JSON.")],
    update: Annotated[bool, Option("--update", help="Make this run the baseline.")] = False,
    tolerance: Annotated[
        float, Option(metavar="POINTS", help="The net change that passes, in percentage points.")
    ] = 1.5,
) -> None:
    """Fail if a run is worse than a baseline, its attacks are weaker, or it may read too high."""
    from ..gate.check import check_run, update_baseline
    from ..gate.output import as_text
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
