"""A report as text for a terminal of a given width."""

import re
import textwrap
from itertools import groupby

from rich.cells import cell_len
from rich.text import Text

from .markup import printable
from .table import Column, Figure, Report, Table, for_readers

_NARROW = 5


def terminal_text(report: Report, width: int) -> Text:
    blocks = [
        Text("\n").join([Text(printable(table.title), "bold"), *_panel(table, columns)])
        for table in for_readers(report.tables)
        for columns in _panels(table, width)
    ]
    blocks.append(Text(textwrap.fill(printable(report.caption), width, break_on_hyphens=False)))
    if report.remarks:
        wrapper = textwrap.TextWrapper(width, subsequent_indent="  ", break_on_hyphens=False)
        blocks.append(Text("\n".join(wrapper.fill(printable(r)) for r in report.remarks)))
    return Text("\n\n").join(blocks)


def _panels(table: Table, width: int) -> list[list[int]]:
    """The columns of each piece that fits. The ungrouped columns stand in every piece."""
    everywhere = [i for i, column in enumerate(table.columns) if not column.group]
    grouped = [i for i, column in enumerate(table.columns) if column.group]

    def fits(columns: list[int]) -> bool:
        return _panel(table, sorted(everywhere + columns))[0].cell_len <= width

    pieces: list[list[int]] = [[]]
    for _, members in groupby(grouped, lambda i: table.columns[i].group):
        group = list(members)
        for part in [group] if fits(group) else [[i] for i in group]:
            if pieces[-1] and not fits(pieces[-1] + part):
                pieces.append([])
            pieces[-1] += part
    return [sorted(everywhere + piece) for piece in pieces]


def _panel(table: Table, shown: list[int]) -> list[Text]:
    lines = table.lines
    starred = {i: any(line.figures[i].starred for line in lines) for i in shown}
    figures = {i: max(len(line.figures[i].text) for line in lines) + starred[i] for i in shown}
    headings = {i: _heading(table.columns[i], figures[i]) for i in shown}
    widths = {i: max(figures[i], *map(cell_len, headings[i])) for i in shown}
    runs = [list(run) for _, run in groupby(shown, lambda i: table.columns[i].group)]
    for run in runs:  # room for the group's title
        spare = sum(widths[i] + 1 for i in run) - 1 - cell_len(table.columns[run[0]].group)
        widths[run[0]] -= min(spare, 0)
    label_width = max(len(table.corner), *(cell_len(printable(line.title)) for line in lines))

    def row(label: str, parts: list[Text]) -> Text:
        name = Text(printable(label))
        name.align("left", label_width)
        return Text(" │").join([name, *parts])

    def by_column(label: str, texts: dict[int, Text]) -> Text:
        for i, text in texts.items():
            text.align("right", widths[i])
        return row(label, [Text(" ").join(texts[i] for i in run) for run in runs])

    spans = [sum(widths[i] + 1 for i in run) - 1 for run in runs]
    rule = Text("─┼".join("─" * span for span in (label_width, *spans)), "dim")
    titles = [printable(table.columns[run[0]].group) for run in runs]
    centred = [Text(title.center(span)) for title, span in zip(titles, spans, strict=True)]
    rows = [row("", centred)] if any(titles) else []
    if any(headings[i][0] for i in shown):
        rows.append(by_column("", {i: Text(headings[i][0]) for i in shown}))
    rows.append(by_column(table.corner, {i: Text(headings[i][1]) for i in shown}))
    for group in table.groups:
        rows.append(rule)
        rows += [
            by_column(line.title, {i: _figure(line.figures[i], starred[i]) for i in shown})
            for line in group
        ]
    return rows


def _heading(column: Column, figure_width: int) -> tuple[str, str]:
    """The title on two lines where that makes the column narrower."""
    title = printable(column.title)
    breaks = [match.end() for match in re.finditer(r"[-: ]", title)]
    if len(title) <= max(figure_width, _NARROW) or not breaks:
        return "", title
    middle = min(breaks, key=lambda at: abs(2 * at - len(title)))
    return title[:middle].strip(), title[middle:]


def _figure(figure: Figure, column_has_stars: bool) -> Text:
    mark = "*" if figure.starred else " " if column_has_stars else ""
    return Text.assemble((printable(figure.text), "bold" if figure.bold else ""), mark)
