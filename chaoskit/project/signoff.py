"""Draws up the sign-off of a release, and later verifies it. This is the last thing done with reports.

A sign-off holds the answer to each gate, with digests of the reports and the definitions that those answers came from.
It is written twice: as JSON, and as a Markdown page for people.
"""

import datetime
import os
import re
import shlex
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import ALL, DEFAULT_CHECK_FAULTS
from chaoskit.core.grouping import grouped
from chaoskit.core.pattern import escape
from chaoskit.core.request import CheckRequest, RunRequest
from chaoskit.core.result import Finding, Report
from chaoskit.project import baseline, gate_definitions, gates, merging, records, stored
from chaoskit.project.baseline import Baseline
from chaoskit.project.config import Project
from chaoskit.project.gate import Circumstances
from chaoskit.project.git import Checkout
from chaoskit.project.known import excuses_for
from chaoskit.project.project_file import PROJECT_FILE
from chaoskit.project.provenance import provenance
from chaoskit.project.signoff_record import Signed, Signoff
from chaoskit.project.signoff_text import TITLE, as_markdown
from chaoskit.report.findings import plural, title_of
from chaoskit.report.summary import coverage_lines, exploration_lines, ignored_lines, watched_lines
from chaoskit.sweep.versions import versions

_DIGITS_SHOWN = 12
_MAX_LISTED_FILES = 20
_EXCEPTIONS = ("Waived", "Accepted", "Allowed", "Untried", "Ignored", "Warnings")
# What is installed is only counted. Its digests are in the report.
_INSTALLED = re.compile(
    r"/(usr/)?(s?bin|lib\w*|share)/.*|(.*/)?(lib(64)?/(lib)?python3[^/]*|node_modules)(/.*)?|/.*/jvm/.*"
)


def circumstances_here(project: Project, outputs: Sequence[Path] = ()) -> Circumstances:
    """An earlier sign-off that is committed may be written over, so the `outputs` count as no change."""
    checkout, now = Checkout.here(), datetime.datetime.now(datetime.UTC)
    settings = [str(path) for path in (PROJECT_FILE, baseline.BASELINE_FILE) if path.exists()]
    here = provenance(Path(tempfile.gettempdir()), settings, checkout, list(map(str, outputs)))
    first_day = now.date() - datetime.timedelta(min(project.gates.max_age_days, records.MAX_RUNS))
    recorded = [*records.finished_since(first_day, warn=lambda _: None), *(run for run, _ in records.interrupted())]
    return Circumstances(project, baseline.load(), checkout, here, now, recorded)


def draw_up(paths: Sequence[Path], when: Circumstances, home: Path) -> Signoff:
    """Judges the reports at `paths`, and gives the sealed sign-off. It is to be written in the directory `home`."""
    files = {os.path.relpath(path, home): stored.load(path) for path in paths}
    runs = merging.merge(files.values())
    answers = gates.judge(files, runs, when)
    sections: defaultdict[str, list[str]] = defaultdict(list, {heading: [] for heading in _EXCEPTIONS})
    for run in runs:
        for heading, line in _account_of(run, when):
            sections[heading].append(f"{run.request.label}: {line}")
    counts = {heading.lower(): len(sections[heading]) for heading in _EXCEPTIONS}
    waived = sections.pop("Waived")
    commits = dict.fromkeys(run.provenance.commit for run in runs if run.provenance.commit)
    signoff = Signoff(
        accepted=all(gate.status == "PASS" for gate in answers),
        made=when.now,
        signed=Signed(
            commit=" and ".join(commits) or None,
            directory="" if when.here.directory == "." else when.here.directory,
            files={run.request.label: _summary_of_files(run) for run in runs if run.provenance.files},
            chaoskit=_chaoskit_of(runs),
            exceptions=", ".join(f"{heading} {count}" for heading, count in counts.items() if count),
            sections=dict(sections),
        ),
        gates=answers,
        reports={name: report.seal for name, report in files.items()},
        definitions=gate_definitions.digest(when.project, when.baseline, [gate.name for gate in answers]),
        waived=waived,
        not_claimed=_not_claimed(runs),
    )
    return replace(signoff, seal=stored.sealed(signoff)["seal"])


def _summary_of_files(run: Report) -> str:
    return f"{len(run.provenance.files)}, with the joint digest {stored.digest(run.provenance.files)[:_DIGITS_SHOWN]}"


def _chaoskit_of(runs: Sequence[Report]) -> str:
    testers = (f"{run.versions.get('chaoskit', '?')} (build {run.provenance.build[:_DIGITS_SHOWN]})" for run in runs)
    return f"tested by {' and '.join(dict.fromkeys(testers))}, judged by {versions()['chaoskit']}"


def _account_of(run: Report, when: Circumstances) -> Iterator[tuple[str, str]]:
    """Yields each thing that a reader must know of the run, with the heading that it goes under."""
    request = run.request
    for shown in excuses_for(run, when.project, when.baseline, when.now.date()).findings_of(run):
        if shown.excuse:
            ids = ", ".join(dict.fromkeys(trial.id for trial, _ in shown.members))
            yield shown.excuse.how.capitalize(), f"{_in_short(shown.members[0][1])}, at {ids}, is {shown.excuse.text}"
    if isinstance(request, CheckRequest):
        allowed = grouped((each, found) for each in run.trials if each.verdict == "pass" for found in each.findings)
        for kind in request.allow:
            yield "Allowed", f"--allow {kind}"
        for group in allowed:
            yield "Allowed", f"{_in_short(group[0][1])}, in {plural(len({trial.id for trial, _ in group}), 'trial')}"
        asked_for = {name.partition(":")[0] for name in request.faults}
        if ALL not in asked_for and (left_out := [name for name in DEFAULT_CHECK_FAULTS if name not in asked_for]):
            yield "Untried", f"its faults leave out {', '.join(left_out)}"
        if request.promise == "atomic":
            yield "Allowed", "an acknowledged write may be lost (--promise atomic)"
    yield from (("Ignored", line.removeprefix("ignored: ")) for line in ignored_lines(run))
    yield from (("Warnings", warning) for warning in run.warnings)
    yield "What was run", _description_of(run)
    yield from (("What was run", line) for line in watched_lines(run))
    tracked = set(when.checkout.tracked())
    others = [name for name in run.provenance.files if name not in tracked]
    listed = sorted((name for name in others if not _INSTALLED.fullmatch(name)), key=os.path.isabs)[:_MAX_LISTED_FILES]
    for name in listed:
        yield "What was run", f"{escape(name)} is not in the commit ({run.provenance.files[name][:_DIGITS_SHOWN]})"
    if further_count := len(others) - len(listed):
        yield "What was run", f"{plural(further_count, 'further file')}, such as libraries, with digests in the report"
    lines = [*exploration_lines(run), *coverage_lines(run)]
    if run.extent and run.extent.classes:
        share = f"{run.extent.classes_tried} of its {run.extent.classes} classes of points"
        lines.insert(0, f"{plural(len(run.trials), 'trial')} have tried what a pass needs in {share}.")
    yield from (("Coverage", line.removeprefix("coverage: ")) for line in lines)


def _in_short(finding: Finding) -> str:
    in_files = f" in {', '.join(finding.files[:3])}" if finding.files else ""
    return f"{title_of(finding)} ({finding.cause or 'cause unknown'}{in_files})"


def _description_of(run: Report) -> str:
    request = run.request
    faults = ", ".join(dict.fromkeys(trial.fault for trial in run.trials if trial.fault)) or "none"
    if isinstance(request, RunRequest):
        return f"the target {request.target.rpartition('/')[2]}; faults: {faults}"
    judge = "a comparison of its files"
    if request.checker:
        judge = f"{'--observe' if request.verify is None else '--verify'} {shlex.quote(request.checker)}"
    return f"{shlex.join(request.command)}, judged by {judge}; faults: {faults}; model {request.model or DEFAULT_MODEL}"


def _not_claimed(runs: Sequence[Report]) -> list[str]:
    """Lists what the sign-off does not prove, although a reader might assume that it does."""
    kernels = sorted({run.versions.get("kernel", "?") for run in runs})
    lines = ["Power loss is simulated, from a trace and a model, on a sample of the states. No real power was cut."]
    if not any(trial.states for run in runs for trial in run.trials):
        lines = ["No power loss was tried."]
    if any(isinstance(run.request, RunRequest) for run in runs):
        lines.append("NFS is modelled. No NFS server was used.")
    lines.append(f"No platform was run but {' and '.join(kernels)}.")
    for run in runs:
        label = run.request.label
        lines += [f"{label}: {name} does not apply: {reason}" for name, reason in run.not_applicable.items()]
        if isinstance(run.request, CheckRequest) and not run.request.again:
            lines.append(f"{label}: the program was not run again after a crash, since the check has no `again`.")
        if run.untried:
            lines.append(f"{label}: {run.untried} points were not tried.")
    lines.append("A file that is not in the commit is known by its digest. Nothing shows what it was built from.")
    lines.append("The digests show a later edit. They are no cryptographic signature, and a forger can make new ones.")
    return lines


def require_room_for(document: Path) -> None:
    """Refuses to write over a file that is no sign-off."""
    if not document.parent.is_dir():
        raise UsageError(f"{document.parent} is no directory. Make it, or choose another --out.")
    for path, mark in ((document, '"not_claimed"'), (document.with_suffix(".md"), TITLE)):
        if path.exists() and not (
            path.is_file() and (mark in path.read_text(errors="replace") or not path.stat().st_size)
        ):
            raise UsageError(f"{path} is no sign-off, and would be written over. Choose another --out.")


def verify(path: Path, project: Project, accepted: Baseline) -> tuple[Signoff, list[str]]:
    """Reads the sign-off at `path`, and gives it with a list of all that has changed since it was written."""
    signoff = stored.read(path, Signoff, "sign-off")
    page = path.with_suffix(".md")
    problems = []
    if not signoff.seal:
        problems.append(f"{path} has been edited.")
    elif page.exists() and page.read_text("utf-8", errors="replace") != as_markdown(signoff):
        problems.append(f"{page} has been edited.")
    gate_names = [gate.name for gate in signoff.gates]
    if signoff.definitions != gate_definitions.digest(project, accepted if signoff.signed else None, gate_names):
        problems.append("the gates or waivers are no longer those that it was judged by.")
    for name, seal in signoff.reports.items():
        try:
            if stored.load(path.parent / name).seal != seal:
                problems.append(f"the report {name} has been edited.")
        except UsageError as error:
            problems.append(str(error))
    return signoff, problems
