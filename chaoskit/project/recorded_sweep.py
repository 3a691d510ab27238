"""Takes a request of `check`, `run` or `suite` through the pipeline, and records it under .chaoskit/ as it goes."""

import datetime
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from chaoskit.core.budget import Budget
from chaoskit.core.errors import UsageError
from chaoskit.core.request import CheckRequest, Request, RunRequest
from chaoskit.core.result import Provenance, Report, Trial
from chaoskit.project import records
from chaoskit.project.provenance import provenance
from chaoskit.project.requests import require_sense
from chaoskit.report.findings import plural
from chaoskit.sweep.check import CheckRunner
from chaoskit.sweep.pipeline import Reproduction, Runner, sweep
from chaoskit.sweep.progress import Progress
from chaoskit.system.scratch import scratch_home
from chaoskit.system.server import scratch_for, system_for
from chaoskit.targets.catalogue import catalogue

_MAX_COPIED_INPUTS = 1000


@contextmanager
def runner_for(request: Request, reproduction: Reproduction | None = None) -> Iterator[Runner]:
    if isinstance(request, CheckRequest):
        with scratch_for(request) as scratch:
            yield CheckRunner(system_for(request, scratch), reproduction)
    else:
        # This imports pytest, which `check` need not wait for.
        from chaoskit.targets.runner import CaseRunner
        from chaoskit.targets.setting_up import Templates

        with closing(Templates()) as templates:
            yield CaseRunner(request, templates, reproduction)


class RecordedSweep:
    """Each trial goes into a journal as soon as it is final, so that an interrupted sweep can be resumed."""

    def __init__(self, begun: Report, journal_path: Path | None = None) -> None:
        """Call `new` or `resumed` instead. `begun` is the unfinished report, with the request and the trials so far."""
        self._begun = begun
        self._journal_path = journal_path
        self.kept_trials: int | None = None  # Once the sweep is interrupted, this is None only if it has no journal.

    @staticmethod
    def new(request: Request) -> "RecordedSweep":
        now = datetime.datetime.now(datetime.UTC)
        return RecordedSweep(
            Report(verdict="inconclusive", request=request, trials=[], started=now, provenance=_provenance_of(request))
        )

    @staticmethod
    def resumed(request_type: type[Request], given: Request | None) -> "RecordedSweep":
        """Takes up the newest interrupted run with the `given` options, or with any if none are given."""
        begun, path = _interrupted_run(request_type, given)
        request = given or begun.request
        if isinstance(request, CheckRequest):
            require_sense(request)
        then, now = begun.provenance, _provenance_of(request)
        if (then.commit, then.build, then.inputs) != (now.commit, now.build, now.inputs):
            raise UsageError("the program or chaoskit has changed since that run was interrupted. Start a new one.")
        return RecordedSweep(
            replace(begun, request=request, provenance=replace(then, dirty=then.dirty or now.dirty)), path
        )

    def run(self, display: Progress, keep_runs: int) -> Report:
        progress = _Journalling(self._begun, self._journal_path, display)
        budget = Budget(self._begun.request.budget_s)
        try:
            with runner_for(self._begun.request) as runner:
                report = sweep(runner, progress, budget=budget)
        except BaseException as error:
            self.kept_trials = progress.abandon(keep_if_empty=isinstance(error, KeyboardInterrupt))
            raise
        report = replace(report, started=self._begun.started, provenance=self._begun.provenance)
        if earlier := progress.earlier_trials():
            report.warnings.append(
                f"this includes {plural(len(earlier), 'trial')} from before the run was interrupted."
            )
        try:
            records.save(report, keep_runs)
        except OSError as error:
            report.warnings.append(f"cannot write {records.HOME} ({error.strerror}), so `repro` needs --from.")
        progress.close()
        return report


class _Journalling(Progress):
    """Writes each finished trial to the journal, and passes the progress on to the display.

    A journal that can't be written does not stop the sweep. Saving the report will fail too, and warn the user.
    """

    def __init__(self, begun: Report, path: Path | None, display: Progress) -> None:
        self._display = display
        self._earlier = {trial.id: trial for trial in begun.trials}
        self._kept_trials = len(self._earlier)
        self._journal: records.Journal | None = None
        with suppress(OSError):
            self._journal = records.Journal(path.open("ab", buffering=0)) if path else records.Journal.begin(begun)

    def earlier_trials(self) -> Mapping[str, Trial]:
        return self._earlier

    def expect(self, count: int) -> None:
        self._display.expect(count)

    def advance(self) -> None:
        self._display.advance()

    def found(self, trial_id: str, kind: str, detail: str) -> None:
        self._display.found(trial_id, kind, detail)

    def say(self, text: str) -> None:
        self._display.say(text)

    def record(self, trial: Trial) -> None:
        if self._journal:
            with suppress(OSError):
                self._journal.add(trial)
                self._kept_trials += 1

    def abandon(self, *, keep_if_empty: bool) -> int | None:
        """Gives the number of trials that a resumed run will find."""
        if not self._journal:
            return None
        if not self._kept_trials and not keep_if_empty:
            self._journal.discard()
        self._journal.close()
        return self._kept_trials

    def close(self) -> None:
        if self._journal:
            self._journal.close()


def _interrupted_run(request_type: type[Request], given: Request | None) -> tuple[Report, Path]:
    for report, path in records.interrupted():
        earlier = report.request
        # The number of jobs changes no verdict, so it may differ.
        if isinstance(earlier, request_type) and (not given or replace(given, jobs=earlier.jobs) == earlier):
            return report, path
    which = "no run with these options" if given else "no run"
    raise UsageError(f"{which} was interrupted in this directory.")


def _provenance_of(request: Request) -> Provenance:
    if isinstance(request, RunRequest):
        return provenance(
            scratch_home(small=catalogue().fits_in_memory(request.target, "")), [request.target, *request.cases]
        )
    return provenance(scratch_home(), _possible_inputs(request))


def _possible_inputs(request: CheckRequest) -> list[str]:
    """Gives every word of the request that may name a file of the program's."""
    inputs = list(request.command)
    words = (word for text in request.texts for word in re.findall(r"[\w./+-]+", text))
    inputs += [word for word in words if Path(word).absolute().is_relative_to(request.origin)]
    if program := shutil.which(request.command[0]):
        inputs.append(program)
    copied = (path for item in request.copies for path in (Path(item.source), *Path(item.source).glob("*")))
    return inputs + [str(path) for path in sorted(copied)[:_MAX_COPIED_INPUTS]]
