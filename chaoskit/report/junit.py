"""The report as JUnit XML. What is inconclusive is an error, since a CI server would take a skip for a pass."""

from functools import partial
from xml.etree import ElementTree as Xml

from chaoskit.core.result import Report
from chaoskit.core.timeline import printable
from chaoskit.report.findings import finding_lines, repro_line, title_of


def render(report: Report) -> str:
    subject = printable(report.request.label)
    suite = Xml.SubElement(root := Xml.Element("testsuites"), "testsuite", name=subject, time=str(report.wall_s))
    suite.set("timestamp", f"{report.started:%Y-%m-%dT%H:%M:%S}")

    def add(name: str, wall_s: float = 0, problem: str = "", message: str = "", text: str = "") -> None:
        case = Xml.SubElement(suite, "testcase", classname=subject, name=printable(name), time=str(wall_s))
        if problem:
            Xml.SubElement(case, problem, message=printable(message)).text = printable(text)

    for trial in report.trials:
        wall_s = trial.usage.wall_s if trial.usage else 0
        if trial.verdict == "violation":
            lines = (line for f in trial.findings for line in finding_lines([(trial, f)], partial(repro_line, report)))
            add(trial.id, wall_s, "failure", "; ".join(map(title_of, trial.findings)), "\n".join(lines))
        else:
            add(trial.id, wall_s, "error" * (trial.verdict != "pass"), trial.reason)
    if report.reasons or not report.trials:
        add("the run as a whole", 0, "error", " ".join(report.reasons))
    if report.untried:
        add(f"{report.untried} points", 0, "skipped", "untried")
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(list(suite.iter(tag)))))
    Xml.indent(root)
    return Xml.tostring(root, "unicode", xml_declaration=False) + "\n"
