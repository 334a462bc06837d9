"""Writes the page, which holds its own figures, and each figure as PDF and PNG."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path, PurePath
from typing import Self

from ...cache.atomic_files import write_atomically
from ...errors import BenchError, first_few
from ..caption import incomparable, source_of
from ..figures.drawing import MAKER, NARROW, Drawing, png
from ..figures.fonts import fit_fonts, font_note
from ..figures.phone_layout import stack_panels
from ..figures.theme import figure_style
from ..finished_run import Run
from ..run_groups import Study, studies_of
from ..table import Report
from ..table_files import exports
from .commands import is_from_python
from .key_findings import warnings_of
from .model_files import model_titles, with_file_titles
from .sections import report_of, sections_of, title_of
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
    shown = [with_file_titles(study) for study in studies]
    files: dict[Path, bytes] = {}
    images, missing = {}, set[str]()
    with figure_style():
        sections = list(sections_of(shown, own_figures))
        for drawing in (one for section in sections for one in section.leading + section.drawings):
            stems = (f"{drawing.name}-{n}" if n > 1 else drawing.name for n in count(1))
            stem = next(stem for stem in stems if out / "figures" / f"{stem}.png" not in files)
            missing |= fit_fonts(drawing.figure)
            content = drawing.rendered()
            files |= {out / "figures" / f"{stem}.{kind}": data for kind, data in content.items()}
            images[drawing] = _Image.of(drawing, stem, content["png"])
    report = _joined(studies)
    for suffix, data in exports(report).items() if len(runs) > 1 else ():
        mark = _COMMENTS[suffix].format(f"Written by {MAKER}")
        files[out / f"{COMPARISON}.{suffix}"] = data + mark.encode()
    fonts = [font_note(missing)] if missing else []
    files[out / PAGE] = rendered(
        "report",
        maker=MAKER,
        title=_page_title(shown),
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


@dataclass(frozen=True)
class _Image:
    """A drawing as the page holds it."""

    stem: str
    inches: float
    url: str
    phone_url: str
    """Empty if it is narrow enough as it is."""

    @classmethod
    def of(cls, drawing: Drawing, stem: str, content: bytes) -> Self:
        """Changes the drawing's layout, so its files must have been rendered."""
        inches, phone_url = drawing.figure.get_figwidth(), ""
        if drawing.on_page and inches > NARROW:
            stack_panels(drawing.figure)
            fit_fonts(drawing.figure)
            phone_url = data_url(png(drawing.figure))
        return cls(stem, inches, data_url(content), phone_url)


def _page_title(studies: list[Study]) -> str:
    manifests = [run.manifest for study in studies for run in study.runs]
    models = dict.fromkeys(name for manifest in manifests for name in model_titles(manifest))
    data = dict.fromkeys(PurePath(source_of(manifest)).name for manifest in manifests)
    on = "" if all(map(is_from_python, manifests)) else f" on {first_few(list(data), 3)}"
    return f"Robustness of {first_few(list(models), 3)}{on}"


def _joined(studies: list[Study]) -> Report:
    """One report of all, under the rows' own names. Each of several says which it is from."""
    tables, captions, remarks = [], [], incomparable(studies)
    for study in sorted(studies, key=lambda study: len(study.runs) == 1):
        of = f"{title_of(study)}: " if len(studies) > 1 else ""
        report = report_of(study)
        tables += [table.from_run(of) for table in report.tables]
        captions.append(of + report.caption)
        remarks += [of + remark for remark in (*report.remarks, *warnings_of(study))]
    return Report(tables, " ".join(captions), remarks)
