"""Writes the page, which holds its own figures, and each figure as PDF and PNG."""

from base64 import b64encode
from collections.abc import Iterable
from itertools import count, groupby
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...cache.files import write_atomically
from ...errors import BenchError
from ..figures.house import figure_style
from ..figures.style import MAKER
from ..grouping import studies_of
from ..result import Result
from ..table import Report, Table
from .sections import incomparable, sections_of

PAGE = "report.html"


def write_page(results: Iterable[Result], out: Path) -> Report:
    """Writes `out/report.html` and `out/figures/`. Returns the page's leading tables."""
    runs = list({run.folder.resolve() if run.folder else id(run): run for run in results}.values())
    studies = studies_of(runs)
    files: dict[Path, bytes] = {}
    images = {}
    with figure_style():
        sections = list(sections_of(studies))
        for drawing in (drawing for section in sections for drawing in section.drawings):
            stems = (drawing.name + f"-{number}" * (number > 1) for number in count(1))
            stem = next(stem for stem in stems if out / "figures" / f"{stem}.png" not in files)
            rendered = drawing.rendered()
            files |= {out / "figures" / f"{stem}.{kind}": data for kind, data in rendered.items()}
            images[drawing] = {"stem": stem, "png": b64encode(rendered["png"]).decode()}
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html.jinja").render(
        maker=MAKER,
        tasks=dict.fromkeys(run.manifest.protocol["task"] for run in runs),
        incomparable=incomparable(studies),
        sections=sections,
        images=images,
        spans=_spans,
    )
    files[out / PAGE] = page.encode()
    for path in filter(Path.exists, files):
        if MAKER.encode() not in path.read_bytes():
            raise BenchError(f"{path} was not written by bench report. Give another --out.")
    for path, content in files.items():
        write_atomically(path, content)
    lead = sections[0]
    remarks = [*incomparable(studies), *lead.warnings, *lead.remarks]
    return Report([*lead.headline, *lead.tables], lead.caption, remarks)


def _spans(table: Table) -> list[tuple[str, int]]:
    """Each group of columns, and how many it has."""
    groups = groupby(table.columns, lambda column: column.group)
    return [(group, len(list(columns))) for group, columns in groups]
