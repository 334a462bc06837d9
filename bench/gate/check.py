"""The gate's two jobs: check a run against a baseline or a floor, and make a run the baseline."""

from pathlib import Path

from ..cache.atomic_files import write_atomically
from ..errors import BenchError
from ..evidence.cells import ERROR, OK
from ..evidence.diagnostics import Diagnostic
from ..report.repeats import Repeats
from ..report.result import Result
from ..storage.ownership import marked
from ..storage.seeds_folder import SeedsFolder
from .baseline import baseline_of
from .baseline_file import read_baseline, refuse_to_replace, write_baseline
from .floor import Accepted, hold_to_floor
from .regressions import accepted_by, compare
from .report_formats import Verdict, as_junit, as_markdown

DEFAULT_BASELINE = Path("baseline.json")


def check_run(
    folder: Path, baseline: Path | None, tolerance: float, floor: float | None = None
) -> Verdict:
    """Checks against either or both, and writes `check.xml` and `check.md` into the folder."""
    withdraw_verdict(folder)
    _refuse_odd_tolerance(tolerance)
    junit, markdown = folder / "check.xml", folder / "check.md"
    runs = _runs_in(folder) if baseline is None else {"": Result.load(folder)}
    if baseline and baseline.resolve() in (junit.resolve(), markdown.resolve()):
        raise BenchError(f"The check writes its result to {baseline}. Keep the baseline elsewhere.")
    if foreign := next(filter(Path.exists, (junit, markdown)), None):
        raise BenchError(
            f"{foreign} was not written by bench check, which needs the name. Move it."
        )
    comparison, accepted = None, Accepted()
    if baseline:
        stored, result = read_baseline(baseline), runs[""]
        comparison = compare(result, stored, tolerance)
        accepted = accepted_by(stored, result.manifest)
    held = None if floor is None else hold_to_floor(runs, floor, accepted)
    if held and baseline is None and DEFAULT_BASELINE.exists():
        held.notes.append(f"{DEFAULT_BASELINE} was not compared. To do so, add --baseline.")
    verdict = Verdict(comparison, held)
    write_atomically(junit, as_junit(verdict))
    write_atomically(markdown, as_markdown(verdict))
    return verdict


def _runs_in(folder: Path) -> dict[str, Result]:
    """By what tells each from the others, in a figure's name."""
    if SeedsFolder(folder).exists:
        return {f", seed {seed}": run for seed, run in Repeats.load(folder).runs.items()}
    return {"": Result.load(folder)}


def update_baseline(
    folder: Path, baseline: Path, tolerance: float, floor: float | None = None
) -> tuple[Verdict, list[Diagnostic]]:
    """Writes the baseline, unless the run is under the floor.

    Returns how it differs from the old one, and what it accepts.
    """
    _refuse_odd_tolerance(tolerance)
    result = Result.load(folder)
    if result.failed:
        causes = [cell.note for cell in result.cells.values() if cell.status == ERROR]
        causes += list(result.records["cut_short"].dropna())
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
    new, held = baseline_of(result), None
    if floor is not None:
        held = hold_to_floor({"": result}, floor, accepted_by(new, result.manifest))
        if held.failures:
            withdraw_verdict(folder)
            return Verdict(None, held), []
    write_baseline(baseline, new)
    return Verdict(comparison, held), [one for one in result.diagnostics if one.too_high]


def withdraw_verdict(folder: Path) -> None:
    """Removes the last check's verdict, so that CI cannot publish an old pass after a refusal."""
    for earlier in marked(folder, "check.xml", "check.md"):
        earlier.unlink()


def refuse_unusable(baseline: Path | None, update: bool, tolerance: float) -> None:
    """Raises before the run starts if the check would refuse whatever its result."""
    _refuse_odd_tolerance(tolerance)
    if baseline and update:
        refuse_to_replace(baseline)
    elif baseline:
        read_baseline(baseline)


def _refuse_odd_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance < 100:
        raise BenchError(
            f"--tolerance {tolerance:g}: give percentage points from 0 to below 100, such as 1.5."
        )
