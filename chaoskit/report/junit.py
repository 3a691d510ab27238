"""The report stage for a CI server: it renders a Report as JUnit XML, with a test case for each trial.

Whatever is inconclusive becomes an error, because a CI server would take a skipped test for a pass. A failure that
is waived or accepted is skipped, with its reason, so that the server agrees with the exit status.
"""

from functools import partial
from xml.etree import ElementTree as Xml

from chaoskit.core.result import Report, Trial
from chaoskit.core.timeline import printable
from chaoskit.report.excuses import Excuses
from chaoskit.report.findings import finding_lines, repro_line, title_of
from chaoskit.report.summary import remarks

# Each of these attributes of the suite counts the elements with one tag.
_COUNTED_TAGS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report, excuses: Excuses | None = None) -> str:
    excuses = excuses or Excuses.none(report)
    root = Xml.Element("testsuites")
    suite = Xml.SubElement(
        root,
        "testsuite",
        name=printable(report.request.label),
        time=str(report.wall_s),
        timestamp=f"{report.started:%Y-%m-%dT%H:%M:%S}",
    )
    for trial in report.trials:
        _add_trial(suite, report, trial, excuses)
    if report.reasons or not report.trials:
        case = _add_case(suite, "the run as a whole")
        _add_problem(case, "error", " ".join(report.reasons))
    if report.untried:
        case = _add_case(suite, f"{report.untried} points")
        _add_problem(case, "skipped", "untried")
    if lines := [*remarks(report), *excuses.remarks]:
        Xml.SubElement(suite, "system-out").text = printable("\n".join(lines))
    for attribute, tag in _COUNTED_TAGS.items():
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    Xml.indent(root)
    return Xml.tostring(root, "unicode", xml_declaration=False) + "\n"


def _add_trial(suite: Xml.Element, report: Report, trial: Trial, excuses: Excuses) -> None:
    case = _add_case(suite, trial.id, trial.usage.wall_s if trial.usage else 0)
    if trial.verdict == "violation":
        lines, messages = [], []
        for finding in trial.findings:
            excuse = excuses.of(trial, finding)
            lines += finding_lines([(trial, finding)], partial(repro_line, report), excuse)
            messages.append(f"{title_of(finding)} ({excuse.text})" if excuse else title_of(finding))
        tag = "skipped" if excuses.covers(trial) else "failure"
        _add_problem(case, tag, "; ".join(dict.fromkeys(messages)), "\n".join(lines))
    elif trial.verdict != "pass":
        _add_problem(case, "error", trial.reason)


def _add_case(suite: Xml.Element, name: str, wall_s: float = 0) -> Xml.Element:
    return Xml.SubElement(suite, "testcase", classname=suite.attrib["name"], name=printable(name), time=str(wall_s))


def _add_problem(case: Xml.Element, tag: str, message: str, text: str = "") -> None:
    problem = Xml.SubElement(case, tag, message=printable(message))
    problem.text = printable(text)
