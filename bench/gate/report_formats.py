"""A comparison as text, as Markdown and as JUnit XML. Names from the user are escaped."""

from collections.abc import Callable
from xml.etree import ElementTree

from tabulate import tabulate

from ..report.markup import markdown_text, printable
from .regressions import Comparison, Finding

_HEADERS = ("Row", "Figure", "Baseline", "Now", "Change", "Lost", "Gained", "p", "Verdict")
_ALIGNMENT = ("left", "left", *["right"] * 6, "left")


def as_text(comparison: Comparison) -> str:
    blocks = [_table(_differences(comparison), "simple", printable)]
    blocks.append("\n".join(map(printable, _remarks(comparison))))
    return "\n\n".join(filter(None, [*blocks, _conclusion(comparison)]))


def as_markdown(comparison: Comparison) -> str:
    passed = [finding for finding in _differences(comparison) if not finding.failure]
    blocks = [
        f"### Robustness check {'failed' if comparison.failures else 'passed'}",
        _conclusion(comparison),
        _table(comparison.failures, "pipe", _markdown),
        "\n".join(f"- {_markdown(remark)}" for remark in _remarks(comparison)),
    ]
    if passed:
        table = _table(passed, "pipe", _markdown)
        blocks.append(f"<details><summary>Differences that pass</summary>\n\n{table}\n\n</details>")
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_junit(comparison: Comparison) -> bytes:
    """One test case for each figure, and for each diagnostic of each row."""
    findings = [*comparison.findings, *comparison.diagnostics]
    counts = {"tests": len(findings), "failures": len(comparison.failures), "errors": 0}
    attributes = {name: str(count) for name, count in counts.items()}
    root = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(root, "testsuite", attributes, name="bench check")
    for finding in findings:
        row, figure, *values = map(printable, _fields(finding))
        case = ElementTree.SubElement(suite, "testcase", classname=row, name=figure)
        pairs = zip(_HEADERS[2:], values, strict=True)
        details = ", ".join(f"{header.lower()} {value}" for header, value in pairs if value)
        if finding.failure:
            message = printable(finding.failure)
            ElementTree.SubElement(case, "failure", message=message).text = details
        else:
            ElementTree.SubElement(case, "system-out").text = details
    remarks = "\n".join(map(printable, _remarks(comparison)))
    ElementTree.SubElement(suite, "system-out").text = remarks
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _remarks(comparison: Comparison) -> list[str]:
    notes = [f"note: {note}" for note in comparison.notes]
    return notes + [f"warning: {warning}" for warning in comparison.warnings]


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


def _differences(comparison: Comparison) -> list[Finding]:
    """Failures come last, where a log is read first."""
    differing = [finding for finding in comparison.findings if not _is_unchanged(finding)]
    return sorted([*differing, *comparison.diagnostics], key=lambda found: bool(found.failure))


def _fields(finding: Finding) -> list[str]:
    numbers = [""] * 6
    if change := finding.change:
        numbers = [f"{percent:.1f}" for percent in change.percents]
        numbers += [
            f"{change.points:+.2f}",
            *(f"{round(n, 1):.10g}" for n in (change.lost, change.gained)),
        ]
        numbers.append(f"{change.p_value:.2g}")
    passed = f"ok: {finding.remark}" if finding.remark else "ok"
    verdict = f"FAIL: {finding.failure}" if finding.failure else passed
    if finding.detail:
        verdict += f" ({finding.detail})"
    return [finding.row, finding.figure, *numbers, verdict]


def _table(findings: list[Finding], style: str, escaped: Callable[[str], str]) -> str:
    if not findings:
        return ""
    lines = [list(map(escaped, _fields(finding))) for finding in findings]
    return str(tabulate(lines, _HEADERS, style, disable_numparse=True, colalign=_ALIGNMENT))


def _markdown(text: str) -> str:
    # The joiner keeps a name such as @team from notifying anyone on a pull request.
    return markdown_text(printable(text)).replace("@", "@&#8288;")
