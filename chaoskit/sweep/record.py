"""The first stage: runs the program without any fault, and makes sure that a plan can be made from those runs."""

import errno
import signal
import time
from collections.abc import Sequence

from chaoskit.core.content import Content
from chaoskit.core.errors import Inconclusive, limit_hit_by
from chaoskit.core.excerpts import excerpt
from chaoskit.core.fault import faults_named
from chaoskit.core.naming import Naming
from chaoskit.core.op import CHANGES, READS, Kind
from chaoskit.core.pattern import some_paths
from chaoskit.core.request import Copied
from chaoskit.core.run import Run, crash_signal_in, seconds
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.trace import Trace, require_understood
from chaoskit.core.tree import summary
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system.protocol import System

_TICK_S = 1.05
_TOO_LARGE_STATUS = 128 + signal.SIGXFSZ
_CANNOT_RUN_STATUSES = (126, 127)


class _Failed(Inconclusive):
    """The program has exited with an error."""


class ChangedNothing(Inconclusive):
    """The program has left the directory alone."""


def record_clean_runs(system: System, *, waits_for_the_clock: bool = True) -> list[VerifiedRun]:
    """Makes two clean runs, whose differences show which file names are temporary.

    If there are such names it makes a third, since two random names may have some characters in common by chance.
    """
    runs = [_first_run(system)]
    # The run may have saved the same time as --setup has. Whether a second has ticked must not decide what is judged.
    if waits_for_the_clock and system.request.checker is None and _rewrites_a_file_unchanged(runs[0].trace):
        time.sleep(max(0, min(_TICK_S - runs[0].run.wall_s, system.timeouts.budget.left_s)))
        runs.insert(0, record(system, notes_opens=True))
    else:
        runs.append(record(system, notes_opens=True))
    if Naming([run.trace.ops for run in runs]).found_temporary_names:
        runs.append(record(system))
    return runs


def _rewrites_a_file_unchanged(trace: Trace) -> bool:
    """Only a file that was made just now, as by --setup, can hold the present time."""
    initial, final = trace.initial, trace.final
    recently_ns = time.time_ns() - 2 * _TICK_S * 1e9
    for path in trace.changed_paths:
        old, new = initial.node_at(path), final.node_at(path)
        body = initial.bodies.get(old)
        is_rewritten = isinstance(body, Content) and body.size > 0 and summary(body) == summary(final.bodies.get(new))
        if is_rewritten and (initial.attributes_of(old).time_ns or 0) > recently_ns:
            return True
    return False


def _first_run(system: System) -> VerifiedRun:
    """--verify gets the program a terminal, on which a few programs refuse to write their data."""
    try:
        return record(system)
    except _Failed:
        if not system.do_without_terminal():
            raise
    return record(system)


def record(system: System, schedule: Schedule = CLEAN, *, notes_opens: bool = False) -> VerifiedRun:
    """Makes one clean run. Raises Inconclusive unless it succeeds, changes the directory and can be verified."""
    usage = system.meter()
    with system.timeouts.learning():
        run = system.run(schedule, whole=schedule.holds_syncs, looks={Kind.OPENED} if notes_opens else frozenset())
    limit_bytes = system.request.max_memory_bytes
    if limit_bytes and usage().peak_bytes > limit_bytes:
        raise Inconclusive(
            f"without any fault, the program uses more than the {limit_bytes >> 20} MiB of --max-memory."
        )
    require_clean(system, run)
    verified = verify(run, system.current_files())
    if run.left_processes and not run.trace.changed_nodes and not _may_change_nothing(system, run.trace):
        raise Inconclusive(
            "the program exits before it has changed anything, and what it leaves running is killed. Make it wait for "
            "its children, or test it as a server, with --ready and --client."
        )
    if not _may_change_nothing(system, run.trace):
        require_activity(run.trace)
    return verified


def _may_change_nothing(system: System, trace: Trace) -> bool:
    """With --reads there are other points. And damage at rest needs only the files that --setup has left."""
    if system.request.reads and any(op.kind in READS for op in trace.ops):
        return True
    return all(fault.corruptions for fault in faults_named(system.request.faults))


def require_clean(system: System, run: Run) -> None:
    if system.request.client:
        _require_served(run)
    else:
        _require_success(run, system.request.copies)


def _require_served(run: Run) -> None:
    if run.timed_out or run.history.exit_status:
        slow = "the server never gets --ready, or --client does not end. If it is only slow, raise --timeout"
        problem = slow if run.timed_out else "--client fails"
        raise Inconclusive(f"without any fault, {problem}.\n{excerpt(run.errors)}".strip())


def _require_success(run: Run, copies: Sequence[Copied]) -> None:
    if run.timed_out:
        raise Inconclusive(f"the program does not end in {seconds(run.wall_s)} without any fault. Raise --timeout.")
    # A call that was not understood may be why it has failed, so that is said first.
    require_understood(run.trace)
    if run.history.exit_status:
        said = excerpt(run.errors) or excerpt(run.history.output)
        raise _Failed(f"{_why_it_has_failed(run, copies)}\n{said}".strip())


def _why_it_has_failed(run: Run, copies: Sequence[Copied]) -> str:
    """Blames a missing file only if nothing in the trace says more."""
    status = run.history.exit_status
    if died_of := crash_signal_in(status):
        return f"the program dies of {died_of} without any fault. Mend that first."
    opening = f"the program exits {status} without any fault."
    if status == _TOO_LARGE_STATUS or any(op.error == errno.EFBIG for op in run.trace.ops):
        return f"{opening} {limit_hit_by(errno.EFBIG)}"
    if caveats := run.trace.notes(Kind.CAVEAT):
        return f"{opening} That may be because {' And '.join(caveats)}"
    if status in _CANNOT_RUN_STATUSES:
        return f"{opening} A shell does so if it can't find or run a command. Check $PATH, and the command's mode."
    copied = f" The copies there are named {some_paths([each.name for each in copies])}." if copies else ""
    return f"{opening} If it misses a file: it runs in a scratch directory, which --copy and --setup fill.{copied}"


def require_activity(trace: Trace) -> None:
    if any(op.kind in CHANGES for op in trace.ops):
        return
    outside = [path for path in trace.notes(Kind.OUTSIDE) if _could_hold_data(path)]
    where = f"It wrote to {some_paths(outside)}." if outside else "It wrote no file anywhere."
    raise ChangedNothing(
        f"the program changed nothing in the data directory. {where} "
        "Make it keep its data in its working directory, pass it {dir}, or name a directory with --watch. "
        "If it only reads, add --reads."
    )


def _could_hold_data(path: str) -> bool:
    """The kernel adds " (deleted)" to the path of a nameless file, such as the one behind the program's stderr."""
    return not path.startswith(("/dev/", "/proc/")) and not path.endswith(" (deleted)")
