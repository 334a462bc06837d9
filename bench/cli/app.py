"""Mounts the subcommands, and turns errors into messages and exit statuses."""

import errno
import io
import os
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ..errors import BenchError, exit_is_an_error
from . import audit, check, harden, init, listing, report, reproduce, rules, run, train


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        with exit_is_an_error():  # our own commands end with typer.Exit
            return super().invoke(ctx)


app = typer.Typer(
    cls=_Commands,
    help="Measure how robust a classifier and its defence really are.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bench {version('kb-bench')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Options that come before any command."""


app.command()(run.run)
app.command()(harden.harden)
app.command()(init.init)
app.command()(check.check)
app.command()(audit.audit)
app.command()(report.report)
app.command("list")(listing.list_plugins)
app.command()(train.train)
app.add_typer(rules.app, name="rules")
app.command()(reproduce.reproduce)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a pipe on Windows has no ε
    try:
        app(prog_name="bench")
    except BenchError as error:
        _fail(str(error))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _fail("The disk is full. Free some space; the same command then continues the run.")
        cause = os.strerror(error.errno) if error.errno else str(error)
        _fail(f"{error.filename}: {cause}. Check the path." if error.filename else cause)


def _fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
