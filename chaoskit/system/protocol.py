"""What the pipeline asks of the thing under test. It never learns whether that is a command, a server or a function."""

from collections.abc import Callable, Sequence, Set
from pathlib import Path
from typing import Protocol

from chaoskit.core.errors import StartAgain
from chaoskit.core.notices import Notices
from chaoskit.core.op import Kind
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Usage
from chaoskit.core.rule import Point
from chaoskit.core.run import Completed, Observation, Run, State
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.system.timeouts import Timeouts
from chaoskit.workload.attended import Attendant


class Recovery(Protocol):
    """The part of a system that the judge and search stages need. `run` has no more, as its scripts start the store."""

    def recover(self, state: State, *, watch: bool = False) -> Observation:
        """Opens the store on the state, as after a restart. With `watch`, it notes what is read, if it can."""

    def record_recovery(self, state: State, schedule: Schedule = CLEAN, looks: Set[Kind] = frozenset()) -> Run:
        """Records that restart, with the schedule's rules armed. It follows the `looks` besides those they need."""

    def current_files(self) -> Tree:
        """Reads the directory as the last run has left it. The tree holds only until the system is used again."""


class System(Recovery, Protocol):
    """The thing under test. It has one directory, so it serves one trial at a time. `replicas` gives more like it."""

    request: CheckRequest
    timeouts: Timeouts
    notices: Notices
    home: str  # chaoskit may make temporary files of its own in this directory.

    def restarted(self, reason: StartAgain) -> "System":
        """Gives a new system that will not be stopped for this reason. It replaces this one and all its replicas."""

    def run(
        self,
        schedule: Schedule,
        *,
        whole: bool = False,
        hold: tuple[Point, Attendant] | None = None,
        start: Tree | None = None,
        looks: Set[Kind] = frozenset(),
    ) -> Run:
        """Runs the workload once, from `start` or else the initial state, with the schedule's rules armed.

        A long trace may be abridged unless it is wanted `whole`. With `hold`, the program is paused at that point and
        handed to the attendant. The `looks` are followed besides those that the request and the rules need.
        """

    def do_without_terminal(self) -> bool:
        """Gives the program a pipe for its stdout, if it had a terminal only for --verify's sake, and says if so."""

    def observe_before_the_end(self) -> Completed | None:
        """Runs a server's workload, and then the checker while that server is still up, if the checker can ask it."""

    def adapt_to(self, clean: Trace) -> None:
        """Learns from a clean run what it needs in order to recover states."""

    def replicas(self, count: int, clean: Trace) -> Sequence["System"]:
        """Gives itself and others like it, each with its own directory: at most `count` in all."""

    def call_site(self, point: Point, schedule: Schedule) -> str:
        """Runs the schedule up to the point, and says where in the program's code that is, if it can tell."""

    def recovery_call_site(self, point: Point, state: State) -> str:
        """Does the same for a point in the recovery of the state."""

    def keep_files(self, destination: Path) -> None:
        """Copies the directory as it is now."""

    def meter(self) -> Callable[[], Usage]:
        """Starts to measure this thread's runs and recoveries. The function that it gives returns their cost so far."""

    def stop(self) -> None:
        """Kills what runs in any replica, and starts nothing more. Any thread may call this."""
