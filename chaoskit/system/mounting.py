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
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec

from chaoskit.core.damage import Damage
from chaoskit.core.errors import ToolError, UsageError
from chaoskit.core.fault import Fault, Need
from chaoskit.core.op import LOOKS
from chaoskit.core.rule import Rule
from chaoskit.interpose.fuse.mounted_tree import MountedTree
from chaoskit.interpose.fuse.mounts import MountOptions, clear_dead_mounts, mounts, require_fuse
from chaoskit.interpose.fuse.orders import Order
from chaoskit.interpose.process_tree import Firing, Launch
from chaoskit.system.scratch import Scratch

Verb = Literal["arm", "list", "clear"]
_TIMEOUT_S = 30.0
_MAX_MESSAGE_BYTES = 1 << 20
_REFUSALS = {
    Need.OWN_PROCESS: "a mount does not {fault}: the program is not chaoskit's. Arm a pause, and do it yourself.",
    Need.TAMPERING: "a mount does not {fault.name}. Remove the file yourself, in the mount or behind it.",
    Need.OWN_CALLS: "a mount can't inject {fault}, since the kernel answers for it. Use `inject` or `check`.",
}


class _Request(msgspec.Struct):
    verb: Verb
    rules: list[str]
    seed: int | None


class Reply(msgspec.Struct):
    firings: dict[str, int]  # This says how often each rule that is in force has fired.
    events: list[str] = []  # The faults have done this to the disk since the last reply.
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
        launch = Launch([], directory, {}, looks=LOOKS)
        mount = resources.enter_context(
            closing(MountedTree(launch, mountpoint, str(scratch_root), replace(options, can_lose_power=True)))
        )
        rules = _ArmedRules(mount)
        announce(mountpoint)
        while True:
            readable, _, _ = select.select([listener.fileno(), mount.daemon.fileno()], [], [])
            if mount.daemon.fileno() in readable:
                return
            _answer_client(listener, rules)


def tell(mountpoint: Path, verb: Verb, rules: Sequence[str] = (), seed: int | None = None) -> Reply:
    """Sends a request to a mount, and returns once it has taken effect."""
    request = _Request(verb, [str(_parse(rule)) for rule in rules], seed)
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
            if any(not isinstance(_parse(rule), Rule) for rule in rules):
                connection.settimeout(None)  # A power loss may have large files to bring back.
            reply = msgspec.json.decode(connection.recv(_MAX_MESSAGE_BYTES), type=Reply)
    except (OSError, msgspec.DecodeError) as error:
        raise ToolError(f"the mount does not answer ({error}). `chaoskit doctor` clears a dead one.") from None
    if reply.refusal:
        raise UsageError(reply.refusal)
    return reply


def _parse(text: str) -> Rule | Damage | Fault:
    """Raises UsageError for a fault that a mount can't inject. Whatever is no rule strikes at once."""
    if Damage.is_meant_by(text):
        return Damage.parse(text)
    fault = Fault.parse(text.partition("@")[0])
    if fault.holds_syncs:
        raise UsageError(f"{fault} is built from a recorded run. On a mount, arm a delay on the syncs, and power-loss.")
    if "@" not in text and (fault.cuts_power or fault.corruptions):
        return fault
    rule = Rule.parse(text)
    rule.fault.require(_REFUSALS)
    return rule


class _ArmedRules:
    """The rules in force on a mount, by their text."""

    def __init__(self, mount: MountedTree) -> None:
        self._process_tree = mount
        self._daemon = mount.daemon
        self._firings: dict[str, Firing] = {}
        self._events: list[str] = []

    def handle(self, request: _Request) -> Reply:
        try:
            parsed = {str(each): each for each in map(_parse, request.rules)}
            if request.verb == "arm":
                self._arm(parsed, request.seed)
            elif request.verb == "clear":
                self._clear(list(parsed or self._firings))
            self._order(Order())
        except UsageError as refusal:
            return Reply({}, refusal=str(refusal))
        events, self._events = self._events, []
        return Reply({text: self._process_tree.count(firing) for text, firing in self._firings.items()}, events)

    def _order(self, order: Order) -> None:
        answer = self._daemon.ask(order)
        self._events += answer["events"]
        if answer["refusal"]:
            raise UsageError(answer["refusal"])

    def _arm(self, parsed: dict[str, Rule | Damage | Fault], seed: int | None) -> None:
        """A rule that is in force already starts to count afresh."""
        self._clear([text for text in parsed if text in self._firings])
        for text, each in parsed.items():
            if isinstance(each, Rule):
                self._firings[text] = self._process_tree.arm(each, seed or 0, partial(self._announce, each.fault, seed))
                continue
            self._order(Order(fault=text, seed=seed))
            if isinstance(each, Fault) and each.cuts_power:
                self._process_tree.release()  # The calls that were paused now fail.

    def _announce(self, fault: Fault, seed: int | None, rule_index: int) -> None:
        self._order(Order(fault=str(fault), rule_index=rule_index, seed=seed))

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
