"""Writes the page, which holds its own figures, and each figure as PDF and PNG."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

from ...cache.atomic_files import write_atomically
from ...errors import BenchError
from ..caption import incomparable, source_of
from ..figures.drawing import MAKER
from ..figures.fonts import fit_fonts, font_note
from ..figures.theme import figure_style
from ..finished_run import Run
from ..run_groups import Study, studies_of
from ..table import Report
from ..table_files import exports
from .sections import Section, sections_of
from .templates import data_url, rendered

PAGE = "report.html"
COMPARISON = "comparison"
_COMMENTS = {"md": "\n<!-- {} -->\n", "tex": "% {}\n", "csv": "{}\r\n"}


def write_page(results: Iterable[Run], out: Path) -> Report:
    """Writes the page, `figures/` and, of several runs, `comparison.*`. Returns the tables."""
    runs = list({run.folder.resolve() if run.folder else id(run): run for run in results}.values())
    return write_studies(studies_of(runs), out)


def write_studies(studies: list[Study], out: Path, own_figures: bool = True) -> Report:
    """Without `own_figures`, only comparisons are drawn, which is much quicker."""
    runs = [run for study in studies for run in study.runs]
    files: dict[Path, bytes] = {}
    images, missing = {}, set[str]()
    with figure_style():
        sections = list(sections_of(studies, own_figures))
        for drawing in (one for section in sections for one in section.leading + section.drawings):
            stems = (f"{drawing.name}-{n}" if n > 1 else drawing.name for n in count(1))
            stem = next(stem for stem in stems if out / "figures" / f"{stem}.png" not in files)
            missing |= fit_fonts(drawing.figure)
            content = drawing.rendered()
            files |= {out / "figures" / f"{stem}.{kind}": data for kind, data in content.items()}
            images[drawing] = {"stem": stem, "url": data_url(content["png"])}
    report = _joined([section for section in sections if not section.folded], incomparable(studies))
    for suffix, data in exports(report).items() if len(runs) > 1 else ():
        mark = _COMMENTS[suffix].format(f"Written by {MAKER}")
        files[out / f"{COMPARISON}.{suffix}"] = data + mark.encode()
    fonts = [font_note(missing)] if missing else []
    files[out / PAGE] = rendered(
        "report",
        maker=MAKER,
        tasks=dict.fromkeys(source_of(run.manifest) for run in runs),
        incomparable=incomparable(studies),
        fonts=fonts,
        sections=sections,
        images=images,
    ).encode()
    for path in filter(Path.exists, files):
        if MAKER.encode() not in path.read_bytes():
            raise BenchError(f"{path} was not written by bench report. Give another --out.")
    for path, data in files.items():
        write_atomically(path, data)
    return replace(report, remarks=[*report.remarks, *fonts])


def _joined(sections: list[Section], notes: list[str]) -> Report:
    """One report of all. Where they are several, each part says which it is from."""
    tables, captions, remarks = [], [], list(notes)
    for section in sections:
        of = f"{section.title}: " if len(sections) > 1 else ""
        report = section.report
        tables += [table.from_run(of) for table in report.tables]
        captions.append(of + report.caption)
        remarks += [of + remark for remark in (*report.remarks, *section.findings.warnings)]
    return Report(tables, " ".join(captions), remarks)
