"""The sections of the page: one for each comparison and for each run."""

import shlex
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...evidence.manifest import Manifest
from ..adversarial_examples import Example, evaded_files, gallery_of
from ..caption import missing_figures
from ..class_tables import class_tables
from ..figures.attack_curves import quality_against_radius
from ..figures.bounds_bars import headline
from ..figures.drawing import Drawing
from ..figures.examples import examples
from ..figures.loss_scatter import losses
from ..figures.query_curve import query_curve
from ..figures.rejection_tradeoff import CLEAN_ACCURACY, CLEAN_REJECTION, worst_case_against
from ..figures.robustness_curve import curve
from ..figures.roc_curve import roc_curves
from ..finished_run import Run
from ..run_groups import Study, studies_of
from ..table import Report, Table
from ..table_builder import captioned, clean_table, comparison_report, run_report
from ..tabular_evasions import shown_evasions
from .key_findings import KeyFindings, key_findings
from .model_files import identities
from .thresholds import threshold_lines

_MOST_IN_FULL = 3
"""Of compared runs, or a page of many would take minutes to draw."""


@dataclass(frozen=True, kw_only=True)
class Section:
    title: str
    dateline: str
    models: dict[str, list[tuple[str, str]]]
    """By title: each model's files and hashes."""
    findings: KeyFindings
    leading: list[Drawing]
    report: Report
    """Its remarks are those that the key findings lack."""
    drawings: list[Drawing]
    classes: list[Table] = field(default_factory=list)
    evasions: dict[str, list[dict[Hashable, Any]]] = field(default_factory=dict)
    files: dict[str, list[dict[Hashable, Any]]] = field(default_factory=dict)
    """By row: the evaded samples that are files."""
    thresholds: list[tuple[str, list[str], str]] = field(default_factory=list)
    galleries: dict[str, dict[str, list[Example]]] = field(default_factory=dict)
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    folded: bool = False
    note: str = ""


def sections_of(studies: list[Study], own_figures: bool = True) -> Iterator[Section]:
    """Comparisons first, and then each run, with its figures if `own_figures`."""
    yield from (_comparison(study) for study in studies if len(study.runs) > 1)
    for study in studies:
        for place, run in enumerate(study.runs):
            in_full = own_figures and place < _MOST_IN_FULL
            yield _run(run, compared=len(study.runs) > 1, in_full=in_full)


def title_of(study: Study) -> str:
    runs = study.runs
    return f"Comparison of {len(runs)} runs" if len(runs) > 1 else f"Run {runs[0].folder}"


def report_of(study: Study) -> Report:
    if len(study.runs) > 1:
        return comparison_report(study)
    own = run_report(*study.runs)
    tables = [*own.tables, *captioned([clean_table(study.runs)], study.runs)]
    return Report(tables, own.caption, missing_figures(*study.runs))


def _dateline(study: Study) -> str:
    manifests = [run.manifest for run in study.runs]
    dates = sorted({manifest.date or "a day that was not recorded" for manifest in manifests})
    versions = sorted({manifest.bench_version for manifest in manifests})
    return f"Measured on {', '.join(dates)} with bench {', '.join(versions)}"


def _models(study: Study) -> dict[str, list[tuple[str, str]]]:
    """Those that all repeats share. One that each seed trains anew is in each run's own part."""
    return {
        study.prefix(variant) + title: lines
        for variant in study.variants
        for title, lines in identities(variant.runs[0].manifest).items()
        if all(identities(run.manifest).get(title) == lines for run in variant.runs)
    }


def _run(run: Run, compared: bool, in_full: bool) -> Section:
    (study,), manifest = studies_of([run]), run.manifest
    files = {row.title: evaded_files(run, row).to_dict("records") for row in manifest.rows}
    section = Section(
        title=title_of(study),
        dateline=_dateline(study),
        models=identities(manifest),
        findings=key_findings(study),
        leading=[],
        report=report_of(study),
        drawings=[],
        classes=list(class_tables(run)),
        evasions=shown_evasions(run),
        files={title: lines for title, lines in files.items() if lines},
        thresholds=threshold_lines(run),
        settings=_settings(manifest),
        folded=compared,
    )
    if not in_full:
        command = shlex.join(["bench", "report", str(run.folder)])
        return replace(section, note=f"For its own figures, run: {command}")
    return replace(
        section,
        leading=[*_leading(study), *query_curve(run)],
        drawings=[
            *(_tradeoffs(study) if manifest.has_rate_sweep and not compared else ()),
            *roc_curves(run),
            *quality_against_radius([run]),
            *losses(run),
            *examples(run),
        ],
        galleries={row.title: shown for row in manifest.rows if (shown := gallery_of(run, row))},
    )


def _tradeoffs(study: Study) -> list[Drawing]:
    return [
        drawing
        for sweep in study.rate_sweeps()
        for cost in (CLEAN_ACCURACY, CLEAN_REJECTION)
        for drawing in worst_case_against(cost, [variant.runs for variant in sweep])
    ]


def _comparison(study: Study) -> Section:
    drawings = _tradeoffs(study)
    if len(study.manifest.eps) > 1:
        drawings += [
            replace(one, name=f"mean-{one.name}", title=study.prefix(variant) + one.title)
            for variant in study.repeated
            for one in quality_against_radius(variant.runs)
        ]
    return Section(
        title=title_of(study),
        dateline=_dateline(study),
        models=_models(study),
        findings=key_findings(study),
        leading=_leading(study),
        report=report_of(study),
        drawings=drawings,
    )


def _leading(study: Study) -> list[Drawing]:
    """At one radius, a curve would only repeat the bars."""
    varies = len(study.manifest.eps) > 1 or any(len(run.curve) for run in study.runs)
    return [*filter(None, [headline(study), curve(study) if varies else None])]


def _settings(manifest: Manifest) -> dict[str, dict[str, str]]:
    given = {name: value for name, value in manifest.settings.items() if value not in (None, {})}
    groups: dict[str, dict[str, Any]] = {
        "Settings": given | {"norm": manifest.protocol["norm"], "eps": manifest.eps or None},
        "Hashes": {name: manifest.protocol[name] for name in ("data", "rules")},
        "Versions": {"bench": manifest.bench_version} | manifest.plugin_versions,
        "Hardware": manifest.hardware,
    }
    return {
        title: {name: _text(value) for name, value in values.items() if value is not None}
        for title, values in groups.items()
    }


def _text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
