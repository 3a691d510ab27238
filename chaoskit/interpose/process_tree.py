"""The life of one process tree under its supervisor: arm rules, start, wait, release, kill and close.

The record and execute stages run every program, and every helper command, as a `ProcessTree`. `launch.py` starts the
supervisor, `control.py` speaks its protocol, and `failures.py` explains what it could not do.
"""

import itertools
import select
import socket
import time
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from pathlib import Path

from chaoskit.core.errors import Inconclusive, StartAgain, ToolError, UsageError
from chaoskit.core.op import Kind, kind_mask
from chaoskit.core.result import Usage
from chaoskit.core.rule import Rule
from chaoskit.interpose.control import MAX_RULES, MAX_STEPS, ControlSocket, Firing, Reply, arm_request
from chaoskit.interpose.failures import error_for
from chaoskit.interpose.kernel import memory_file
from chaoskit.interpose.launch import Launch, Method, start_supervisor

# Whoever uses a ProcessTree needs the types in its signatures too.
__all__ = ["Firing", "Launch", "Method", "ProcessTree"]

_REPLY_TIMEOUT_S = 60.0
_LONGEST_POLL_S = 3600  # A longer wait polls again, since the timeout of poll(2) must fit in an int.


class ProcessTree:
    """A program and all its descendants. Each method returns once it has taken effect.

    One thread drives a process tree. Other threads may call only `wake` and `abandon`.
    """

    def __init__(self, launch: Launch, method: Method, options: Sequence[str] = ()) -> None:
        """Starts the supervisor, with `options` added to its command line. The program waits for `start`."""
        self.closed = False
        self._rule_indexes = itertools.cycle(range(MAX_RULES))
        self._program = launch.command[0] if launch.command else ""
        self._error_for_stop = launch.error_for_stop
        our_end, supervisors_end = socket.socketpair()
        self._control = ControlSocket(our_end)
        self._state = self._control.state
        self._wake_receiver, self._wake_sender = socket.socketpair()
        with supervisors_end, open(memory_file(), "rb") as shared_memory:
            self._supervisor = start_supervisor(
                launch, method, options, control_fd=supervisors_end.fileno(), shared_fd=shared_memory.fileno()
            )
            # A process outside the tree, such as a FUSE daemon, reaches the supervisor's shared memory by this path.
            self.shared_path = f"/proc/{self._supervisor.pid}/fd/{shared_memory.fileno()}"

    @property
    def pid(self) -> int:
        """This is the id of the first process, or 0 before `start`."""
        return self._state.pid

    @property
    def supervisor_pid(self) -> int:
        return self._supervisor.pid

    @property
    def status(self) -> int | None:
        """This is the first process's exit status. It is None while that runs, and if chaoskit killed it."""
        return self._state.status

    @property
    def usage(self) -> Usage:
        """This is the processor time and memory that the tree has used. It is zero until the tree has ended."""
        return self._state.usage

    @property
    def ended(self) -> bool:
        return self._state.has_ended

    @property
    def paused(self) -> bool:
        return self._state.is_paused and not self.ended

    def holders(self) -> list[int]:
        """Lists the processes that may have the directory's files open, and hold their locks."""
        # psutil is slow to import, and most runs never need it.
        import psutil

        return [process.pid for process in psutil.Process(self._supervisor.pid).children(recursive=True)]

    def start(self) -> None:
        self._request("start")

    def arm(self, rule: Rule, seed: int = 0, announce: Callable[[int], object] | None = None) -> Firing:
        """Puts a rule in force. The firing that is returned is updated whenever the supervisor is heard from.

        `announce` is given the rule's index before the rule can fire.
        """
        firings = self._state.firings
        if len(firings) == MAX_RULES:
            raise UsageError(f"at most {MAX_RULES} rules can be armed at once.")
        # The indexes are used in turn. A call that a disarmed rule still holds is reported under that rule's index, and
        # must not count as a firing of the next rule.
        rule_index = next(index for index in self._rule_indexes if index not in firings)
        if announce:
            announce(rule_index)
        # The rule may fire before the reply arrives, so its firing must be in place first.
        firing = Firing(rule_index, rule.fault.pauses)
        firings[rule_index] = firing
        if self._request(arm_request(rule_index, rule, seed)) is Reply.REFUSED:
            del firings[rule_index]
            raise UsageError(f"{rule} is too long: a rule may follow at most {MAX_STEPS - 1} other phases.")
        return firing

    def scope(self, rule_index: int, looks: Set[Kind], directory: Path) -> None:
        """Keeps the rule that is about to be armed to a directory of its own, and follows the `looks` from now on."""
        if self._request(f"scope {rule_index} {kind_mask(looks)} {bytes(directory).hex()}") is Reply.REFUSED:
            raise UsageError("too many different directories have a fault injected at once.")

    def disarm(self, firing: Firing) -> None:
        """Takes a rule out of force. A second call does nothing, even if another rule has taken over the index."""
        if self._state.firings.get(firing.rule_index) is firing:
            self._request(f"disarm {firing.rule_index}")
            del self._state.firings[firing.rule_index]
            firing.is_disarmed = True

    def count(self, firing: Firing) -> int:
        """Asks the supervisor how often a rule has fired.

        `firing.count` may be too low, because the supervisor announces only the first firing of a rule that does not
        pause.
        """
        self._request(f"count {firing.rule_index}")
        return self._state.last_count

    def release(self) -> None:
        """Lets every paused thread go on."""
        self._state.is_paused = False
        self._request("release")

    def flush(self) -> None:
        """Brings the trace file and the firings up to date."""
        self._request("flush")

    def kill(self) -> None:
        """Kills every process of the tree, and waits until they are gone."""
        self._request("kill")
        if not self.wait(lambda: self.ended, _REPLY_TIMEOUT_S):
            raise ToolError(f"process {self.pid} does not end, even after SIGKILL.")

    def wait(self, condition: Callable[[], object], timeout_s: float, beside: "ProcessTree | None" = None) -> bool:
        """Waits for the condition, the end of the tree or the timeout, and says whether the condition holds.

        The events of the tree `beside` are taken in too, so the condition may be about both.
        """
        deadline = time.monotonic() + timeout_s
        while not condition() and not self.ended:
            left_s = deadline - time.monotonic()
            if left_s <= 0:
                break
            self._poll(min(left_s, _LONGEST_POLL_S), beside)
        return bool(condition())

    def wait_for_output(self, known_bytes: int, timeout_s: float) -> bool:
        """Waits until more than `known_bytes` have been printed, and says whether they were. A pause ends the wait."""
        self._state.has_printed = False
        self._request(f"await {known_bytes}")
        self.wait(lambda: self._state.has_printed or self._state.is_paused, timeout_s)
        return self._state.has_printed

    def wake(self) -> None:
        """Makes `wait` look at its condition again. It does nothing once the tree is closed."""
        with suppress(OSError):
            self._wake_sender.send(b"!")

    def abandon(self) -> None:
        """Has the supervisor kill the tree, and does not wait for that."""
        self._control.stop_sending()

    def close(self) -> None:
        """Kills whatever still runs, reaps the supervisor and closes the sockets. A second call does no harm."""
        self.abandon()
        # A failure that is reported only now no longer matters, and must not hide an error that is being raised.
        with suppress(ToolError, UsageError, Inconclusive, StartAgain):
            self.wait(lambda: self.ended, _REPLY_TIMEOUT_S)
        if not self.ended:
            self._supervisor.kill()
        self._supervisor.wait()
        self._state.has_ended = True
        self.closed = True
        self._control.close()
        self._wake_receiver.close()
        self._wake_sender.close()

    def _request(self, request: str) -> Reply | None:
        """Sends a request and waits for its reply. Returns None if the tree ends first."""
        if self.ended:
            return None
        self._control.send(request)
        if self.wait(lambda: self._state.replies, _REPLY_TIMEOUT_S):
            return self._state.replies.pop()
        if not self.ended:
            raise ToolError(f"the supervisor did not answer {request.split()[0]!r}.")
        return None

    def _poll(self, timeout_s: float, beside: "ProcessTree | None") -> None:
        """Sleeps until a supervisor sends something or `wake` is called, and takes in what has arrived."""
        handlers: dict[int, Callable[[], object]] = {
            self._control.fileno(): self._receive,
            self._wake_receiver.fileno(): lambda: self._wake_receiver.recv(64),
        }
        if beside and not beside.ended:
            handlers[beside._control.fileno()] = beside._receive
        poller = select.poll()
        for fd in handlers:
            poller.register(fd, select.POLLIN)
        for fd, _ in poller.poll(timeout_s * 1000):
            handlers[fd]()

    def _receive(self) -> None:
        if not self._control.receive():
            self._state.has_ended = True
            status = self._supervisor.wait()
            raise ToolError(f"the supervisor ended early, with status {status}. Has something killed it?")
        failure = self._state.failure
        if failure:
            self._state.failure = None
            error = error_for(failure, self._program)
            raise self._error_for_stop(error) if isinstance(error, StartAgain) else error
        stop = self._state.stop
        if stop:
            self._state.stop = None
            raise self._error_for_stop(stop)
