"""What a script does to a store while a trial executes: start it, give it work, pause it and kill it.

The work is the same in every trial: a put, an overwrite, a delete and a batch, then a checkpoint, and then those four
again. A target gets only those that it can do. Its phases are the operations of the checkpoint, or else of the first
put. writer.py makes the writes.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Self, TypeVar

from chaoskit import Armed, Case, Inconclusive, Program, Target

from .connections import Refused, close_quietly, errors_as_refusals, refusals_as_failed_recovery
from .servers import TIMEOUT_S, connect_when_ready, new_connection, unwatched_server
from .writer import Writer

_LATE_PHASE_S = 1.0  # A store may answer first, and leave its last phases to a thread of its own.
_HELD_TIMEOUT_S = 24 * 3600.0  # A person may be looking at a paused store, so its client must not give up.
Result = TypeVar("Result")


def fails_without_fault(failure: Exception) -> Inconclusive:
    """Makes the verdict on a target that fails before any fault, which shows nothing about its safety."""
    return Inconclusive(f"without any fault, the target fails: {failure}")


class StoreDriver(Writer):
    """Drives one store.

    Entering its `with` block fills the directory with some writes, a checkpoint and one more write, and leaves the
    store stopped. So every trial starts with data both in a checkpoint and in the log.
    """

    program: Program  # This is the server that was started last.
    background_work: Future[None]

    def __init__(self, case: Case, *, will_lose_power: bool = False) -> None:
        super().__init__(case, will_lose_power=will_lose_power)
        self.directory = case.new_store()
        self.armed: Armed | None = None
        self._rule_at_phase: str | None = None
        self._programs: list[Program] = []
        self._threads = ThreadPoolExecutor()
        self._connections = ExitStack()

    def __enter__(self) -> Self:
        try:
            with self._opened_for_setup() as connection:
                self.client = connection
                self._take_over_what_setup_has_written()
                self.write()
                if self.case.changes:
                    self._write_spare_keys()
                else:
                    self.write()
                self.checkpoint()
                self.write()
        except Refused as refusal:
            raise fails_without_fault(refusal) from None
        return self

    def __exit__(self, *_: object) -> None:
        # The servers go first, so that no thread is left waiting for an answer.
        for program in self._programs:
            program.kill()
        self._threads.shutdown()
        self._connections.close()

    # These methods start and stop the store.

    def opened(self, directory: Path, timeout_s: float = TIMEOUT_S) -> AbstractContextManager[Target]:
        """Opens the store in `directory` without tracing it, for one block. Raises Refused if it does not open."""
        return unwatched_server(self.case, directory, timeout_s)

    def _opened_for_setup(self) -> AbstractContextManager[Target]:
        return self.opened(self.directory)

    def new_server(self, port: int | None = None, *, reads: bool = False) -> tuple[Program, Target]:
        """Makes a traced server that is not started yet, and the connection that will reach it."""
        connection = new_connection(self.case, self.directory, port)
        program = self.case.program(connection.command(), self.directory, reads=reads)
        self._programs.append(program)
        return program, connection

    def use_server(self, program: Program, connection: Target) -> None:
        """Waits for a started server, and sends all further work to it. Raises Refused if it does not come up."""
        connect_when_ready(program, connection)
        self._connections.callback(close_quietly, connection)
        self.program = program
        self.client = connection

    def start(self, fault: str = "", point: str = "", *, port: int | None = None, reads: bool = False) -> None:
        """Starts the store, with `fault` due at `point` if one is given. Raises Refused if it does not come up.

        A point of the form OP:PATH#N counts from the start, so it is armed now. A phase is armed when the phases begin.
        """
        self.program, connection = self.new_server(port, reads=reads)
        self.armed = None
        self._rule_at_phase = None
        if any(phase.name == point for phase in self.target.phases):
            self._rule_at_phase = f"{fault}@{point}"
        elif fault:
            self.armed = self.program.arm(f"{fault}@{point}")
        self.program.start()
        self.use_server(self.program, connection)

    def connect(self, timeout_s: float = TIMEOUT_S) -> Target:
        """Opens one more connection to the running store."""
        connection = new_connection(self.case, self.directory, self.client.port, timeout_s)
        self._connections.callback(close_quietly, connection)
        with errors_as_refusals():
            connection.connect()
        return connection

    def kill(self) -> None:
        self.program.kill()
        self.case.note("killed")

    def kill_and_restart(self) -> None:
        """Brings the store up again on the same port, so that its clients can find it."""
        self.kill()
        with refusals_as_failed_recovery(), self.case.recovering(self.directory):
            self.start(port=self.client.port)

    # These methods are the single calls of a client. Each raises Refused if the store fails it.

    def checkpoint(self) -> None:
        if self.target.defines("checkpoint"):
            with errors_as_refusals():
                self.client.checkpoint()

    def ask_health(self, connection: Target) -> None:
        """Makes the cheapest call that shows that the store answers. For most that is the read of an absent key."""
        with errors_as_refusals():
            connection.read("health")

    # These methods do the work of a trial.

    def work(self) -> None:
        """Does the work, with the fault armed at its point. Raises Refused if the fault gets in the way."""
        self._work_before_phases()
        self.case.phases_begin()
        self._arm_at_phase()
        self._work_of_phases()
        self.case.phases_end()
        self._write_of_each_kind()

    def fill_and_kill(self) -> None:
        """Leaves a checkpoint, and a log with a first, a middle and a last write, for damage at rest to strike."""
        try:
            self.start()
            self.work()
            self._write_more()
        except Refused as refusal:
            raise fails_without_fault(refusal) from None
        self.kill()

    def _write_more(self) -> None:
        self.write()
        self.write()

    def start_work_in_background(self) -> None:
        """Does the work in another thread. No phase is armed, since only the script's thread may use a Program."""
        self.background_work = self.in_background(self._all_work)

    def in_background(self, call: Callable[[], Result]) -> Future[Result]:
        return self._threads.submit(call)

    def _all_work(self) -> None:
        self._work_before_phases()
        self._work_from_phases_on()

    def _work_before_phases(self) -> None:
        if self.target.defines("checkpoint"):
            self._write_of_each_kind()
            if not self.case.changes:
                self.write()

    def _work_of_phases(self) -> None:
        if self.target.defines("checkpoint"):
            self.checkpoint()
        else:
            self.write()

    def _work_from_phases_on(self) -> None:
        self._work_of_phases()
        self._write_of_each_kind()

    # These methods bring the fault about.

    @property
    def fired(self) -> bool:
        """Says whether the fault that `start` was given has fired."""
        return self.armed is not None and self.armed.fired

    @property
    def mid_save_phase(self) -> str:
        """Names a phase at which a save has begun and is not yet published: the last rename, or else the middle one."""
        phases = self.target.phases
        renames = [phase for phase in phases if {"rename", "link"}.intersection(str(phase.op).split("|"))]
        return renames[-1].name if renames else phases[len(phases) // 2].name

    def _arm_at_phase(self) -> None:
        if self._rule_at_phase:
            self.armed = self.program.arm(self._rule_at_phase)

    def wait_for_late_phase(self) -> None:
        """Gives a fault at a phase a little more time to fire, once the work is done."""
        if self._rule_at_phase and self.armed:
            self.armed.wait(_LATE_PHASE_S)

    def hold(self, point: str) -> Armed:
        """Does the work up to the point, and leaves the store paused there. The rest waits in `background_work`."""
        try:
            self._start_work_towards_pause(point)
        except Refused as refusal:
            if self.armed and self.armed.fired:
                return self.armed  # The point lies in the start-up, so the store is paused before it can answer.
            raise fails_without_fault(refusal) from None
        assert self.armed
        is_paused = self.armed.wait(TIMEOUT_S, unless=self.background_work) or self.armed.wait(_LATE_PHASE_S)
        if not is_paused and self.background_work and not self.background_work.done():
            raise Inconclusive(
                f"the fault never fired: after {TIMEOUT_S:g} s the store was still at work, and had not come to "
                f"{point}. It may hang. On a busy machine, lower --jobs."
            )
        if not is_paused:
            raise Inconclusive(f"the fault never fired: the store did its work without {point}.")
        return self.armed

    def _start_work_towards_pause(self, point: str) -> None:
        """Leaves to another thread all the work that the pause could block."""
        self.start("pause", point)
        self.client = self.connect(_HELD_TIMEOUT_S)
        if self._rule_at_phase:
            self._work_before_phases()
            self._arm_at_phase()
            self.background_work = self.in_background(self._work_from_phases_on)
        else:
            self.start_work_in_background()
