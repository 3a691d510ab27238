"""Plans and executes the trials of `corrupt` in a `check`: each damages one file of what the clean run has left.

The right data or a loud refusal passes. crash/corruption_aim.py chooses the bytes, for corruption.py to damage.
"""

import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from chaoskit.core.content import Content
from chaoskit.core.errors import Violation
from chaoskit.core.fault import Fault
from chaoskit.core.footprint import Footprint, Span
from chaoskit.core.ignoring import is_ignored
from chaoskit.core.naming import Naming
from chaoskit.core.pattern import some_paths
from chaoskit.core.run import State
from chaoskit.core.schedule import Schedule
from chaoskit.core.tree import Tree
from chaoskit.crash.corruption import damaged
from chaoskit.crash.corruption_aim import CorruptionAim
from chaoskit.oracle.damaged import DamageOracle
from chaoskit.sweep.explain_damage import attempt_at_damage
from chaoskit.sweep.judge import Judge, flaky_checker
from chaoskit.sweep.verdict import Attempt
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.protocol import System

_SCRIPT_SUFFIXES = (".py", ".pyc", ".sh", ".js", ".mjs", ".rb", ".pl", ".lua", ".sql", ".so", ".class", ".jar")


class AtRest:
    def __init__(
        self, system: System, clean: VerifiedRun, judge: Judge, naming: Naming, faults: Sequence[Fault]
    ) -> None:
        self._system = system
        self._clean = clean
        self._judge = judge
        self._oracle: DamageOracle | None = None
        self._naming = naming
        self._faults = faults

    @cached_property
    def _aim(self) -> CorruptionAim:
        """This costs a pass over the trace, which a check without `corrupt` is spared."""
        return CorruptionAim(self._clean.trace, self._faults, self._naming.pattern, self._system.request.block_bytes)

    def plan(self, footprint: Footprint | None) -> dict[Schedule, Hashable | None]:
        """`footprint` is what the recovery of the clean result reads. Each schedule in the floor has its class."""
        spans = self._bytes_that_count(footprint)
        spared = [path for path in spans if self._is_no_data(path)]
        if spared:
            self._system.notices.warn(
                f"{some_paths(spared)} is not damaged: the run leaves it alone, and it looks like code or settings."
            )
        ignored = self._system.notices.ignore_patterns
        chosen = {path: each for path, each in spans.items() if path not in spared and not is_ignored(path, ignored)}
        return {Schedule(damage=damage): aimed.floor_class for damage, aimed in self._aim.at(chosen).items()}

    def _bytes_that_count(self, footprint: Footprint | None) -> dict[str, Sequence[Span]]:
        """A file that the run has changed may matter by its mere name. If reads can go unseen, all of it may."""
        trace = self._clean.trace
        files = {path: body for path, body in trace.final.files().items() if isinstance(body, Content)}
        is_all_seen = footprint is not None and footprint.is_complete
        changed = [path for path in files if path in trace.changed_paths or not (footprint or trace.changed_paths)]
        spans: dict[str, Sequence[Span]] = {path: () if is_all_seen else [(0, files[path].size)] for path in changed}
        return spans | {path: read for path, read in (footprint.ranges if footprint else ()) if path in files and read}

    def _is_no_data(self, path: str) -> bool:
        trace = self._clean.trace
        if path in trace.changed_paths:
            return False
        is_code = path.endswith(_SCRIPT_SUFFIXES) or trace.final.file_at(path).read(0, 4).startswith(
            (b"#!", b"\x7fELF")
        )
        is_copied_singly = any(os.path.normpath(item.name) == path for item in self._system.request.copies)
        return is_code or (is_copied_singly and bool(trace.changed_paths))

    def _judge_on(self, system: System) -> Judge:
        if not self._oracle:
            assert self._judge.recoveries
            sound = self._judge.recoveries.afresh(system, self._clean.final_state(), watch=True).checker
            self._oracle = DamageOracle(self._judge.oracle, sound.died_of if sound else "")
        return replace(self._judge, system=system, oracle=self._oracle, watches=True)

    def attempt(
        self, system: System, schedule: Schedule, keep: Callable[[Tree], object] = lambda tree: None
    ) -> Attempt:
        assert schedule.damage
        file = damaged(self._clean.trace, self._aim.extents, schedule.damage, system.request.block_bytes)
        if not file:
            return Attempt(schedule=schedule, fired=False)
        keep(file.tree)
        judge, state = self._judge_on(system).after(schedule.fault), State(file.tree, self._clean.history)
        outcome = judge.judge_afresh(state)
        if isinstance(outcome, Violation) and outcome.kind != "hang" and judge.accepts(state):
            outcome = flaky_checker(outcome)
        return attempt_at_damage(
            schedule,
            self._clean,
            self._naming,
            file,
            outcome,
            is_told_apart=not judge.oracle.sees_fault,
            would_do_after=lambda done: judge.accepts(State(file.tree, self._clean.history.after(done))),
        )
