"""The gate's two jobs: check a run against a baseline, and make a run the baseline."""

from pathlib import Path

from ..cache.atomic_files import write_atomically
from ..errors import BenchError
from ..evidence.cells import ERROR, OK
from ..evidence.diagnostics import Diagnostic
from ..report.result import Result
from ..storage.ownership import marked
from .baseline import baseline_of
from .baseline_file import read_baseline, refuse_to_replace, write_baseline
from .regressions import Comparison, compare
from .report_formats import as_junit, as_markdown


def check_run(folder: Path, baseline: Path, tolerance: float) -> Comparison:
    """Compares, and writes `check.xml` and `check.md` into the run's folder."""
    withdraw_verdict(folder)
    _refuse_odd_tolerance(tolerance)
    result, junit, markdown = Result.load(folder), folder / "check.xml", folder / "check.md"
    if baseline.resolve() in (junit.resolve(), markdown.resolve()):
        raise BenchError(f"The check writes its result to {baseline}. Keep the baseline elsewhere.")
    if foreign := next(filter(Path.exists, (junit, markdown)), None):
        raise BenchError(
            f"{foreign} was not written by bench check, which needs the name. Move it."
        )
    comparison = compare(result, read_baseline(baseline), tolerance)
    write_atomically(junit, as_junit(comparison))
    write_atomically(markdown, as_markdown(comparison))
    return comparison


def update_baseline(
    folder: Path, baseline: Path, tolerance: float
) -> tuple[Comparison | None, list[Diagnostic]]:
    """Writes the baseline. Returns how it differs from the old one, and what it accepts."""
    _refuse_odd_tolerance(tolerance)
    result = Result.load(folder)
    if result.failed:
        causes = [cell.note for cell in result.cells.values() if cell.status == ERROR]
        cause = (causes or list(result.records["error"].dropna()))[0].rstrip(".")
        raise BenchError(
            f"{folder} cannot be a baseline, because a cell has no figure: {cause}. "
            "Update once `bench run` ends with status 0."
        )
    if not any(cell.status == OK and cell.key.eps > 0 for cell in result.cells.values()):
        raise BenchError(
            f"{folder} cannot be a baseline, because no attack ran in it. Its table says why."
        )
    try:
        comparison = compare(result, read_baseline(baseline), tolerance)
    except BenchError:  # there is none yet, or it is being replaced for that very reason
        comparison = None
    write_baseline(baseline, baseline_of(result))
    return comparison, [diagnostic for diagnostic in result.diagnostics if diagnostic.too_high]


def withdraw_verdict(folder: Path) -> None:
    """Removes the last check's verdict, so that CI cannot publish an old pass after a refusal."""
    for earlier in marked(folder, "check.xml", "check.md"):
        earlier.unlink()


def refuse_unusable(baseline: Path, update: bool, tolerance: float) -> None:
    """Raises before the run starts if the check would refuse whatever its result."""
    _refuse_odd_tolerance(tolerance)
    if update:
        refuse_to_replace(baseline)
    else:
        read_baseline(baseline)


def _refuse_odd_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance < 100:
        raise BenchError(
            f"--tolerance {tolerance:g}: give percentage points from 0 to below 100, such as 1.5."
        )
