"""Explains the bad states of one run that have lost nothing, such as those that a kill or an error leaves.

It first asks whether the program has mishandled the fault itself. All else is put down to a window: see causes.py.
"""

import errno
from collections.abc import Callable, Sequence
from dataclasses import replace

from chaoskit.core.op import LOOKS, SEEN_BY_CLIENTS, Flag, Kind, Op
from chaoskit.core.run import State
from chaoskit.core.trace import AbridgedTrace, Trace
from chaoskit.core.tree import Tree
from chaoskit.oracle.causes import Cause, WindowCauses
from chaoskit.oracle.windows import Prefixes, Window

# These causes describe the files, and so fit whatever has left them that way.
_OF_ANY_ORIGIN = ("", "files-change-together", "removed-before-replaced")
_CLEAN_UP_HINT = "after an error or a signal, remove only temporary files, and publish nothing that is unfinished"


class RunCauses:
    def __init__(self, prefixes: Prefixes, clean: Prefixes | None, sound_paths: Callable[[Tree], set[str]]) -> None:
        """`clean` has the run as it goes without the fault, if that is known."""
        self.prefixes = prefixes
        self._trace = prefixes.trace
        self._intended = (clean or prefixes).trace
        is_another_run = clean and clean.trace is not prefixes.trace
        self._clean = RunCauses(clean, None, sound_paths) if clean and is_another_run else None
        self._sound_paths = sound_paths
        self._latest: WindowCauses | None = None

    def in_window(self, window: Window) -> WindowCauses:
        latest = self._latest
        if latest is None or latest.window != window:
            latest = self._latest = WindowCauses(self.prefixes, window, self._intended, self._sound_paths)
        return latest

    def ignored_fault(self, struck_at: int | None, done: int, acks_at: Sequence[int]) -> Cause | None:
        """Recognises a program that acknowledges a bad state after a call has failed or was cut short."""
        # Another thread or process may still acknowledge while a kill is under way.
        if struck_at is None or self._trace.ops[struck_at].error == errno.ECANCELED:
            return None
        later_acks = [at for at in acks_at if struck_at < at < done]
        ack_at = next(filter(self._is_wrong_at, [*later_acks[:1], *later_acks[-1:]]), None)
        return None if ack_at is None else self._going_on_past(struck_at, ack_at, "acknowledged here")

    def _is_wrong_at(self, index: int) -> bool:
        """No prefix can be built of an abridged trace, and its end is known to be wrong."""
        return isinstance(self._trace, AbridgedTrace) or self.prefixes.rejects(self.prefixes.state_after(index))

    def _going_on_past(self, struck_at: int, index: int, note: str) -> Cause | None:
        faulted = [op for op in self._trace.ops[struck_at:index] if op.flags & Flag.FAULTED]
        op = next((op for op in faulted if op.error), None) or next((op for op in faulted if op.flags & Flag.CUT), None)
        if op is None or self._is_made_up_for(op):
            return None
        if op.error:
            name, hint = "error-ignored", f"check the result of the {op.kind}"
            if any(each.flags & Flag.CUT for each in faulted):
                hint += ", and whether it has taken every byte"
            elif op.kind is Kind.WRITE:
                hint += ", and of any flush or close that makes it"
        elif op.kind is Kind.READ:
            name, hint = "short-read-ignored", "repeat the read until it returns 0, or all that is due"
        else:
            name, hint = "short-write-ignored", "repeat the write until every byte is written"
        return Cause(name, (self._trace.last_name_of(op.node, op.path, struck_at),), "", hint, {index: note})

    def _is_made_up_for(self, failed: Op) -> bool:
        """A program that has done as much of this work as it does without the fault has noticed, and tried again."""
        if failed.kind in LOOKS or not self._clean or isinstance(self._trace, AbridgedTrace):
            return False
        has_a_stable_name = any(op.path == failed.path for op in self._intended.ops)

        def work_in(trace: Trace) -> int:
            alike = (op for op in trace.ops if op.kind is failed.kind and not op.error)
            return sum(op.data_bytes or 1 for op in alike if op.path == failed.path or not has_a_stable_name)

        return 0 < work_in(self._intended) <= work_in(self._trace)

    def of(self, state: State, done: int, kind: str, struck_at: int | None) -> list[Cause]:
        """`state` is what the first `done` operations have left, and a fault has struck the one at `struck_at`."""
        if as_in_clean_run := self._if_stopped_in_a_window(state, done, kind, struck_at):
            return as_in_clean_run
        window = self.prefixes.window_around(done)
        if window is None:
            return [Cause()]
        causes = self.in_window(window).of(state, done, kind)
        if struck_at is None or window.opened_at <= struck_at or window.closed_at is not None:
            return causes
        return [self._after_the_fault(cause, window, struck_at) for cause in causes]

    def _if_stopped_in_a_window(self, state: State, done: int, kind: str, struck_at: int | None) -> list[Cause]:
        """A fault that stops the program inside a window only shows that window, and the clean run tells its end."""
        stop = self._stop_of(done, struck_at)
        if not (place := self._place_in_clean_run(stop)):
            return []
        clean_done, own_indexes = place
        has_gone_on = any(op.changes and not op.flags & Flag.FAULTED for op in self._trace.ops[stop:done])
        causes = self.as_in_clean_run(state, clean_done, kind, has_gone_on=has_gone_on)
        return [_renumbered(cause, own_indexes) for cause in causes] or self.half_committed(state, done, struck_at)

    def half_committed(self, state: State, done: int, struck_at: int | None) -> list[Cause]:
        """An error in the last part of a split commit makes the store give that part up, and keep the earlier ones."""
        clean, place = self._clean, self._place_in_clean_run(self._stop_of(done, struck_at))
        if not clean or not place:
            return []
        changes = [at for at in clean.prefixes.trace.changing_calls if at < place[0]]
        for clean_done in (place[0], *changes[-1:]):
            window = clean.prefixes.window_around(clean_done)
            cause = clean.in_window(window).split_commit if window else None
            if cause and self.prefixes.fail_alike(state, clean.prefixes.state_before(clean_done)):
                return [_renumbered(cause, place[1])]
        return []

    def _stop_of(self, done: int, struck_at: int | None) -> int:
        """Counts the operations that the program has made as it does without the fault."""
        if struck_at is None or struck_at >= done:
            return done
        struck = self._trace.ops[struck_at]
        return struck_at if struck.error or struck.flags & Flag.CUT else self.prefixes.end_of_call(struck_at)

    def _place_in_clean_run(self, stop: int) -> tuple[int, dict[int, int]] | None:
        """Gives the same place in the clean run, and our index for each of its operations, if the two agree so far."""
        ops, clean_ops = self._trace.ops, self._intended.ops
        ours, theirs = _comparable(ops[:stop]), _comparable(clean_ops)
        own_indexes = dict(zip(theirs, ours, strict=False))
        agree = all(clean_ops[one].kind is ops[own].kind for one, own in own_indexes.items())
        return (theirs[len(ours)], own_indexes) if self._clean and agree and len(ours) < len(theirs) else None

    def as_in_clean_run(self, state: State, clean_done: int, kind: str, *, has_gone_on: bool) -> list[Cause]:
        """Gives the causes of the clean run's prefix, unless the program `has_gone_on` to do further harm."""
        clean = self._clean
        window = clean.prefixes.window_around(clean_done) if clean else None
        if not clean or not window:
            return []
        in_window = clean.in_window(window)
        causes = in_window.of(clean.prefixes.state_before(clean_done), clean_done, kind)
        paths = [path for cause in causes for path in cause.paths]
        repaired = (state.tree.with_paths_from(version, paths) for version in (in_window.before, in_window.after))
        is_the_same = not has_gone_on or any(self.prefixes.accepts(replace(state, tree=tree)) for tree in repaired)
        return causes if is_the_same else []

    def _after_the_fault(self, cause: Cause, window: Window, struck_at: int) -> Cause:
        """Serves a state that was still acceptable when the fault came."""
        struck, opener = self._trace.ops[struck_at], self._trace.ops[window.opened_at]
        if struck.error == errno.ECANCELED:
            return cause
        has_failed = bool(struck.error or struck.flags & Flag.CUT)
        if window.is_opened_by_ack:
            unknown = Cause(paths=(struck.path,), notes={window.opened_at: "acknowledged here"})
            return unknown if has_failed else replace(cause, hint="after a signal, exit with an error")
        is_as_usual = any((op.kind, op.path) == (opener.kind, opener.path) for op in self._intended.ops)
        is_a_retry = (opener.kind, opener.offset) == (struck.kind, struck.offset) and opener.length == struck.length
        if has_failed and is_as_usual and opener.node == struck.node and not (is_a_retry and self._trace.exit_status):
            return self._going_on_past(struck_at, window.opened_at, "this is done all the same") or cause
        if cause.name in _OF_ANY_ORIGIN and (not has_failed or (self._trace.exit_status and not is_as_usual)):
            note = f"this is done after the {'error' if has_failed else 'signal'}"
            return Cause("harmful-clean-up", (opener.path,), "", _CLEAN_UP_HINT, {window.opened_at: note})
        return cause


def _renumbered(cause: Cause, own_indexes: dict[int, int]) -> Cause:
    return replace(cause, notes={own_indexes[at]: note for at, note in cause.notes.items() if at in own_indexes})


def _comparable(ops: Sequence[Op]) -> list[int]:
    """Gives the indexes of the operations that every recording has, whatever else it follows."""
    return [at for at, op in enumerate(ops) if (op.is_point and op.kind not in LOOKS) or op.kind in SEEN_BY_CLIENTS]
