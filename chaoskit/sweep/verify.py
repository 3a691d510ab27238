"""The verify stage: replaying a trace must give the files that its run really left, before states are built from it.

If it does not, the interposer has missed a change, and the states would be wrong. Only this file makes a VerifiedRun,
and the search stage accepts no other kind of run.
"""

from dataclasses import dataclass
from functools import cached_property

from chaoskit.core.errors import Inconclusive
from chaoskit.core.history import History
from chaoskit.core.pattern import some_paths
from chaoskit.core.replay import Replay
from chaoskit.core.run import Run, State
from chaoskit.core.trace import Trace, joined, require_room, require_understood
from chaoskit.core.tree import Tree
from chaoskit.crash.explore import CrashState


@dataclass(frozen=True)
class VerifiedRun:
    run: Run

    @property
    def trace(self) -> Trace:
        return self.run.trace

    @property
    def history(self) -> History:
        return self.run.history

    def initial_state(self) -> State:
        return State(self.trace.initial, History())

    def final_state(self) -> State:
        return State(self.trace.final, self.history)

    def state_after(self, done: int) -> State:
        """Gives what a SIGKILL leaves once so many operations are done. It keeps the page cache, so nothing is lost."""
        return State(self._replay.tree_after(done), self.history.after(done))

    @cached_property
    def _replay(self) -> Replay:
        return Replay(self.trace)

    def up_to(self, done: int) -> "VerifiedRun":
        """Gives the run as it would be if it had been killed once so many operations were done."""
        return VerifiedRun(Run(Trace(self.trace.initial, self.trace.ops[:done]), self.history.after(done)))

    def followed_by(self, recovery: "VerifiedRun") -> "VerifiedRun":
        """Takes a recovery of this run's final state, on a machine that has stayed up: what was unsynced still is."""
        return VerifiedRun(Run(joined(self.trace, recovery.trace), self.history))

    def crash_state(self, crash: CrashState) -> State:
        """Builds what the disk holds after the crash, with what had been promised by then."""
        return State(crash.unsynced.tree(crash.lost), self.history.after(crash.moment.done))


def verify(run: Run, left: Tree) -> VerifiedRun:
    """`left` is what the directory held when the run had ended. Raises Inconclusive if the trace leads elsewhere."""
    require_room(run.trace)
    require_understood(run.trace)
    if differing := run.trace.final.differences(left):
        raise Inconclusive(
            f"replaying the trace does not rebuild {some_paths(differing)}. Either a process that chaoskit does "
            "not trace has changed the directory, such as a server or a worker that was running before: have the "
            "program start that. Or else chaoskit has missed a call, which is a bug of its own."
        )
    return VerifiedRun(run)
