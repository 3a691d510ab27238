"""Takes a request of `check`, `run` or `suite` through the pipeline, and records it under .chaoskit/ as it goes."""

import datetime
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from chaoskit.core.budget import Budget
from chaoskit.core.errors import UsageError
from chaoskit.core.notices import Notices
from chaoskit.core.pattern import some_paths
from chaoskit.core.request import CheckRequest, Request, RunRequest
from chaoskit.core.result import Provenance, Report, Trial
from chaoskit.project import code_files, records, suite
from chaoskit.project.config import Project
from chaoskit.project.git import Checkout
from chaoskit.project.provenance import provenance
from chaoskit.project.requests import require_sense
from chaoskit.report.findings import plural
from chaoskit.sweep.check import CheckRunner
from chaoskit.sweep.pipeline import Reproduction, Runner, sweep
from chaoskit.sweep.progress import Progress
from chaoskit.system.scratch import scratch_home
from chaoskit.system.server import scratch_for, system_for
from chaoskit.targets.catalogue import catalogue

_HAS_CHANGED = "has changed since that run was interrupted. Start a new one."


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

    def __init__(self, begun: Report, checkout: Checkout, journal_path: Path | None = None) -> None:
        """Call `new` or `resumed` instead. `begun` is the unfinished report, with the request and the trials so far."""
        self._begun = begun
        self._checkout = checkout
        self._journal_path = journal_path
        self.kept_trials: int | None = None  # Once the sweep is interrupted, this is None only if it has no journal.

    @staticmethod
    def new(request: Request) -> "RecordedSweep":
        now, checkout = datetime.datetime.now(datetime.UTC), Checkout.here()
        origin = _provenance_of(request, checkout)
        begun = Report(verdict="inconclusive", request=request, trials=[], started=now, provenance=origin)
        return RecordedSweep(begun, checkout)

    @staticmethod
    def resumed(request_type: type[Request], given: Request | None, project: Project) -> "RecordedSweep":
        """Takes up the newest interrupted run with the `given` options, or with any if none are given."""
        begun, path = _interrupted_run(request_type, given)
        request, checkout = given or begun.request, Checkout.here()
        if isinstance(request, CheckRequest):
            require_sense(request)
        then, now = begun.provenance, _provenance_of(request, checkout)
        changed, missing = code_files.compare(then.files, checkout)
        if changed or missing:
            raise UsageError(f"{some_paths([*changed, *missing])} {_HAS_CHANGED}")
        if (then.commit, then.build, then.inputs) != (now.commit, now.build, now.inputs):
            raise UsageError(f"the program or chaoskit {_HAS_CHANGED}")
        if request.suite and suite.differences(request, then, project, now):
            raise UsageError(f"what chaoskit.toml says of {request.label} {_HAS_CHANGED}")
        provenance = replace(then, dirty=then.dirty or now.dirty)
        return RecordedSweep(replace(begun, request=request, provenance=provenance), checkout, path)

    def run(self, display: Progress, keep_runs: int) -> Report:
        digests = code_files.Digests(self._checkout)
        progress = _Journalling(self._begun, self._journal_path, display, digests)
        budget = Budget(self._begun.request.budget_s)
        try:
            digests.add(code_files.named_by(self._begun.request))
            with runner_for(self._begun.request) as runner:
                report = sweep(runner, progress, budget=budget)
        except BaseException as error:
            self.kept_trials = progress.abandon(keep_if_empty=isinstance(error, KeyboardInterrupt))
            raise
        if changed := digests.settle():
            report.warnings.append(f"{some_paths(changed)} has changed during the run, so this is not of one version.")
        report = replace(report, started=self._begun.started, provenance=self._provenance_with(digests, runner.notices))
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

    def _provenance_with(self, digests: code_files.Digests, notices: Notices) -> Provenance:
        """The tree is looked at again, since it may have been edited or committed to while the sweep ran."""
        at_start = self._begun.provenance
        uncommitted = list(dict.fromkeys([*at_start.uncommitted, *self._checkout.uncommitted(digests.by_name)]))
        has_moved = bool(at_start.commit) and Checkout.here() != self._checkout
        return replace(
            at_start,
            dirty=at_start.dirty or has_moved or bool(uncommitted),
            uncommitted=uncommitted,
            files=dict(sorted((at_start.files | digests.by_name).items())),
            has_all_files=notices.has_seen_opens,
        )


class _Journalling(Progress):
    """Writes each finished trial to the journal, and passes the progress on to the display.

    A journal that can't be written does not stop the sweep. Saving the report will fail too, and warn the user.
    """

    def __init__(self, begun: Report, path: Path | None, display: Progress, digests: code_files.Digests) -> None:
        self._digests = digests
        self._request = begun.request
        self._display = display
        self._earlier = {trial.id: trial for trial in begun.trials}
        self._kept_trials = len(self._earlier)
        self._journal: records.Journal | None = None
        with suppress(OSError):
            self._journal = records.Journal(path.open("ab", buffering=0)) if path else records.Journal.begin(begun)

    def earlier_trials(self) -> Mapping[str, Trial]:
        return self._earlier

    def prepared(self, notices: Notices) -> None:
        self._digests.add(code_files.originals_of(notices.inputs, self._request))
        self._digests.add_opened(notices.opened)
        if isinstance(self._request, RunRequest):
            self._digests.add_opened(_imported_by_the_target())
        if self._journal:
            with suppress(OSError):
                self._journal.add(Provenance(files=self._digests.by_name))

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


def _provenance_of(request: Request, checkout: Checkout) -> Provenance:
    is_small = isinstance(request, RunRequest) and catalogue().fits_in_memory(request.target, "")
    return provenance(scratch_home(small=is_small), code_files.named_by(request), checkout)


def _imported_by_the_target() -> list[str]:
    """A user's target runs in this process, and so does the client that it imports from the same checkout."""
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    return [file for file in files if file and not file.startswith((sys.prefix, sys.base_prefix))]
