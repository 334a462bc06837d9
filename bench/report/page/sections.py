"""What the page says about a run, and about runs that compare."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

from ...evidence.manifest import Manifest
from ..averages import attack_table, clean_table, medians_side_by_side, side_by_side
from ..evasions import evasion_tables
from ..figures.curve import curve
from ..figures.examples import examples
from ..figures.headline import headline
from ..figures.losses import losses
from ..figures.radius import quality_against_radius
from ..figures.rejection import worst_case_against_rejection
from ..figures.style import Drawing
from ..grouping import REJECT_RATE, Study, obstacles, split_of
from ..result import Result
from ..table import Table, over_radii


@dataclass(frozen=True, kw_only=True)
class Section:
    title: str
    warnings: list[str]
    """What a reader must know before any figure."""
    headline: list[Table]
    caption: str
    tables: list[Table]
    drawings: list[Drawing]
    remarks: list[str] = field(default_factory=list)
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    is_run: bool = False
    folded: bool = False


def sections_of(studies: list[Study]) -> Iterator[Section]:
    """Comparisons first. Of the runs in each, only the first has figures of its own."""
    for study in studies:
        if len(study.runs) > 1:
            yield _comparison(study)
    for study in studies:
        for run in study.runs:
            section = _run(run, drawn=run is study.runs[0])
            yield replace(section, folded=run is not study.runs[0])


def incomparable(studies: list[Study]) -> list[str]:
    """A sentence for each pair of studies."""
    sentences = []
    for place, study in enumerate(studies):
        for earlier in studies[:place]:
            causes = next(c for a in earlier.runs for b in study.runs if (c := obstacles(a, b)))
            sentences.append(
                f"Not comparable: {_names(earlier.runs)} against {_names(study.runs)}. "
                f"They differ in {', '.join(causes)}."
            )
    return sentences


def _run(run: Result, drawn: bool) -> Section:
    report = run.report
    drawings = chain(
        curve(run), headline(run), quality_against_radius([run]), losses(run), examples(run)
    )
    return Section(
        title=f"Run {run.folder}",
        warnings=_warnings([run]),
        headline=[table for table in report.tables if table.leads],
        caption=report.caption,
        tables=[
            *(table for table in report.tables if not table.leads),
            clean_table([run]),
            *evasion_tables(run),
        ],
        drawings=list(drawings) if drawn else [],
        remarks=report.remarks,
        settings=_settings(run.manifest),
        is_run=True,
    )


def _comparison(study: Study) -> Section:
    manifest, several = study.runs[0].manifest, len(study.variants) > 1
    sentences = [
        f"{manifest.protocol['samples']} test samples in {manifest.domain}, "
        f"{manifest.protocol['budget']} budget."
    ]
    if study.differences:
        sentences.append(f"The columns differ in {', '.join(study.differences)}.")
    repeated = [variant for variant in study.variants if len(variant.runs) > 1]
    tables = []
    for variant in repeated:
        prefix = f"{variant.title}: " * several
        sentences.append(f"{prefix}{len(variant.runs)} runs ({_draws(variant.runs)}).")
        own = over_radii("Accuracy (%)", partial(attack_table, variant.runs), manifest)
        # The reject rate does not touch the undefended models.
        if variant is repeated[0] or study.differences != [REJECT_RATE]:
            own.append(clean_table(variant.runs))
        tables += [replace(table, title=prefix + table.title) for table in own]
    if repeated:
        sentences.append(
            "± is the sample standard deviation. A figure that any repeat lacks is n/a."
        )
    drawings = [
        drawing
        for sweep in study.rate_sweeps()
        for drawing in worst_case_against_rejection([variant.runs for variant in sweep])
    ]
    for variant in repeated[:1] if len(manifest.eps) > 1 else []:
        drawings += [
            replace(one, name=f"mean-{one.name}", title=f"{variant.title}: " * several + one.title)
            for one in quality_against_radius(variant.runs)
        ]
    warnings = _warnings(study.runs)
    if any("attacks" in difference for difference in study.differences):
        warnings.append("The attacks differ, so a higher worst case may only mean weaker attacks.")
    leading = over_radii("Worst case (%)", partial(side_by_side, study), manifest)
    if any(run.manifest.has_curve for run in study.runs):
        leading.append(medians_side_by_side(study))
    return Section(
        title=f"Comparison of {len(study.runs)} runs on {manifest.protocol['task']}",
        warnings=warnings,
        headline=leading,
        caption=" ".join(sentences),
        tables=tables,
        drawings=drawings,
    )


def _warnings(runs: list[Result]) -> list[str]:
    warnings = []
    if failed := [run for run in runs if run.failed]:
        warnings.append(f"Cells have failed or not finished in {_names(failed)}.")
    if runs[0].manifest.protocol["budget"] == "quick":
        warnings.append("At the quick budget every figure under attack is an upper bound.")
    if codes := {found.code: found.too_high for run in runs for found in run.diagnostics}:
        lead = "Figures may overstate robustness; see" if any(codes.values()) else "See"
        warnings.append(f"{lead} the diagnostics: {', '.join(codes)}.")
    return warnings


def _settings(manifest: Manifest) -> dict[str, dict[str, str]]:
    given = {name: value for name, value in manifest.settings.items() if value not in (None, {})}
    groups: dict[str, dict[str, Any]] = {
        "Settings": given | {"norm": manifest.protocol["norm"], "eps": manifest.eps or None},
        "Hashes": {name: manifest.protocol[name] for name in ("data", "rules")}
        | {row.model: row.weights for row in manifest.rows},
        "Versions": {"bench": manifest.bench_version} | manifest.plugin_versions,
        "Hardware": manifest.hardware,
    }
    return {
        title: {name: _text(value) for name, value in values.items() if value is not None}
        for title, values in groups.items()
    }


def _text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _names(runs: list[Result]) -> str:
    return ", ".join(str(run.folder) for run in runs)


def _draws(runs: list[Result]) -> str:
    seeds = dict.fromkeys(str(run.manifest.protocol["seed"]) for run in runs)
    splits = dict.fromkeys(split_of(run.manifest) for run in runs)
    varied = {"seeds": seeds, "splits": splits}
    return "; ".join(f"{name} {', '.join(v)}" for name, v in varied.items() if len(v) > 1)
