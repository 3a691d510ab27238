"""The gates of all the reports together: are they whole, and of the very code and settings that are to be released?"""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from chaoskit.core.errors import UsageError
from chaoskit.core.pattern import some_paths
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Provenance, Report
from chaoskit.project import code_files, suite
from chaoskit.project import gate_definitions as definitions
from chaoskit.project.gate import Circumstances, Gate, answer
from chaoskit.project.known import excuses_for

_DIGEST_DIGITS_SHOWN = 12
_CLOCKS_MAY_DIFFER_BY = datetime.timedelta(hours=1)


def judge(files: Mapping[str, Report], runs: Sequence[Report], when: Circumstances) -> Iterator[Gate]:
    yield _intact(files)
    yield _one_source(files)
    yield _fresh(files, when)
    if nightly_labels := when.project.labels("nightly"):
        yield _all_labels(runs, nightly_labels)
    if with_own_code := {name: each for name, each in files.items() if not _is_bundled(each) or each.provenance.files}:
        yield _same_files(with_own_code, when)
    labels = {*when.project.checks, *when.project.targets}
    if configured := [run for run in runs if run.request.suite or run.request.label in labels]:
        yield _same_configuration(configured, when)
    yield _no_other_failure(runs, when)


def _is_bundled(report: Report) -> bool:
    request = report.request
    return isinstance(request, RunRequest) and request.target_source is None and not request.cases


@dataclass(frozen=True)
class _Source:
    """Identifies the code that a run has tested."""

    kind: Literal["build", "commit"]
    # This is None for a commit outside any git repository.
    digest: str | None

    @staticmethod
    def of(report: Report, provenance: Provenance) -> "_Source":
        """Picks from `provenance` what identifies the report's program.

        A bundled target is a part of chaoskit, so that is chaoskit's build. For any other it is the project's commit.
        """
        if _is_bundled(report):
            return _Source("build", provenance.build[:_DIGEST_DIGITS_SHOWN])
        return _Source("commit", provenance.commit[:_DIGEST_DIGITS_SHOWN] if provenance.commit else None)

    def __str__(self) -> str:
        return f"{self.kind} {'none' if self.digest is None else self.digest}"


def _intact(files: Mapping[str, Report]) -> Gate:
    problems = [f"{name} has been edited" for name, report in files.items() if not report.seal]
    return answer(definitions.INTACT, "", problems, len(files))


def _one_source(files: Mapping[str, Report]) -> Gate:
    sources = {name: _Source.of(report, report.provenance) for name, report in files.items()}
    distinct_sources = set(sources.values())
    problems = []
    for name, source in sources.items():
        if source.digest is None:
            problems.append(f"{name} is of no git commit")
        elif source.kind == "commit" and files[name].provenance.dirty:
            problems.append(f"{name} is of a tree with changes{_not_committed(files[name].provenance)}")
        elif any(other.kind == source.kind and other != source for other in distinct_sources):
            problems.append(f"{name} is of {source}, but not all the reports are")
    return answer(definitions.ONE_SOURCE, "", problems, len(files))


def _not_committed(provenance: Provenance) -> str:
    return f": {some_paths(provenance.uncommitted)} is not committed" if provenance.uncommitted else ""


def _fresh(files: Mapping[str, Report], when: Circumstances) -> Gate:
    max_age = datetime.timedelta(days=when.project.gates.max_age_days)
    problems, unknowns = [], []
    for name, report in files.items():
        age = when.now - report.started
        tested, here = _Source.of(report, report.provenance), _Source.of(report, when.here)
        if age > max_age:
            problems.append(f"{name} is {age.days} days old")
        elif age < -_CLOCKS_MAY_DIFFER_BY:
            unknowns.append(f"{name} is dated in the future, so its age is not known")
        elif here.digest is None:
            unknowns.append(f"{name} is of {tested}, and this directory is no git checkout")
        elif tested != here:
            problems.append(f"{name} is of {tested}, and here is {here}")
        elif here.kind == "commit" and report.provenance.directory not in ("", when.here.directory):
            problems.append(f"{name} is of the directory {report.provenance.directory}, and this is another")
        elif here.kind == "commit" and when.here.dirty:
            problems.append(f"here is a tree with changes{_not_committed(when.here)}")
    return answer(definitions.FRESH, "", problems, len(files), unknowns=unknowns)


def _all_labels(runs: Sequence[Report], nightly_labels: Sequence[str]) -> Gate:
    present = {run.request.label for run in runs}
    problems = [f"{label} has no report" for label in nightly_labels if label not in present]
    return answer(definitions.ALL_LABELS, "", problems, len(nightly_labels))


def _same_files(files: Mapping[str, Report], when: Circumstances) -> Gate:
    problems, unknowns = [], []
    for name, report in files.items():
        changed, missing = code_files.compare(report.provenance.files, when.checkout)
        if changed:
            problems.append(f"{some_paths(changed)} has changed since {name} was made")
        elif missing:
            unknowns.append(f"{name} depends on {some_paths(missing)}, which is not here or changed while it ran")
        elif not report.provenance.has_all_files:
            unknowns.append(f"{name} does not say which files have run, as only the syscall interposer can tell")
        elif program := code_files.other_program(report.request, report.provenance.files, when.checkout):
            unknowns.append(f"PATH leads to {program} here, which is not what {name} has run")
    return answer(definitions.SAME_FILES, "", problems, len(files), unknowns=unknowns)


def _same_configuration(runs: Sequence[Report], when: Circumstances) -> Gate:
    problems, unknowns = [], []
    for run in runs:
        try:
            if differing := suite.differences(run.request, run.provenance, when.project, when.here):
                problems.append(f"{run.request.label} was run with another value of {', '.join(differing)}")
        except UsageError as error:
            unknowns.append(str(error).rstrip("."))
    return answer(definitions.SAME_CONFIGURATION, "", problems, len(runs), unknowns=unknowns)


def _no_other_failure(runs: Sequence[Report], when: Circumstances) -> Gate:
    """A failure that comes only now and then must not be signed away by running the suite until it passes."""
    problems = []
    for run in runs:
        for other in [other for other in when.recorded if _is_of_the_same_code(other, run)]:
            if excuses_for(other, when.project, when.baseline, when.now.date()).verdict == "violation":
                problems.append(f"{run.request.label} has failed at {other.started:%Y-%m-%d %H:%M} UTC")
                break
    return answer(definitions.NO_OTHER_FAILURE, "", problems, len(runs))


def _is_of_the_same_code(other: Report, run: Report) -> bool:
    ours, theirs = run.provenance, other.provenance
    is_another_run = other.request.label == run.request.label and other.started != run.started
    has_same_files = all(ours.files.get(name, digest) == digest for name, digest in theirs.files.items())
    is_same = (ours.commit, ours.build) == (theirs.commit, theirs.build) and not theirs.dirty and has_same_files
    return is_another_run and is_same and bool(other.request.suite)
