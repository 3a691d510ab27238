"""The explain stage for a real fault: makes findings of the violation in what a run has left.

explain_crash.py does the same for crash states. Neither decides a verdict.
"""

import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from chaoskit.core.budget import BudgetSpent
from chaoskit.core.errors import Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import Flag
from chaoskit.core.result import Finding, Step
from chaoskit.core.rule import Rule, locate
from chaoskit.core.run import Run, State
from chaoskit.core.timeline import outcome_of, timeline
from chaoskit.core.trace import AbridgedTrace
from chaoskit.core.tree import Tree
from chaoskit.oracle.causes import Cause
from chaoskit.oracle.protocol import Oracle, Outcome
from chaoskit.oracle.run_causes import RunCauses
from chaoskit.oracle.windows import Prefixes
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.plan import ops_done_at_kill

_EXITS_AS_IF_DONE = "After a signal, exit with an error. Or else name the line that acknowledges with --ack."
_MAX_NAMED_FILES = 200
# A small number that ends a word, as in db2 or utf8, is a part of the name.
_NUMBER = re.compile(
    r"(?P<kept>%[0-9A-F]{2}|(?<=[A-Za-z])[0-9]{1,2}(?![0-9]))|(?<![0-9A-Za-z])[0-9a-f]{8,}(?![0-9A-Za-z])|[0-9]+"
)
_LARGE_NUMBER = re.compile("[0-9]{3}|[0-9a-f]{8}")
# A store of objects spreads them over directories that are named by the first two digits of a hash.
_HASH_PREFIX = re.compile(r"(?<=/)[0-9a-f]{2}(?=/[0-9a-f]{8,}$)|(?<=objects/)[0-9a-f]{2}(?=/|$)")


def causes_of(run: Run, judge: Callable[[State], Outcome], oracle: Oracle, clean: Run | None) -> RunCauses:
    """`clean` is the same program without the fault, if that is known."""
    clean_prefixes = Prefixes(clean.trace, clean.history, judge) if clean else None
    return RunCauses(Prefixes(run.trace, run.history, judge), clean_prefixes, oracle.sound_paths)


def files_of(cause: Cause, naming: Naming, initial: Tree) -> list[str]:
    """A file that is there at the start keeps a small number in its name: `part-1` and `part-2` are two files."""

    def pattern_of(path: str) -> str:
        is_named_by_hand = initial.node_at(path) and not _LARGE_NUMBER.search(path)
        return naming.pattern(path) if is_named_by_hand else numberless(naming.pattern(path))

    patterns = map(pattern_of, filter(None, cause.paths))
    return list(dict.fromkeys(patterns))[:_MAX_NAMED_FILES]


def numberless(pattern: str) -> str:
    """Files that are named by a number or a hash, like the segments of a log, are written by the same code."""
    plain = _NUMBER.sub(lambda found: found["kept"] or "*", _HASH_PREFIX.sub("*", pattern))
    return re.sub(r"\*+", "*", plain)


@dataclass(frozen=True)
class RealFault:
    """`run` has had the fault of `rule`. `clean` is the same program without it."""

    run: Run
    rule: Rule
    judge: Judge
    naming: Naming
    clean: Run
    further_acks_at: Sequence[int] = ()  # These operations count as acknowledgements when a cause is sought.

    def findings_for(self, violation: Violation, advice: str = "") -> list[Finding]:
        """Gives a finding for each cause that the state shows, and at least one. `advice` is added to their detail."""
        causes = [self._unknown]
        if not self.run.timed_out:
            with suppress(BudgetSpent):
                causes = self._causes_of(violation)
        if self.rule.fault.signal and violation.kind == "lost-write" and self.run.history.exit_status == 0:
            advice = _EXITS_AS_IF_DONE
        detail = f"{violation.detail}\n{advice}" if advice else violation.detail
        return [self._finding(violation.kind, detail, cause) for cause in causes]

    def _finding(self, kind: str, detail: str, cause: Cause) -> Finding:
        ops = self.run.trace.ops
        points, notes, files = (
            self.naming.points(ops),
            dict(cause.notes),
            files_of(cause, self.naming, self.run.trace.initial),
        )
        blamed = _first_among([*sorted(notes), self._struck_at], points)
        if self._struck_at is not None:
            what_happened = "the signal comes here" if self.rule.fault.signal else outcome_of(ops[self._struck_at])
            if self.rule.fault.signal or self._struck_at in notes:
                notes[self._struck_at] = "; ".join(filter(None, [notes.get(self._struck_at), what_happened]))
        return Finding(
            kind=kind,
            cause=cause.name,
            group_key=files[0] if files else "",
            files=files,
            detail=detail,
            timeline=timeline_of(self.run, notes),
            fix=cause.fix,
            hint=cause.hint,
            blamed="" if blamed is None else str(points[blamed]),
        )

    @cached_property
    def _struck_at(self) -> int | None:
        trace = self.run.trace
        index = locate(self.rule.steps, trace.ops)
        return index if index is not None and trace.ops[index].flags & Flag.FAULTED else trace.first_faulted()

    def _causes_of(self, violation: Violation) -> list[Cause]:
        trace, history = self.run.trace, self.run.history
        causes, state = (
            causes_of(self.run, self.judge.judge, self.judge.oracle, self.clean),
            State(trace.final, history),
        )
        acks_at = [*history.acknowledged_at, *self.further_acks_at]
        if ignored := causes.ignored_fault(self._struck_at, len(trace.ops), acks_at):
            return [ignored]
        if not isinstance(trace, AbridgedTrace):
            return causes.of(state, len(trace.ops), violation.kind, self._struck_at)
        # No prefix can be built of an abridged trace, so only the clean run can tell.
        index = locate(self.rule.steps, self.clean.trace.ops)
        if index is None:
            return [self._unknown]
        done = ops_done_at_kill(self.clean.trace.ops, index, self.rule.fault) if self.rule.fault.kills else index
        found = causes.as_in_clean_run(state, done, violation.kind, has_gone_on=not self.rule.fault.kills)
        return [replace(cause, notes={}) for cause in found] or [self._unknown]

    @property
    def _unknown(self) -> Cause:
        """The file that was struck at least tells this finding from others of its kind."""
        return Cause(paths=() if self._struck_at is None else (self.run.trace.ops[self._struck_at].path,))


def timeline_of(run: Run, notes: dict[int, str] | None = None, *, whole: bool = False) -> list[Step]:
    ending = [(len(run.trace.ops), "killed")] if run.history.exited is None and run.trace.exit_status is None else []
    return timeline(run.trace.ops, notes or {}, ending, whole=whole)


def _first_among(indexes: list[int | None], points: Container[int]) -> int | None:
    return next((index for index in indexes if index is not None and index in points), None)
