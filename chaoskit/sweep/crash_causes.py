"""Says why a shrunk crash state fails. explain_crash.py makes findings of the answers.

A loss does harm from some operation on. If that operation is an acknowledgement, or relies on what is lost, a sync is
missing between the two. But a loss may also tear a single write, or reopen a window, in which even a kill does harm.
No sync cures that, so such a state has the cause of that write or window. If the loss then outlasts an acknowledgement,
a sync is missing as well: the two mistakes get a finding each.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from chaoskit.core.errors import Violation
from chaoskit.core.op import CHANGES_CONTENT, CHANGES_NAMES, SYNCS, Kind, Op
from chaoskit.core.pattern import escape, some_paths
from chaoskit.core.run import State
from chaoskit.core.timeline import numbered_step
from chaoskit.core.tree import Tree
from chaoskit.crash import diagnosis, shrink
from chaoskit.crash.diagnosis import MissingSync
from chaoskit.crash.explore import CrashState
from chaoskit.crash.moments import Moment, moments_of, point_before, unsynced_at
from chaoskit.crash.unsynced import Change, Part
from chaoskit.oracle.advice import hint_for_an_engine
from chaoskit.oracle.causes import Cause
from chaoskit.oracle.run_causes import RunCauses
from chaoskit.oracle.windows import Repair, Window, is_at_or_below
from chaoskit.sweep.verify import VerifiedRun

_MAX_NOTED_LOSSES = 4
_MAX_SPELLED_SYNCS = 6
_MAX_TESTED_NAMES = 8
_WITH_WHOLE_FILES = ("files-change-together", "attributes-set-late")
_AFTER_A_MOVE = "let recovery accept both names, or keep the file in one directory"
_AFTER_A_FAILED_SYNC = "after a failed sync, report it or write the data again; syncing again is not enough"


@dataclass(frozen=True)
class Reason:
    """One reason why a state fails."""

    state: CrashState  # This shows it best.
    cause: Cause
    blamed: int | None  # This is the index of the operation that is most to blame.
    # This says which lost changes the reason accounts for. A state that fails without those has a further one.
    accounts_for: Callable[[Change], bool] = lambda change: False
    shown_as_lost: frozenset[int] = frozenset()
    is_a_missing_sync: bool = False


class CrashCauses:
    def __init__(self, run: VerifiedRun, causes: RunCauses, all_moments: Callable[[], Sequence[Moment]]) -> None:
        self._run = run
        self._trace = run.trace
        self._ops = run.trace.ops
        self._causes = causes
        self._prefixes = causes.prefixes
        self._all_moments = all_moments

    def reasons_for(self, crash: CrashState, violation: Violation, seen_at: Moment) -> list[Reason]:
        """`crash` is the smallest and earliest form of a state that has failed at the moment `seen_at`."""
        roots = crash.unsynced.roots(crash.lost)
        failed_sync = next((at for at, op in enumerate(self._ops[: crash.moment.done]) if op.is_failed_sync), None)
        if failed_sync is not None and not any(at > failed_sync for at in self._run.history.acknowledged_at):
            causes = self._causes.half_committed(self._run.crash_state(crash), crash.moment.done, failed_sync)
            if causes:
                return [Reason(crash, cause, failed_sync) for cause in causes]
        is_lost_with_it = failed_sync is not None and self._passes_if_failed_syncs_keep_data(crash)
        if failed_sync is not None and self._has_stopped_at(failed_sync, crash, violation):
            if is_lost_with_it and not roots:
                return self._as_before(failed_sync, crash)
            failed_sync = None
        if failed_sync is not None and is_lost_with_it:
            return [self._trusting(failed_sync, crash)]
        if not roots:
            return self._without_loss(crash, violation)
        return self._with_loss(crash, violation.kind, seen_at)

    def beside_its_window(self, crash: CrashState, reasons: Sequence[Reason]) -> tuple[CrashState, Repair] | None:
        """Gives the state with only the losses that are not of the window's own work, and how to repair that work."""
        window = self._prefixes.window_around(crash.moment.done)
        if window is None:
            return None
        blamed = [path for reason in reasons for path in reason.cause.paths]

        def is_of_the_window(change: Change) -> bool:
            paths = (change.op.path, change.op.source) if change.op.kind is Kind.RENAME else (change.op.path,)
            is_blamed = any(is_at_or_below(path, blamed) for path in paths)
            return is_blamed and change.index >= window.opened_at

        others = [root for root in crash.unsynced.roots(crash.lost) if not is_of_the_window(root)]
        if not others:
            return None
        now = self._prefixes.state_before(crash.moment.done)
        # To undo is safer than to finish, which may rely on syncs to come. But it would also undo a file that is whole.
        in_window = self._causes.in_window(window)
        has_whole_files = all(reason.cause.name in _WITH_WHOLE_FILES for reason in reasons)
        repair = Repair.of(blamed, now.tree, in_window.after if has_whole_files else in_window.before, window)
        rest = CrashState(crash.moment, crash.unsynced, crash.unsynced.with_consequences(others))
        return (rest, repair) if self._prefixes.accepts(repair(now)) else None

    def _without_loss(self, crash: CrashState, violation: Violation) -> list[Reason]:
        done, struck_at = crash.moment.done, self._trace.first_faulted()
        ignored = self._causes.ignored_fault(struck_at, done, self._run.history.acknowledged_at)
        causes = (
            [ignored] if ignored else self._causes.of(self._run.crash_state(crash), done, violation.kind, struck_at)
        )
        return [Reason(crash, cause, min(cause.notes, default=None)) for cause in causes]

    def _with_loss(self, crash: CrashState, kind: str, seen_at: Moment) -> list[Reason]:
        # The same loss may do a lesser harm earlier, and the sync belongs before that.
        first = shrink.earliest(self._trace, crash, self._all_moments(), self._is_harmed_by_its_loss)
        first = self._with_one_loss_if_that_harms_earlier(first)
        needed_at, by_ack = self._first_harm(first)
        lost = first.unsynced.roots(first.lost)[0]
        if by_ack:
            cause = "directory-not-synced" if lost.op.kind in CHANGES_NAMES else "ack-before-sync"
            return [self._missing_sync(crash, first, cause, needed_at, by_ack=True)]
        if lost.index == needed_at and lost.op.kind is Kind.RENAME and lost.effect.kind is Kind.UNLINK:
            half_moved = Cause("half-moved", (lost.op.path,), hint=_AFTER_A_MOVE, notes=notes_on_losses(crash))
            return [Reason(crash, half_moved, lost.index, lambda change: change.index == lost.index)]
        is_torn = diagnosis.is_one_write(self._ops, lost.index, needed_at)
        window = self._prefixes.window_of(needed_at) if is_torn else self._prefixes.window_around(needed_at)
        if window and (is_torn or self._reopens(window, lost, needed_at)):
            return [
                *self._in_window(crash, first, window, needed_at, kind),
                *self._promised(crash, window, seen_at),
            ]
        whole = self._prefixes.state_after(needed_at).tree
        # A window may hide the harm from the moment of the rename until it closes.
        publisher = self._publisher_of(lost, window.opened_at, needed_at) if window else None
        cause = diagnosis.cause_of_reordering(self._trace, lost.op, publisher or needed_at, whole)
        return [self._missing_sync(crash, first, cause, publisher or needed_at, judged_at=needed_at)]

    def _with_one_loss_if_that_harms_earlier(self, crash: CrashState) -> CrashState:
        """A later operation that is lost too may be the very one that relies on the first."""
        roots = crash.unsynced.roots(crash.lost)
        own = [root for root in roots if root.index == roots[0].index]
        alone = CrashState(crash.moment, crash.unsynced, crash.unsynced.with_consequences(own))
        if own == roots or not self._is_harmed_by_its_loss(alone):
            return crash
        alone = shrink.earliest(self._trace, alone, self._all_moments(), self._is_harmed_by_its_loss)
        needed_at, _ = self._first_harm(alone)
        is_torn = diagnosis.is_one_write(self._ops, own[0].index, needed_at)
        is_an_order = not is_torn and not self._prefixes.window_around(needed_at)
        return alone if is_an_order and needed_at < self._first_harm(crash)[0] else crash

    def _reopens(self, window: Window, lost: Change, needed_at: int) -> bool:
        """Says whether the loss only undoes the work of a window, so that no sync before its end would be of use."""
        if lost.index >= window.opened_at:
            return self._publisher_of(lost, lost.index, needed_at) is None
        closer = self._ops[needed_at]
        return closer.node == lost.op.node and closer.kind in CHANGES_CONTENT and not window.is_opened_by_ack

    def _is_harmed_by_its_loss(self, crash: CrashState) -> bool:
        rejects = self._prefixes.rejects
        return rejects(self._run.crash_state(crash)) and not rejects(self._prefixes.state_before(crash.moment.done))

    def _first_harm(self, crash: CrashState) -> tuple[int, bool]:
        """Gives the index of the operation that makes the state wrong, and whether that is an acknowledgement.

        From the last change up to the crash the files stay the same, and only the history grows. So if the files are
        acceptable just after that change, it is a later acknowledgement that makes them wrong.
        """
        done = crash.moment.done
        point = max(0, point_before(self._ops, done - 1))
        last_change = max(index for index in range(point, done) if index == point or self._ops[index].changes)
        tree, history = self._run.crash_state(crash).tree, self._run.history
        is_wrong = self._prefixes.rejects
        if is_wrong(State(tree, history.after(last_change))):
            return last_change, False
        tellings = (at for at in range(last_change, done) if is_wrong(State(tree, history.after(at + 1))))
        return next(tellings, done - 1), True

    def _publisher_of(self, lost: Change, start: int, last: int) -> int | None:
        if lost.op.kind in CHANGES_NAMES:
            return None
        indexes = range(max(start, lost.index + 1), last + 1)
        return next((at for at in indexes if diagnosis.publishes(self._ops[at], lost.op)), None)

    def _in_window(
        self, shown: CrashState, first: CrashState, window: Window, needed_at: int, kind: str
    ) -> Iterator[Reason]:
        state = State(self._run.crash_state(first).tree, self._run.history.after(needed_at))
        if not self._prefixes.rejects(state):
            state = self._run.crash_state(first)
        losses, end = notes_on_losses(shown), self._prefixes.end_of_call(needed_at)
        for cause in self._causes.in_window(window).of(state, end, kind):
            yield Reason(
                shown,
                replace(cause, notes=cause.notes | losses),
                min(cause.notes, default=needed_at),
                lambda change: window.opened_at <= change.index < end,
                frozenset(losses),
            )

    def _promised(self, crash: CrashState, window: Window, seen_at: Moment) -> Iterator[Reason]:
        """Gives the missing sync, if what the window has written is acknowledged while it can still be lost."""
        if window.closed_at is None:
            return
        history, causes = self._run.history, self._causes.in_window(window)
        tellings = (at for at in self._prefixes.tellings if not _is_a_failing_exit(self._ops[at]))
        told = [at for at in tellings if window.closed_at <= at < seen_at.done]
        paths = [op.path for op in self._ops[window.opened_at : window.closed_at + 1] if op.changes]

        def is_promised_at(index: int) -> bool:
            promises, now = history.after(index + 1), self._prefixes.state_after(index).tree
            if self._prefixes.accepts(State(causes.after, promises)):
                return self._prefixes.rejects(State(causes.before, promises))
            undone = now.with_paths_from(causes.before, dict.fromkeys(paths))
            was_acceptable = self._prefixes.accepts(State(undone, history.after(window.opened_at)))
            return was_acceptable and self._prefixes.rejects(State(undone, promises))

        ack_at = next(filter(is_promised_at, dict.fromkeys([*told[:2], *told[-1:]])), None)
        if ack_at is None:
            return
        moment = next(each for each in moments_of(self._ops, point_before(self._ops, ack_at)) if each.done > ack_at)
        unsynced = unsynced_at(self._trace, crash.unsynced.model, moment)
        later = CrashState(moment, unsynced, unsynced.same_as(crash.unsynced.roots(crash.lost)))
        if later.lost and self._is_harmed_by_its_loss(later):
            is_of_a_name = unsynced.roots(later.lost)[0].op.kind in CHANGES_NAMES
            cause = "directory-not-synced" if is_of_a_name else "ack-before-sync"
            yield self._missing_sync(later, later, cause, ack_at, by_ack=True)

    def _missing_sync(
        self, shown: CrashState, first: CrashState, cause: str, before: int, *, by_ack: bool = False, judged_at: int = 0
    ) -> Reason:
        """`first` is where the loss first does harm. The syncs are tested with the history up to `judged_at`."""
        history = self._run.history.after(before + 1 if by_ack else judged_at)
        if not by_ack and not self._prefixes.accepts(State(self._prefixes.tree_before(first.moment.done), history)):
            history = self._run.history.after(first.moment.done)

        def is_harmless(tree: Tree) -> bool:
            return self._prefixes.accepts(State(tree, history))

        def was_harmless(tree: Tree) -> bool:
            return not self._prefixes.rejects(State(tree, self._run.history.after(before)))

        syncs = diagnosis.missing_syncs(self._trace, first, before, is_harmless, None if by_ack else was_harmless)
        # The sync that is missing may be the very one that the program made, and that failed.
        for sync in syncs[:1]:
            made = (at for at in range(sync.after, before) if self._ops[at].node == sync.op.node)
            if (failed := next((at for at in made if self._ops[at].is_failed_sync), None)) is not None:
                return self._trusting(failed, shown)
        roots = first.unsynced.roots(first.lost)
        lost = next((root for root in roots if any(sync.is_for(root) for sync in syncs)), roots[0])
        losses = notes_on_losses(shown)
        notes = self._notes_on_useless_syncs(syncs) | losses | {before: "acknowledged here" if by_ack else "on disk"}
        # In a long trace the state is not moved to its earliest moment, so the harm may begin before `before`.
        is_exact = bool(self._all_moments()) or by_ack or diagnosis.publishes(self._ops[before], lost.op)
        words = self._syncs_in_words(syncs)
        paths = self._paths_at_stake(first, lost, syncs, before, is_harmless)
        hint = hint_for_an_engine(paths[0], self._trace)
        return Reason(
            shown,
            Cause(cause, paths, words if is_exact else "", hint if is_exact else words, notes),
            lost.index,
            lambda change: change.index == lost.index or any(sync.is_for(change) for sync in syncs),
            frozenset(losses.keys() - {before}),
            is_a_missing_sync=True,
        )

    def _paths_at_stake(
        self,
        crash: CrashState,
        blamed: Change,
        syncs: Sequence[MissingSync],
        before: int,
        is_harmless: Callable[[Tree], bool],
    ) -> tuple[str, ...]:
        """Gives each file by its last name, which a change to the program is least likely to alter."""
        at_stake = [blamed.index, *(sync.after for sync in syncs if not sync.is_directory)]
        if blamed.op.kind in CHANGES_NAMES:
            whole = self._prefixes.tree_before(crash.moment.done)
            names = (each for each in crash.unsynced.metadata if each.op.kind in CHANGES_NAMES and each.index < before)
            others = {each.op.path: each.index for each in names if each.op.path != blamed.op.path}
            for path, index in [each for each in others.items() if whole.node_at(each[0])][-_MAX_TESTED_NAMES:]:
                if not is_harmless(whole.with_paths_from(crash.unsynced.durable, [path])):
                    at_stake.append(index)
        ops = self._ops
        return tuple(dict.fromkeys(self._trace.last_name_of(ops[at].node, ops[at].path, at + 1) for at in at_stake))

    def _notes_on_useless_syncs(self, syncs: Sequence[MissingSync]) -> dict[int, str]:
        """Says why a sync that the program makes at that very place does not do."""
        notes = {}
        for sync in syncs[:_MAX_SPELLED_SYNCS]:
            for index in range(sync.after + 1, sync.before):
                op = self._ops[index]
                if op.kind in SYNCS and op.node == sync.op.node and not op.error:
                    number = numbered_step(self._ops, sync.after)
                    began_early = any(each is self._ops[sync.after] for each in op.concurrent)
                    notes[index] = (
                        f"it began before {number} was done" if began_early else f"it does not cover {number}"
                    )
        return notes

    def _syncs_in_words(self, syncs: Sequence[MissingSync]) -> str:
        if not syncs:
            return ""
        if len(syncs) > _MAX_SPELLED_SYNCS:
            last, before = (numbered_step(self._ops, at) for at in (max(each.after for each in syncs), syncs[0].before))
            return f"fsync {some_paths([sync.op.path for sync in syncs])} after {last} and before {before}"
        ranges = [[numbered_step(self._ops, at) for at in (sync.after, self._end_of_range(sync))] for sync in syncs]
        if any(after == before for after, before in ranges):
            return ""
        parts = zip(map(_name_of, syncs), ranges, strict=True)
        return "; ".join(f"fsync {name} after {after} and before {before}" for name, (after, before) in parts)

    def _end_of_range(self, sync: MissingSync) -> int:
        """Once the file is renamed, its name may be that of another."""
        ops = self._ops
        renames = (at for at in range(sync.after + 1, sync.before) if ops[at].kind is Kind.RENAME and not ops[at].error)
        return next((at for at in renames if ops[at].node == sync.op.node), sync.before)

    def _is_meant_for(self, failed_sync: int, lost: Change) -> bool:
        sync = self._ops[failed_sync]
        return MissingSync(sync, False, lost.index, failed_sync).is_for(lost)

    def _has_stopped_at(self, failed_sync: int, crash: CrashState, violation: Violation) -> bool:
        """--verify may take any output for an acknowledgement, but no promise can make a recovery fail."""
        later = self._ops[failed_sync : crash.moment.done]
        has_spoken = any(op.kind in (Kind.PRINT, Kind.SEND) or (op.kind is Kind.EXIT and not op.length) for op in later)
        return not any(op.changes for op in later) and (violation.kind == "recovery-failed" or not has_spoken)

    def _passes_if_failed_syncs_keep_data(self, crash: CrashState) -> bool:
        kinder_model = msgspec.structs.replace(crash.unsynced.model, failed_syncs_lose_data=False)
        unsynced = unsynced_at(self._trace, kinder_model, crash.moment)
        kinder = CrashState(crash.moment, unsynced, unsynced.same_as(crash.lost))
        return self._prefixes.accepts(self._run.crash_state(kinder))

    def _as_before(self, failed_sync: int, crash: CrashState) -> list[Reason]:
        """The program has done right by the error. A power loss just before the sync would have left the same."""
        moment, node = Moment(failed_sync), self._ops[failed_sync].node
        unsynced = unsynced_at(self._trace, crash.unsynced.model, moment)
        blocks = (change for change in unsynced.by_file.get(node, ()) if change.part is Part.BLOCK)
        before = CrashState(moment, unsynced, unsynced.with_consequences(blocks))
        if not before.lost or not self._is_harmed_by_its_loss(before):
            return [Reason(crash, Cause(paths=(self._ops[failed_sync].path,)), failed_sync)]
        reasons = self._with_loss(shrink.fewest_losses(before, self._is_harmed_by_its_loss), "", moment)
        return [Reason(crash, each.cause, each.blamed, shown_as_lost=each.shown_as_lost) for each in reasons]

    def _trusting(self, failed_sync: int, crash: CrashState) -> Reason:
        op = self._ops[failed_sync]
        notes = {failed_sync: "fails, and what it was to save never reaches the disk"}
        path = self._trace.last_name_of(op.node, op.path, failed_sync)
        cause = Cause("failed-sync-trusted", (path,), "", _AFTER_A_FAILED_SYNC, notes)
        return Reason(crash, cause, failed_sync, lambda change: self._is_meant_for(failed_sync, change))


def notes_on_losses(crash: CrashState) -> dict[int, str]:
    notes: dict[int, str] = {}
    for change in crash.unsynced.roots(crash.lost):
        if change.index in notes or len(notes) == _MAX_NOTED_LOSSES:
            continue
        if change.part is Part.TIME:
            notes[change.index] = "the file's new modification time is not on disk"
        else:
            parts = (other for other in crash.unsynced.changes if other.index == change.index)
            extent = "not" if all(part in crash.lost for part in parts) else "only partly"
            why = ": the directory is not synced" if change.op.kind in CHANGES_NAMES else ""
            notes[change.index] = f"{extent} on disk{why}"
    return notes


def _is_a_failing_exit(op: Op) -> bool:
    return op.kind is Kind.EXIT and op.length != 0


def _name_of(sync: MissingSync) -> str:
    if not sync.is_directory:
        return escape(sync.op.path)
    return "the directory" if sync.op.path == "." else f"the directory {escape(sync.op.path)}"
