"""The report as JUnit XML and as Markdown. In both, users' text stays text."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hushtrace.evals.gate.verdicts import Evidence, Judged, Report

HEADLINES = {
    "pass": "Release gate: passed",
    "fail": "Release gate: failed",
    "missing": "Release gate: not passed, as evidence is missing",
}
_SHOWN_REASONS = 20


def junit(report: Report) -> str:
    """Missing evidence is an error, since CI systems show a skipped test as green."""
    root = Element("testsuites", name="hushtrace gate")
    root.append(_suite("evidence", report.evidence))
    if report.judges:
        root.append(_suite("judges", report.judges))
    indent(root)
    return tostring(root, encoding="unicode", xml_declaration=False) + "\n"


def markdown(report: Report) -> str:
    lines = [f"## {HEADLINES[report.verdict]}"]
    for head, rows in (("Evidence", report.evidence), ("Judge", report.judges)):
        if rows:
            lines += ["", f"| {head} | Verdict | Reasons |", "|---|---|---|"]
        for row in rows:
            verdict = row.verdict if row.verdict == "pass" else f"**{row.verdict}**"
            lines.append(f"| {_literal(row.name)} | {verdict} | {'<br>'.join(map(_literal, shown(row)))} |")
    return "\n".join(lines) + "\n"


def shown(evidence: Evidence) -> list[str]:
    """The first reasons, for a person to read."""
    more = len(evidence.reasons) - _SHOWN_REASONS
    return [*map(str, evidence.reasons[:_SHOWN_REASONS]), *([f"and {more} more"] if more > 0 else [])]


def _suite(name: str, rows: Sequence[Evidence]) -> Element:
    suite = Element("testsuite", name=name, tests=str(len(rows)))
    for row in rows:
        case = SubElement(suite, "testcase", classname=f"gate.{name}", name=_visible(row.name))
        lines = [_visible(str(reason)) for reason in row.reasons]
        if row.verdict == "pass":
            outcome = SubElement(case, "system-out")
        else:
            missing = "skipped" if isinstance(row, Judged) and not row.gates else "error"
            outcome = SubElement(case, "failure" if row.verdict == "fail" else missing, message=lines[0])
        outcome.text = "\n".join(lines)
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    return suite


def _visible(text: str) -> str:
    """XML cannot hold control characters, and a table's cell cannot hold a line break."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _literal(text: str) -> str:
    """A code span, the one place where GitHub makes no link or mention of text."""
    text = _visible(text).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}"
