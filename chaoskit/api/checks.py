"""`chaoskit check` as an object, for a Python function or a command."""

import atexit
import inspect
import os
import pprint
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar, Literal

import msgspec

from chaoskit.core.errors import Inconclusive, UsageError, Violation
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Report, grouped_findings
from chaoskit.interpose.forks import Function, WarmParent
from chaoskit.report import terminal
from chaoskit.sweep import check as sweep
from chaoskit.sweep.pool import Progress
from chaoskit.sweep.repro import OnePoint, check_rule
from chaoskit.sweep.subject import Subject
from chaoskit.system.copies import describe
from chaoskit.system.scratch import Scratch

Step = Callable[[Path], object]


def _as_program(role: str, step: Step) -> Function:
    def program(directory: Path) -> int:
        result = step(directory)
        if inspect.iscoroutine(result):
            import asyncio  # here, since it would make every fork heavier

            result = asyncio.run(result)
        if inspect.isasyncgen(result) or (inspect.isgenerator(result) and role != "observe"):
            raise TypeError(f"{role} is a generator, whose body nothing would run")
        if isinstance(result, Iterator):
            result = list(result)
        if role == "observe":
            pprint.pprint(result, width=1 << 30)
        return role == "verify" and result is not None and not result

    return program


def require_pass(report: Report) -> None:
    __tracebackhide__ = True
    if report.verdict == "pass":
        for warning in report.warnings + [terminal.verdict_line(report)] * bool(report.untried):
            warnings.warn(warning, stacklevel=3)
        return
    text = terminal.render(report, table=False, again=lambda trial, _: f"check.run({trial.id!r})")
    if report.verdict == "violation":
        raise Violation(grouped_findings(report.trials)[0][0][1].kind, f"\n{text}")
    raise Inconclusive(f"\n{text}")


class Check:
    """Tries the fault points of `program`, as `chaoskit check` does with the options of the same names.

    `program` is a command, or a function that is given the data directory. `setup`, `observe` and `verify` are
    shell commands, or such functions. What `observe` returns is the observation. `verify` rejects a state by
    raising, or by returning a false value other than None. Returning from `program` is an acknowledgement.
    """

    _open: ClassVar["tuple[Check, OnePoint] | None"] = None  # the last to be asked for points stays calibrated
    _resources: ClassVar[ExitStack] = ExitStack()

    def __init__(
        self,
        program: Step | Sequence[str | os.PathLike[str]],
        *,
        setup: Step | str | None = None,
        copy: Sequence[str | os.PathLike[str]] = (),
        observe: Step | str | None = None,
        verify: Step | str | None = None,
        ack: str | None = None,
        faults: Sequence[str] = sweep.DEFAULT_FAULTS,
        promise: Literal["durable", "atomic"] = "durable",
        per_file: bool = False,
        allow: Sequence[str] = (),
        model: Literal["linux", "posix"] = "linux",
        interposer: Literal["syscall", "preload", "fuse"] = "syscall",
        states: int | None = None,
        seed: int = 0,
        jobs: int | None = None,
        timeout_s: float | None = None,
        budget_s: float | None = None,
    ) -> None:
        if not program or any(isinstance(value, str | os.PathLike) for value in (program, copy, faults, allow)):
            raise UsageError("a command, copy, faults and allow are lists, as in ['sh', '-c', '...'].")
        self._functions: dict[str, Function] = {}
        fields = {
            "command": [self._name("program", program)] if callable(program) else [os.fspath(word) for word in program],
            "origin": str(Path.cwd()),
            "copies": [describe(os.fspath(path), Path.cwd()) for path in copy],
            **{
                role: self._name(role, step)
                for role, step in (("setup", setup), ("observe", observe), ("verify", verify))
            },
            "ack": ack,
            "faults": list(faults),
            "promise": promise,
            "per_file": per_file,
            "allow": list(allow),
            "model": model,
            "interposer": interposer,
            "states": states,
            "seed": seed,
            "jobs": jobs or os.cpu_count() or 1,
            "timeout_s": timeout_s,
            "budget_s": budget_s,
        }
        try:
            self._request = msgspec.convert(fields, CheckRequest)
        except msgspec.ValidationError as error:
            raise UsageError(f"{error}.".replace("`$.", "`")) from None
        sweep.validated_faults(self._request)

    def _name(self, role: str, step: Step | str | None) -> str | None:
        if not callable(step):
            return step
        self._functions[name := f"{role}()"] = _as_program(role, step)
        return name

    def _subject(self, resources: ExitStack) -> Subject:
        parent = WarmParent(self._functions) if self._functions else None
        if parent:
            resources.callback(parent.close)
        return Subject(self._request, resources.enter_context(Scratch(parent=parent)))

    def _calibrated(self) -> OnePoint:
        if not Check._open or Check._open[0] is not self:
            Check._open = None
            Check._resources.close()
            Check._open = self, OnePoint(self._subject(Check._resources))
        return Check._open[1]

    def points(self) -> list[str]:
        """The ids of the trials, which hold from run to run. Raises Inconclusive if there are none to trust."""
        certain, uncertain = self._calibrated().planned()
        if uncertain:
            warnings.warn(f"{uncertain} points are left out, since only some runs reach them.", stacklevel=2)
        return [str(rule) for rule in certain]

    def run(self, point: str | None = None) -> None:
        """Tries every point, or one. Raises Violation with the findings, or Inconclusive with the reason."""
        __tracebackhide__ = True
        if point is not None:
            require_pass(self._calibrated().report(check_rule(point)))
            return
        with ExitStack() as resources:
            report = sweep.check_subject(self._subject(resources), Progress())
        require_pass(report)


atexit.register(Check._resources.close)
