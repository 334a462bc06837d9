"""A check's verdict as text, as Markdown and as JUnit XML. Names from the user are escaped."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from tabulate import tabulate

from ..report.markup import markdown_text, printable
from .floor import FloorCheck, FloorFinding
from .regressions import Comparison, Finding

_BASELINE_HEADERS = ("Row", "Figure", "Baseline", "Now", "Change", "Lost", "Gained", "p", "Verdict")
_FLOOR_HEADERS = ("Row", "Figure", "Floor", "Worst case", "95% CI", "Verdict")


@dataclass(frozen=True)
class Verdict:
    """Against a baseline, a floor, or both."""

    comparison: Comparison | None
    floor: FloorCheck | None

    @property
    def failures(self) -> list[Finding | FloorFinding]:
        return [one for part in (self.comparison, self.floor) if part for one in part.failures]

    @property
    def is_under_floor(self) -> bool:
        """Or not shown to be above it."""
        return bool(self.floor and self.floor.failures)


class _Line(NamedTuple):
    fields: list[str]
    failure: str
    notable: bool = True


class _Section(NamedTuple):
    """What the baseline or the floor adds to each format."""

    headers: tuple[str, ...]
    lines: list[_Line]
    remarks: list[str]
    conclusion: str
    passes_title: str

    @property
    def failing(self) -> list[_Line]:
        return [line for line in self.lines if line.failure]

    @property
    def passing(self) -> list[_Line]:
        return [line for line in self.lines if line.notable and not line.failure]


def as_text(verdict: Verdict) -> str:
    blocks = []
    # Failures come last, where a log is read first.
    for section in sorted(_sections(verdict), key=lambda section: bool(section.failing)):
        blocks.append(_table(section, [*section.passing, *section.failing], "simple", printable))
        blocks += ["\n".join(map(printable, section.remarks)), section.conclusion]
    return "\n\n".join(filter(None, blocks))


def as_markdown(verdict: Verdict) -> str:
    blocks = [f"### Robustness check {'failed' if verdict.failures else 'passed'}"]
    for section in sorted(_sections(verdict), key=lambda section: not section.failing):
        blocks += [section.conclusion, _table(section, section.failing, "pipe", _markdown)]
        blocks.append("\n".join(f"- {_markdown(remark)}" for remark in section.remarks))
        if table := _table(section, section.passing, "pipe", _markdown):
            title = section.passes_title
            blocks.append(f"<details><summary>{title}</summary>\n\n{table}\n\n</details>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_junit(verdict: Verdict) -> bytes:
    """One test case for each figure, and for each diagnostic of each row."""
    sections = _sections(verdict)
    lines = [(section.headers, line) for section in sections for line in section.lines]
    counts = {"tests": len(lines), "failures": len(verdict.failures), "errors": 0}
    attributes = {name: str(count) for name, count in counts.items()}
    root = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(root, "testsuite", attributes, name="bench check")
    for headers, line in lines:
        row, figure, *values = map(printable, line.fields)
        case = ElementTree.SubElement(suite, "testcase", classname=row, name=figure)
        pairs = zip(headers[2:], values, strict=True)
        details = ", ".join(f"{header.lower()} {value}" for header, value in pairs if value)
        if line.failure:
            ElementTree.SubElement(case, "failure", message=printable(line.failure)).text = details
        else:
            ElementTree.SubElement(case, "system-out").text = details
    remarks = [printable(remark) for section in sections for remark in section.remarks]
    ElementTree.SubElement(suite, "system-out").text = "\n".join(remarks)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _sections(verdict: Verdict) -> list[_Section]:
    sections = [_against_baseline(verdict.comparison)] if verdict.comparison else []
    return [*sections, _against_floor(verdict.floor)] if verdict.floor else sections


def _against_baseline(comparison: Comparison) -> _Section:
    lines = [
        _Line(_fields(finding), finding.failure, not _is_unchanged(finding))
        for finding in (*comparison.findings, *comparison.diagnostics)
    ]
    remarks = _remarks(comparison.notes, comparison.warnings)
    conclusion = _conclusion(comparison)
    return _Section(_BASELINE_HEADERS, lines, remarks, conclusion, "Differences that pass")


def _against_floor(check: FloorCheck) -> _Section:
    lines = []
    for finding in check.findings:
        numbers = ["", ""]
        if finding.interval:
            numbers = [f"{finding.accuracy:.2f}", "{:.1f}–{:.1f}".format(*finding.interval)]
        fields = [finding.row, finding.figure, f"{check.floor:g}", *numbers, _in_words(finding)]
        lines.append(_Line(fields, finding.failure))
    doubts = list(dict.fromkeys(str(one) for found in check.findings for one in found.doubts))
    floor = f"the floor of {check.floor:g}%, on {check.samples} samples."
    conclusion = f"Every worst case that is held reaches {floor}"
    if check.failures:
        conclusion = f"{len(check.failures)} of {len(lines)} figures fail {floor}"
    if doubts:
        conclusion += (
            " A figure that may be too high does not show that the floor is reached. Mend the "
            "cause or, if it is expected, accept it with --baseline FILE --update."
        )
    remarks = _remarks(check.notes, doubts)
    return _Section(_FLOOR_HEADERS, lines, remarks, conclusion, "Figures that reach the floor")


def _remarks(notes: list[str], warnings: list[str]) -> list[str]:
    return [f"note: {note}" for note in notes] + [f"warning: {warning}" for warning in warnings]


def _conclusion(comparison: Comparison) -> str:
    figures = comparison.findings
    total, failed = len(figures), sum(bool(figure.failure) for figure in figures)
    verdict = f"{failed} of {total} figures fail" if failed else f"All {total} figures pass"
    same = sum(map(_is_unchanged, figures))
    doubted = dict.fromkeys(found.figure for found in comparison.diagnostics if found.failure)
    doubt = (
        f" The check fails on {', '.join(doubted)}, which the baseline does not accept. "
        "Mend the cause or, if it is expected, accept it with --update."
    )
    return (
        f"{verdict}, at a tolerance of {comparison.tolerance:g} points on {comparison.samples} "
        f"samples. {same} are the same sample for sample.{doubt if doubted else ''}"
    )


def _is_unchanged(finding: Finding) -> bool:
    change = finding.change
    return change is not None and not (change.lost or change.gained or finding.detail)


def _fields(finding: Finding) -> list[str]:
    numbers = [""] * 6
    if change := finding.change:
        numbers = [f"{percent:.1f}" for percent in change.percents]
        numbers += [
            f"{change.points:+.2f}",
            *(f"{round(n, 1):.10g}" for n in (change.lost, change.gained)),
        ]
        numbers.append(f"{change.p_value:.2g}")
    verdict = _in_words(finding)
    if finding.detail:
        verdict += f" ({finding.detail})"
    return [finding.row, finding.figure, *numbers, verdict]


def _in_words(finding: Finding | FloorFinding) -> str:
    if finding.failure:
        return f"FAIL: {finding.failure}"
    return f"ok: {finding.remark}" if finding.remark else "ok"


def _table(section: _Section, lines: list[_Line], style: str, escaped: Callable[[str], str]) -> str:
    if not lines:
        return ""
    cells = [list(map(escaped, line.fields)) for line in lines]
    alignment = ("left", "left", *["right"] * (len(section.headers) - 3), "left")
    return str(tabulate(cells, section.headers, style, disable_numparse=True, colalign=alignment))


def _markdown(text: str) -> str:
    # The joiner keeps a name such as @team from notifying anyone on a pull request.
    return markdown_text(printable(text)).replace("@", "@&#8288;")
