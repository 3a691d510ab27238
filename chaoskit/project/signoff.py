"""The sign-off document: the gates, bound to the reports and the definitions that they were judged by."""

import datetime
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec
from tabulate import tabulate

from chaoskit.core.errors import UsageError
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import SCHEMA, Report
from chaoskit.core.timeline import printable
from chaoskit.project import gates, merging, stored
from chaoskit.project.config import Project
from chaoskit.project.gates import Gate
from chaoskit.project.nights import waiver_note
from chaoskit.report import markdown

_HEADERS = ["status", "gate", "measured", "min. sample", "threshold", "question"]


class Signoff(msgspec.Struct, kw_only=True):
    schema: int = SCHEMA
    accepted: bool
    made: datetime.datetime
    gates: list[Gate]
    reports: dict[str, str]  # the digest of each, by its path from this document
    definitions: str  # the digest of the gates' definitions, and of the project's gates and waivers
    waived: list[str]
    not_claimed: list[str]
    seal: str = ""


def _definitions(project: Project) -> str:
    return stored.digest(msgspec.to_builtins([gates.DEFINITIONS, gates.LOADS, project.gates, project.waivers]))


def _not_claimed(runs: Sequence[Report]) -> list[str]:
    lines = [
        "Power loss is simulated, from a trace and a model, on a sample of the states. No real power was cut.",
        "NFS is modelled. No NFS server was used.",
        f"No platform was run but {' and '.join(sorted({run.versions.get('kernel', '?') for run in runs}))}.",
    ]
    for run in runs:
        subject, request = run.request.label, run.request
        lines += [f"{subject}: {name} does not apply: {reason}" for name, reason in run.not_applicable.items()]
        lines += [f"{subject}: {run.untried} points were not tried."] * bool(run.untried)
        if isinstance(request, CheckRequest):
            lines.append(f"{subject} is a check, and has no scenarios, load gates or mutants.")
            lines += [f"{subject} allows {kind}." for kind in request.allow]
            lines += [f"{subject} does not promise durability."] * (request.promise == "atomic")
    return [
        *lines,
        "The digests show a later edit. They are no cryptographic signature, and a forger can make new ones.",
    ]


def draw_up(paths: Sequence[Path], when: gates.Circumstances, home: Path) -> Signoff:
    files = {os.path.relpath(path, home): stored.load(path) for path in paths}
    runs, today = merging.merge(files.values()), when.now.date()
    found = gates.judge(files, runs, when)
    failing = ((run.request.label, t.id) for run in runs for t in run.trials if t.verdict == "violation")
    return Signoff(
        accepted=all(gate.status == "PASS" for gate in found),
        made=when.now,
        gates=found,
        reports={name: report.seal for name, report in files.items()},
        definitions=_definitions(when.project),
        waived=[
            f"{of}: {id} is {note}"
            for of, id in failing
            if (note := waiver_note(when.project, of, id, today)).startswith("waived")
        ],
        not_claimed=_not_claimed(runs),
    )


def _rows(chosen: Sequence[Gate]) -> list[list[object]]:
    return [
        [g.status, g.name, f"{g.numerator}/{g.denominator}", g.minimum_sample, g.threshold, g.question] for g in chosen
    ]


def _by_subject(signoff: Signoff) -> dict[str, list[Gate]]:
    groups: dict[str, list[Gate]] = {}
    for gate in signoff.gates:
        groups.setdefault(gate.subject or "the reports", []).append(gate)
    return groups


def _refusals(signoff: Signoff) -> list[str]:
    refusing = (gate for gate in signoff.gates if gate.status != "PASS")
    return [f"{g.status}  {g.name}{f' of {g.subject}' * bool(g.subject)}{f': {g.why}' * bool(g.why)}" for g in refusing]


def _verdict(signoff: Signoff) -> str:
    names = dict.fromkeys(gate.name for gate in signoff.gates if gate.status != "PASS")
    return "SIGNED OFF: every gate passes" if signoff.accepted else f"REFUSED by {', '.join(names)}"


def as_text(signoff: Signoff) -> str:
    blocks = [f"{of}\n{tabulate(_rows(each), _HEADERS)}" for of, each in _by_subject(signoff).items()]
    blocks += ["\n".join([*_refusals(signoff), *signoff.waived]), _verdict(signoff)]
    blocks.append("\n- ".join(["Not claimed:", *signoff.not_claimed]))
    return printable("\n\n".join(block for block in blocks if block))


def as_markdown(signoff: Signoff) -> str:
    def listed(title: str, lines: Sequence[str]) -> list[str]:
        return [f"## {title}", "\n".join(f"- {markdown.text(line)}" for line in lines)] * bool(lines)

    blocks = ["# Release sign-off", f"**{markdown.text(_verdict(signoff))}**, {signoff.made:%Y-%m-%d %H:%M} UTC"]
    for subject, each in _by_subject(signoff).items():
        blocks += [f"## {markdown.text(subject)}", markdown.table(_rows(each), _HEADERS)]
    digests = [f"{name}: {digest or 'edited'}" for name, digest in signoff.reports.items()]
    digests += [f"gate definitions: {signoff.definitions}", f"this document: {stored.sealed(signoff)['seal']}"]
    blocks += (
        listed("Refusals", _refusals(signoff)) + listed("Waived", signoff.waived) + listed("SHA-256 digests", digests)
    )
    return "\n\n".join(blocks + listed("Not claimed", signoff.not_claimed)) + "\n"


def verify(path: Path, project: Project) -> tuple[Signoff, list[str]]:
    """With all that has changed since it was written."""
    signoff, page = stored.read(path, Signoff, "sign-off"), path.with_suffix(".md")
    problems = [f"{path} has been edited."] * (not signoff.seal)
    if signoff.seal and page.exists() and page.read_text("utf-8", errors="replace") != as_markdown(signoff):
        problems.append(f"{page} has been edited.")
    problems += ["the gates or waivers are no longer those that it was judged by."] * (
        signoff.definitions != _definitions(project)
    )
    for name, digest in signoff.reports.items():
        try:
            problems += [f"the report {name} has been edited."] * (stored.load(path.parent / name).seal != digest)
        except UsageError as error:
            problems.append(str(error))
    return signoff, problems
