"""A report as Markdown and as LaTeX. Whatever a user named stays text."""

import re
from itertools import groupby

from tabulate import tabulate

from .table import Figure, Report, Table

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}",
    "*": "{*}", "ε": r"$\varepsilon$", "∞": r"$\infty$", "×": r"$\times$", "±": r"$\pm$",
    "λ": r"$\lambda$", "τ": r"$\tau$", "−": "$-$", "–": "--", "…": r"\dots{}", "\n": " ",
} | {char: f"\\{char}" for char in "&%$#_{}"}  # fmt: skip


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def markdown(report: Report) -> str:
    blocks = [f"**{markdown_text(t.title)}**\n\n{markdown_table(t)}" for t in report.tables]
    blocks.append(markdown_text(report.caption))
    if report.remarks:
        blocks.append("\n".join(f"- {markdown_text(remark)}" for remark in report.remarks))
    return "\n\n".join(blocks) + "\n"


def markdown_table(table: Table) -> str:
    def cell(figure: Figure) -> str:
        return (f"**{figure.text}**" if figure.bold else figure.text) + "\\*" * figure.starred

    # Markdown has one header line, so a group's name stands over its first column.
    headers = ["Model"]
    for group, columns in groupby(table.columns, lambda column: column.group):
        titles = [markdown_text(column.title) for column in columns]
        headers += [f"{group}: {titles[0]}" if group else titles[0], *titles[1:]]
    rows = [
        [markdown_text(line.title), *map(cell, line.figures)]
        for group in table.groups
        for line in group
    ]
    alignment = ["left", *["right"] * len(table.columns)]
    return str(tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignment))


def latex(report: Report) -> str:
    caption = _latex_text(" ".join([report.caption, *report.remarks]))
    tables = [_latex_table(table, caption) for table in report.tables]
    return "\n".join(["% Needs the packages booktabs and adjustbox.", *tables])


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in text).replace(r"L$\infty", r"L$_\infty")


def _latex_table(table: Table, caption: str) -> str:
    def cell(figure: Figure) -> str:
        text = _latex_text(figure.text)
        return (rf"\textbf{{{text}}}" if figure.bold else text) + r"\rlap{*}" * figure.starred

    spans, rules, start = [""], [], 2
    for group, columns in groupby(table.columns, lambda column: column.group):
        count = len(list(columns))
        spans.append(rf"\multicolumn{{{count}}}{{c}}{{{group}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + count - 1}}}"] * bool(group)
        start += count
    lines = [
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_latex_text(table.title)}. {caption}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        r"\toprule",
        " & ".join(spans) + r" \\",
        "".join(rules),
        " & ".join(["Model", *(_latex_text(column.title) for column in table.columns)]) + r" \\",
    ]
    for group_lines in table.groups:
        lines.append(r"\midrule")
        for line in group_lines:
            lines.append(" & ".join([_latex_text(line.title), *map(cell, line.figures)]) + r" \\")
    lines += [r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", r"\end{table*}", ""]
    return "\n".join(lines)


def printable(text: str) -> str:
    """Without control characters, which XML forbids and terminals obey."""
    return "".join(char if char.isprintable() else " " for char in text)
