"""What a script does to a store while a trial executes: start it, give it work, pause it and kill it.

The work is the same in every trial: a put, an overwrite, a delete and a batch, then a checkpoint, and then those four
again. A target gets only those that it can do. Its phases are the operations of the checkpoint, or else of the first
put. Every write goes into a ledger, against which store_under_test.py judges the recovery.

A promise is anything that the store has acknowledged: a write, which is known by its name, or a checkpoint.
"""

import itertools
import string
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Self, TypeVar

from chaoskit import Armed, Case, Inconclusive, Ledger, Program, Target

from .connections import Refused, close_quietly, contents, errors_as_refusals, refusals_as_failed_recovery
from .servers import TIMEOUT_S, connect_when_ready, new_connection, unwatched_server

_VALUE_BYTES = 5000  # This is more than a block, so that a record or a blob can be torn.
_SPARE_KEYS = 6
_LATE_PHASE_S = 1.0  # A store may answer first, and leave its last phases to a thread of its own.
_HELD_TIMEOUT_S = 24 * 3600.0  # A person may be looking at a paused store, so its client must not give up.
Result = TypeVar("Result")


def fails_without_fault(failure: Exception) -> Inconclusive:
    """Makes the verdict on a target that fails before any fault, which shows nothing about its safety."""
    return Inconclusive(f"without any fault, the target fails: {failure}")


def _value(label: str, number: int) -> str:
    padding = string.ascii_lowercase[number % len(string.ascii_lowercase)]
    return f"{label};".ljust(_VALUE_BYTES, padding)


class StoreDriver:
    """Drives one store.

    Entering its `with` block fills the directory with some writes, a checkpoint and one more write, and leaves the
    store stopped. So every trial starts with data both in a checkpoint and in the log.
    """

    program: Program  # This is the server that was started last.
    client: Target  # The work goes through this connection.
    background_work: Future[None]

    def __init__(self, case: Case, *, will_lose_power: bool = False) -> None:
        """Pass `will_lose_power` if the script is going to simulate a power loss.

        Each acknowledgement is then given its place among the file operations, so that a crash state is held only to
        those that came before it. That works only if a single thread writes.
        """
        self.case = case
        self.target = case.target
        self.directory = case.new_store()
        self.ledger = Ledger()
        self.armed: Armed | None = None
        self.promises: list[Hashable] = []
        self._will_lose_power = will_lose_power
        self._rule_at_phase: str | None = None
        self._key_numbers = itertools.count(1)
        self._value_numbers = itertools.count(1)
        self._change_numbers = itertools.count(1)
        self._spare_keys: list[str] = []  # These are in the first checkpoint, for the work to overwrite and delete.
        self._times_written = Counter[str]()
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

    def _take_over_what_setup_has_written(self) -> None:
        for key, value in dict(contents(self.client) if self.target.defines("setup") else ()).items():
            self.ledger.attempt(key, value)
            self.ledger.acknowledge(key)
            self.promised(key)

    def _write_spare_keys(self) -> None:
        """The work changes each of these once, and no other old key. So whatever a checkpoint loses stays lost."""
        self._spare_keys = [f"spare-{number}" for number in range(1, _SPARE_KEYS + 1)]
        entries = {key: f"{key};old" for key in self._spare_keys}
        for key, value in entries.items():
            self.ledger.attempt(key, value)
        self._times_written.update(self._spare_keys)
        with errors_as_refusals():
            if "batch" in self.case.changes:
                self.client.write_batch(entries)
            else:
                for key, value in entries.items():
                    self.client.write(key, value)
        for key in entries:
            self.ledger.acknowledge(key)
            self.promised(key)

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

    def next_write(self) -> tuple[str, str]:
        """Makes a new key and a value that only it has, and enters them in the ledger as attempted."""
        number = next(self._key_numbers)
        key = f"key-{number}"
        value = _value(key, number)
        self.ledger.attempt(key, value)
        self._times_written[key] += 1
        return key, value

    def _new_value(self) -> str:
        number = next(self._value_numbers)
        return _value(f"v{number}", number)

    def _change(self, changes: Mapping[str, str | None], call: Callable[[], None]) -> None:
        name = f"change {next(self._change_numbers)}"
        self.ledger.attempt_changes(name, changes)
        self._times_written.update(key for key, value in changes.items() if value is not None)
        with errors_as_refusals():
            call()
        self.ledger.acknowledge(name)
        self.promised(name)

    def _overwrite(self, key: str) -> None:
        value = self._new_value()
        self._change({key: value}, lambda: self.client.write(key, value))

    def _delete(self, key: str) -> None:
        self._change({key: None}, lambda: self.client.delete(key))

    def _write_batch(self, changes: Mapping[str, str | None]) -> None:
        self._change(changes, lambda: self.client.write_batch(changes))

    def _write_of_each_kind(self) -> None:
        """One key is overwritten in the checkpoint, and one while its first value is still in the log."""
        new_key = self.write()
        if "overwrite" in self.case.changes:
            self._overwrite(self._spare_keys.pop())
        if "delete" in self.case.changes:
            self._delete(self._spare_keys.pop())
        if "batch" in self.case.changes:
            overwritten = {new_key: self._new_value()} if "overwrite" in self.case.changes else {}
            self._write_batch({**overwritten, self._spare_keys.pop(): None, f"{new_key}-twin": f"{new_key};twin"})
        elif "overwrite" in self.case.changes:
            self._overwrite(new_key)

    def contents(self, connection: Target) -> list[tuple[str, str]]:
        """Reads every key with its value. A write that the store is known to have applied twice is there twice."""
        return contents(connection)

    def write(self, connection: Target | None = None) -> str:
        """Writes a new key, and gives it."""
        key, value = self.next_write()
        with errors_as_refusals():
            (connection or self.client).write(key, value)
        self.ledger.acknowledge(key)
        self.promised(key)
        return key

    def checkpoint(self) -> None:
        if self.target.defines("checkpoint"):
            with errors_as_refusals():
                self.client.checkpoint()

    def ask_health(self, connection: Target) -> None:
        """Makes the cheapest call that shows that the store answers. For most that is the read of an absent key."""
        with errors_as_refusals():
            connection.read("health")

    def promised(self, promise: Hashable) -> None:
        """Tells the case of an acknowledgement, which the store must then keep through any later power loss."""
        self.promises.append(promise)
        if self._will_lose_power:
            self.case.promised(promise)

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
