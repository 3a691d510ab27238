"""Draws up the sign-off of a release, prints it, and later verifies it. This is the last thing done with reports.

A sign-off holds the answer to each gate, with digests of the reports and the definitions that those answers came from.
It is written twice: as JSON, and as a Markdown page for people.
"""

import datetime
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace
from tabulate import tabulate

from chaoskit.core.errors import UsageError
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import SCHEMA, Report
from chaoskit.core.timeline import printable
from chaoskit.project import gate_definitions, gates, merging, stored, waivers
from chaoskit.project.config import Project
from chaoskit.project.gates import Gate
from chaoskit.report import markdown
from chaoskit.report.summary import coverage_lines, exploration_lines, places_lines

_HEADERS = ["status", "gate", "measured", "min. sample", "threshold", "question"]


class Signoff(msgspec.Struct, kw_only=True):
    schema: int = SCHEMA
    accepted: bool
    made: datetime.datetime
    gates: list[Gate]
    # This has the seal of each report, by the report's path from this document.
    reports: dict[str, str]
    # This is the digest of the gates' definitions, and of the project's gates and waivers.
    definitions: str
    waived: list[str]
    not_claimed: list[str]
    # This is empty if the document was edited after it was written.
    seal: str = ""


def draw_up(paths: Sequence[Path], when: gates.Circumstances, home: Path) -> Signoff:
    """Judges the reports at `paths`, and gives the sealed sign-off. It is to be written in the directory `home`."""
    files = {os.path.relpath(path, home): stored.load(path) for path in paths}
    runs = merging.merge(files.values())
    answers = gates.judge(files, runs, when)
    signoff = Signoff(
        accepted=all(gate.status == "PASS" for gate in answers),
        made=when.now,
        gates=answers,
        reports={name: report.seal for name, report in files.items()},
        definitions=gate_definitions.digest(when.project, [gate.name for gate in answers]),
        waived=_waived(runs, when.project, when.now.date()),
        not_claimed=_not_claimed(runs),
    )
    return replace(signoff, seal=stored.sealed(signoff)["seal"])


def _waived(runs: Sequence[Report], project: Project, today: datetime.date) -> list[str]:
    lines = []
    for run in runs:
        label = run.request.label
        for trial_id in waivers.waived(run, project, today):
            lines.append(f"{label}: {trial_id} is {waivers.waiver_note(project, label, trial_id, today)}")
    return lines


def _not_claimed(runs: Sequence[Report]) -> list[str]:
    """Lists what the sign-off does not prove, although a reader might assume that it does."""
    kernels = sorted({run.versions.get("kernel", "?") for run in runs})
    lines = [
        "Power loss is simulated, from a trace and a model, on a sample of the states. No real power was cut.",
        "NFS is modelled. No NFS server was used.",
        f"No platform was run but {' and '.join(kernels)}.",
    ]
    for run in runs:
        lines += _limits_of(run)
    lines.append("The digests show a later edit. They are no cryptographic signature, and a forger can make new ones.")
    return lines


def _limits_of(run: Report) -> list[str]:
    request = run.request
    label = request.label
    lines = [f"{label}: {name} does not apply: {reason}" for name, reason in run.not_applicable.items()]
    if run.untried:
        lines.append(f"{label}: {run.untried} points were not tried.")
    lines += [
        f"{label}: {remark}"
        for remark in (*run.warnings, *places_lines(run), *exploration_lines(run), *coverage_lines(run))
    ]
    if isinstance(request, CheckRequest):
        lines.append(f"{label} is a check, and has no scenarios, load gates or mutants.")
        lines += [f"{label} allows {kind}." for kind in request.allow]
        if request.promise == "atomic":
            lines.append(f"{label} does not promise durability.")
    return lines


def verify(path: Path, project: Project) -> tuple[Signoff, list[str]]:
    """Reads the sign-off at `path`, and gives it with a list of all that has changed since it was written."""
    signoff = stored.read(path, Signoff, "sign-off")
    page = path.with_suffix(".md")
    problems = []
    if not signoff.seal:
        problems.append(f"{path} has been edited.")
    elif page.exists() and page.read_text("utf-8", errors="replace") != as_markdown(signoff):
        problems.append(f"{page} has been edited.")
    if signoff.definitions != gate_definitions.digest(project, [gate.name for gate in signoff.gates]):
        problems.append("the gates or waivers are no longer those that it was judged by.")
    for name, seal in signoff.reports.items():
        try:
            if stored.load(path.parent / name).seal != seal:
                problems.append(f"the report {name} has been edited.")
        except UsageError as error:
            problems.append(str(error))
    return signoff, problems


def as_text(signoff: Signoff) -> str:
    blocks = [f"{heading}\n{tabulate(rows, _HEADERS)}" for heading, rows in _tables(signoff).items()]
    if remarks := [*_refusals(signoff), *signoff.waived]:
        blocks.append("\n".join(remarks))
    blocks.append(_decision(signoff))
    blocks.append("\n- ".join(["Not claimed:", *signoff.not_claimed]))
    return printable("\n\n".join(blocks))


def as_markdown(signoff: Signoff) -> str:
    """Gives the page for people.

    `verify` renders the page again and compares it with the file. So for a document that an earlier chaoskit wrote,
    this must go on giving the same text, byte for byte.
    """
    blocks = ["# Release sign-off", f"**{markdown.text(_decision(signoff))}**, {signoff.made:%Y-%m-%d %H:%M} UTC"]
    for heading, rows in _tables(signoff).items():
        blocks += [f"## {markdown.text(heading)}", markdown.table(rows, _HEADERS)]
    sections = {
        "Refusals": _refusals(signoff),
        "Waived": signoff.waived,
        "SHA-256 digests": _digests(signoff),
        "Not claimed": signoff.not_claimed,
    }
    for heading, lines in sections.items():
        if lines:
            blocks += [f"## {heading}", "\n".join(f"- {markdown.text(line)}" for line in lines)]
    return "\n\n".join(blocks) + "\n"


def _tables(signoff: Signoff) -> dict[str, list[list[object]]]:
    """Gives the rows of each table by its heading: one table for the reports together, and one for each label."""
    tables: dict[str, list[list[object]]] = {}
    for gate in signoff.gates:
        measured = f"{gate.numerator}/{gate.denominator}"
        row: list[object] = [gate.status, gate.name, measured, gate.minimum_sample, gate.threshold, gate.question]
        tables.setdefault(gate.label or "the reports", []).append(row)
    return tables


def _refusing_gates(signoff: Signoff) -> list[Gate]:
    return [gate for gate in signoff.gates if gate.status != "PASS"]


def _refusals(signoff: Signoff) -> list[str]:
    lines = []
    for gate in _refusing_gates(signoff):
        line = f"{gate.status}  {gate.name}"
        if gate.label:
            line += f" of {gate.label}"
        if gate.why:
            line += f": {gate.why}"
        lines.append(line)
    return lines


def _decision(signoff: Signoff) -> str:
    if signoff.accepted:
        return "SIGNED OFF: every gate passes"
    distinct_names = dict.fromkeys(gate.name for gate in _refusing_gates(signoff))
    return f"REFUSED by {', '.join(distinct_names)}"


def _digests(signoff: Signoff) -> list[str]:
    lines = [f"{name}: {seal or 'edited'}" for name, seal in signoff.reports.items()]
    return [*lines, f"gate definitions: {signoff.definitions}", f"this document: {signoff.seal}"]
