"""One sweep from its request to its reports, recorded under .chaoskit/ as it goes."""

import datetime
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import click
from msgspec.structs import replace

from chaoskit.cli.progress import Bar
from chaoskit.core.errors import UsageError
from chaoskit.core.request import CheckRequest, RunRequest
from chaoskit.core.result import Report, Trial
from chaoskit.project import records, stored
from chaoskit.project.config import Project
from chaoskit.project.provenance import provenance
from chaoskit.sweep.check import check, validated_faults
from chaoskit.system.scratch import scratch_home

Request = CheckRequest | RunRequest
_RENDERERS = {"html": "chaoskit.report.html", "junit": "chaoskit.report.junit", "markdown": "chaoskit.report.markdown"}


class _Journalled(Bar):
    def __init__(self, begun: Report, path: Path | None) -> None:
        super().__init__()
        is_settled = (trial for trial in begun.trials if not (trial.finding and trial.finding.kind == "hang"))
        self.earlier = {trial.id: trial for trial in is_settled}
        self.count, self.journal = len(self.earlier), None
        with suppress(OSError):  # saving the report will say so
            self.journal = records.Journal(path.open("ab", buffering=0)) if path else records.Journal.begin(begun)

    def record(self, trial: Trial) -> None:
        if self.journal:
            with suppress(OSError):
                self.journal.add(trial)
                self.count += 1


def _inputs(request: Request) -> list[str]:
    """The words that may name a file of the program's."""
    if isinstance(request, RunRequest):
        return [request.target]
    named = (word for text in request.texts for word in re.findall(r"[\w./+-]+", text))
    words = [*request.command, *(word for word in named if Path(word).absolute().is_relative_to(request.origin))]
    copied = (path for item in request.copies for path in (Path(item.source), *Path(item.source).glob("*")))
    return [*words, *filter(None, [shutil.which(request.command[0])]), *map(str, sorted(copied)[:1000])]


def _to_resume(kind: type[Request], given: Request | None) -> tuple[Report, Path]:
    for report, path in records.interrupted():
        if isinstance(report.request, kind) and (
            not given or replace(given, jobs=report.request.jobs) == report.request
        ):
            return report, path
    raise UsageError(f"no run{' with these options' * bool(given)} was interrupted in this directory.")


def conduct(request: Request | None, project: Project, resumes: type[Request] | None = None) -> Report:
    begun, path = _to_resume(resumes, request) if resumes else (None, None)
    request = request or (begun.request if begun else None)
    assert request
    if isinstance(request, CheckRequest):
        validated_faults(request)
    here = provenance(scratch_home(small=request.label == "refstore"), _inputs(request))
    if begun and any(getattr(begun.provenance, name) != getattr(here, name) for name in ("commit", "build", "inputs")):
        raise UsageError("the program or chaoskit has changed since that run was interrupted. Start a new one.")
    now = datetime.datetime.now(datetime.UTC)
    begun = begun or Report(verdict="inconclusive", request=request, trials=[], started=now, provenance=here)
    with _Journalled(begun, path) as progress:
        try:
            report = _sweep(request, progress)
        except BaseException as error:
            if progress.journal and progress.count and isinstance(error, KeyboardInterrupt):
                click.echo(f"\nchaoskit: {progress.count} trials are kept. --resume completes the run.", err=True)
            elif progress.journal and not progress.count:
                progress.journal.discard()
            raise
    report.started, report.provenance = (
        begun.started,
        replace(begun.provenance, dirty=here.dirty or begun.provenance.dirty),
    )
    if progress.earlier:
        report.warnings.append(f"{len(progress.earlier)} trials are from before the run was interrupted.")
    try:
        records.save(report, project.keep_runs)
    except OSError as error:
        report.warnings.append(f"cannot write {records.HOME} ({error.strerror}), so `repro` needs --from.")
    if progress.journal:
        progress.journal.close()
    return report


def _sweep(request: Request, progress: Bar) -> Report:
    if isinstance(request, CheckRequest):
        return check(request, progress)
    from chaoskit.sweep import matrix  # with pytest, which `check` need not wait for

    return matrix.run(request, progress)


def write_outputs(report: Report, outputs: Mapping[str, Path | None]) -> None:
    for name, path in outputs.items():
        if path:
            text = stored.encode(report) if name == "json" else import_module(_RENDERERS[name]).render(report)
            path.write_text(text, encoding="utf-8")
