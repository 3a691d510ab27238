"""`chaoskit mount`, and the commands that arm, list and clear its rules from another shell.

This stands beside the pipeline: it injects faults into programs that chaoskit did not start, and judges nothing.
Requests come over a socket in the mount's scratch directory, which only its owner can enter. That directory is the
mount's label, so a client finds it in the table of mounts.
"""

import os
import select
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from chaoskit.core.errors import ToolError, UsageError
from chaoskit.core.fault import Need
from chaoskit.core.rule import Rule
from chaoskit.interpose.fuse.mounted_tree import MountedTree
from chaoskit.interpose.fuse.mounts import MountOptions, clear_dead_mounts, mounts, require_fuse
from chaoskit.interpose.process_tree import Firing, Launch, ProcessTree
from chaoskit.system.scratch import Scratch

Verb = Literal["arm", "list", "clear"]
_TIMEOUT_S = 30.0
_MAX_MESSAGE_BYTES = 1 << 20
_REFUSALS = {
    Need.OWN_PROCESS: "a mount does not {fault}: the program is not chaoskit's. Arm a pause, and do it yourself.",
    Need.TAMPERING: "a mount does not {fault.name}. Remove the file yourself, in the mount or behind it.",
    Need.CRASH_STATES: "{fault} is built from a recorded run. Use `chaoskit check`.",
}


class _Request(msgspec.Struct):
    verb: Verb
    rules: list[str]
    seed: int


class _Reply(msgspec.Struct):
    firings: dict[str, int]  # This says how often each rule that is in force has fired.
    refusal: str = ""


def serve(directory: Path, mountpoint: Path, options: MountOptions, announce: Callable[[Path], None]) -> None:
    """Mounts, calls `announce`, and answers requests until it is interrupted or unmounted from outside."""
    directory = directory.resolve()
    mountpoint = _resolve_mountpoint(mountpoint)
    clear_dead_mounts(mountpoint)
    _require_mountable(directory, mountpoint)
    require_fuse()
    with ExitStack() as resources:
        scratch_root = resources.enter_context(Scratch()).root
        listener, address = resources.enter_context(_control_socket(scratch_root))
        listener.bind(address)
        os.chmod(address, 0o600)
        listener.listen()
        # The supervisor starts no program here. It only keeps the rules for the daemon.
        launch = Launch([], directory, {}, reads=True)
        mount = resources.enter_context(closing(MountedTree(launch, mountpoint, str(scratch_root), options)))
        rules = _ArmedRules(mount)
        announce(mountpoint)
        while True:
            readable, _, _ = select.select([listener.fileno(), mount.daemon.fileno()], [], [])
            if mount.daemon.fileno() in readable:
                return
            _answer_client(listener, rules)


def tell(mountpoint: Path, verb: Verb, rules: Sequence[str] = (), seed: int = 0) -> dict[str, int]:
    """Sends a request to a mount. Returns once it has taken effect, with how often each rule in force has fired."""
    request = _Request(verb, [str(_parse_rule(rule)) for rule in rules], seed)
    scratch_root = mounts().get(_resolve_mountpoint(mountpoint))
    if not scratch_root:
        message = f"{mountpoint} is no mount of yours. Start one with `chaoskit mount DIR MOUNTPOINT`."
        if others := mounts():
            message += f" Yours: {', '.join(map(str, others))}."
        raise UsageError(message)
    try:
        with _control_socket(scratch_root) as (connection, address):
            connection.settimeout(_TIMEOUT_S)
            connection.connect(address)
            connection.send(msgspec.json.encode(request))
            reply = msgspec.json.decode(connection.recv(_MAX_MESSAGE_BYTES), type=_Reply)
    except (OSError, msgspec.DecodeError) as error:
        raise ToolError(f"the mount does not answer ({error}). `chaoskit doctor` clears a dead one.") from None
    if reply.refusal:
        raise UsageError(reply.refusal)
    return reply.firings


def _parse_rule(text: str) -> Rule:
    """Raises UsageError for a fault that a mount can't inject."""
    rule = Rule.parse(text)
    rule.fault.require(_REFUSALS)
    return rule


class _ArmedRules:
    """The rules in force on a mount, by their text."""

    def __init__(self, process_tree: ProcessTree) -> None:
        self._process_tree = process_tree
        self._firings: dict[str, Firing] = {}

    def handle(self, request: _Request) -> _Reply:
        try:
            rules = {str(rule): rule for rule in map(_parse_rule, request.rules)}
            if request.verb == "arm":
                self._arm(rules, request.seed)
            elif request.verb == "clear":
                self._clear(list(rules or self._firings))
        except UsageError as refusal:
            return _Reply({}, str(refusal))
        return _Reply({text: self._process_tree.count(firing) for text, firing in self._firings.items()})

    def _arm(self, rules: dict[str, Rule], seed: int) -> None:
        """A rule that is in force already starts to count afresh."""
        self._clear([text for text in rules if text in self._firings])
        for text, rule in rules.items():
            self._firings[text] = self._process_tree.arm(rule, seed)

    def _clear(self, texts: Sequence[str]) -> None:
        """Takes all of the rules out of force, or none if one of them is not armed."""
        unknown = [text for text in texts if text not in self._firings]
        if unknown:
            raise UsageError(f"{unknown[0]} is not armed. In force: {', '.join(self._firings) or 'no rule'}.")
        cleared = [self._firings.pop(text) for text in texts]
        for firing in cleared:
            self._process_tree.disarm(firing)
        if any(firing.pauses for firing in cleared):
            self._process_tree.release()


def _answer_client(listener: socket.socket, rules: _ArmedRules) -> None:
    """A client that hangs up, stalls or sends nonsense gets no reply, and the mount goes on."""
    connection, _ = listener.accept()
    with connection, suppress(OSError, msgspec.DecodeError):
        connection.settimeout(_TIMEOUT_S)
        request = msgspec.json.decode(connection.recv(_MAX_MESSAGE_BYTES), type=_Request)
        connection.send(msgspec.json.encode(rules.handle(request)))


@contextmanager
def _control_socket(directory: str | Path) -> Iterator[tuple[socket.socket, str]]:
    """Gives a new socket, and the address to bind or connect it to.

    An address may be only 107 bytes long, so it names the directory by a descriptor.
    """
    directory_fd = os.open(directory, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as new_socket:
            yield new_socket, f"/proc/self/fd/{directory_fd}/control"
    finally:
        os.close(directory_fd)


def _resolve_mountpoint(mountpoint: Path) -> Path:
    """Does not look at a path that is a mount already: a dead one gives errors, and a paused one may not answer."""
    absolute = Path(os.path.abspath(mountpoint))
    with_parent_resolved = absolute.parent.resolve() / absolute.name
    if with_parent_resolved in mounts():
        return with_parent_resolved
    return Path(os.path.realpath(mountpoint))


def _require_mountable(directory: Path, mountpoint: Path) -> None:
    if mountpoint in mounts():
        raise UsageError(f"chaoskit is mounted on {mountpoint} already.")
    for path in (directory, mountpoint):
        if not path.is_dir():
            raise UsageError(f"{path} is no directory. Make it first.")
    if directory.is_relative_to(mountpoint) or mountpoint.is_relative_to(directory):
        raise UsageError("DIR and MOUNTPOINT must lie apart, or the mount would serve itself.")
    if any(mountpoint.iterdir()):
        raise UsageError(f"{mountpoint} is not empty, and the mount would hide what is in it.")
