"""`chaoskit check` as an object, for a Python function or a command. It hands a runner to the trial loop."""

import atexit
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from msgspec.structs import replace

from chaoskit.api import hypothesis_support, trial_coverage
from chaoskit.api.functions import Step
from chaoskit.api.parameters import CheckDefinition, Program, define, signature
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.grouping import grouped_findings
from chaoskit.core.ignoring import patterns_for
from chaoskit.core.result import Report
from chaoskit.interpose.forks import WarmParent
from chaoskit.interpose.visit import end_own_recording
from chaoskit.report import terminal
from chaoskit.report.summary import verdict_line
from chaoskit.sweep.check import CheckRunner, parse_trial_id
from chaoskit.sweep.file_judging import SAME_FILES
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.trust import CONSTANT_OUTPUT
from chaoskit.system.command import CommandSystem
from chaoskit.system.protocol import System
from chaoskit.system.server import scratch_for, system_for

_FURTHER_RECORDINGS = 4


class Check:
    """Tries the fault points of `program`, as `chaoskit check` does with the options of the same names.

    An option's keyword has `_` for `-`, and a time ends in `_s`: `per_file=True`, `budget_s=60`.

    `program` is a command, or a function that is given the data directory. `setup`, `observe`, `verify` and `client`
    are shell commands, or such functions. What `observe` returns is the observation. `verify` rejects a state by
    raising, or by returning a false value other than None. Returning from `program` is an acknowledgement.
    """

    def __init__(
        self,
        program: Program,
        *,
        setup: Step | str | None = None,
        observe: Step | str | None = None,
        verify: Step | str | None = None,
        **options: Any,
    ) -> None:
        self._definition = define(program, {"setup": setup, "observe": observe, "verify": verify, **options})

    def points(self) -> list[str]:
        """Gives the ids of the trials that every clean run reaches. Raises Inconclusive if there are none."""
        certain, uncertain_count = _kept_runner.of(self._definition).repeatable_schedules()
        if not certain:
            raise Inconclusive("nothing would be checked: the program does nothing that these faults can strike.")
        if uncertain_count:
            warnings.warn(f"{uncertain_count} points are left out, since only some runs reach them.", stacklevel=2)
        return [str(schedule) for schedule in certain]

    def run(self, point: str | None = None) -> Report:
        """Tries every point, or one, and returns the report if that is a pass.

        Otherwise it raises Violation with the findings, or Inconclusive with the reason.
        """
        __tracebackhide__ = True
        if point is not None:
            return require_pass(_report_on_point(self._definition, point), point)
        with _runner(self._definition) as runner:
            return require_pass(report_of(runner, None), None)


Check.__init__.__signature__ = signature(Check.__init__)  # type: ignore[attr-defined]


def definition_of(check: Check) -> CheckDefinition:
    """Gives fake_disk.py the check's definition. It is a function so that `Check` gains no public member."""
    return check._definition


def report_of(runner: CheckRunner, point: str | None) -> Report:
    report = sweep(runner, Progress(), only=None if point is None else parse_trial_id(point))
    trial_coverage.collect()
    if runner.has_changed_nothing and hypothesis_support.is_in_an_example():
        hypothesis_support.discard_example()
    return report


def _report_on_point(definition: CheckDefinition, point: str) -> Report:
    """The point may come from another run of a program with threads, so that only some recordings have it."""
    report = report_of(_kept_runner.of(definition), point)
    for _ in range(_FURTHER_RECORDINGS):
        if any(trial.fired for trial in report.trials) or not report.trials:
            break
        _kept_runner.close()
        report = report_of(_kept_runner.of(definition), point)
    return report


def require_pass(report: Report, point: str | None) -> Report:
    """Turns any other verdict than a pass into the exception that fails a test."""
    __tracebackhide__ = True
    if report.verdict != "pass":
        text = terminal.render(report, table=False, again=lambda trial, _: f"check.run({trial.id!r})")
        if report.verdict == "inconclusive":
            raise Inconclusive(f"\n{text}")
        _, first_finding = grouped_findings(report.trials)[0][0]
        raise Violation(first_finding.kind, f"\n{text}")
    # When each point is a test of its own, the warnings are left out, since every test would repeat them.
    if point is None:
        # Hypothesis is sure to try a new value that equals the old, among all the others.
        expected = (SAME_FILES, CONSTANT_OUTPUT) if hypothesis_support.is_in_an_example() else ()
        for warning in (each for each in report.warnings if each not in expected):
            warnings.warn(warning, stacklevel=3)
        if report.untried:
            warnings.warn(verdict_line(report), stacklevel=3)
    return report


@contextmanager
def _runner(definition: CheckDefinition) -> Iterator[CheckRunner]:
    with ExitStack() as resources:
        yield runner_on(system_of(definition, resources))


def runner_on(system: System) -> CheckRunner:
    return CheckRunner(system, judges_rewrites=True, is_one_of_many=hypothesis_support.is_in_an_example())


def system_of(definition: CheckDefinition, resources: ExitStack) -> CommandSystem:
    """The system works until `resources` is closed."""
    end_own_recording()
    request = replace(definition.request, ignore=[*definition.request.ignore, *trial_coverage.prepare()])
    parent = None
    if definition.functions:
        parent = resources.enter_context(closing(WarmParent(definition.functions, patterns_for(request.ignore))))
    return system_for(request, resources.enter_context(scratch_for(request, parent)))


class _KeptRunner:
    """Keeps the runner of the most recent check open, so that its next point needs no new setup and calibration."""

    def __init__(self) -> None:
        self._current: tuple[CheckDefinition, CheckRunner] | None = None
        self._resources = ExitStack()

    def of(self, definition: CheckDefinition) -> CheckRunner:
        if not self._current or self._current[0] is not definition:
            self.close()
            self._current = definition, self._resources.enter_context(_runner(definition))
        return self._current[1]

    def close(self) -> None:
        self._current = None
        self._resources.close()


_kept_runner = _KeptRunner()
atexit.register(_kept_runner.close)
