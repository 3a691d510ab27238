"""`chaoskit mount`: a mount whose rules are armed from another shell, over a socket that is its owner's alone."""

import os
import select
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from chaoskit.core.errors import ToolError, UsageError
from chaoskit.core.rule import Rule
from chaoskit.interpose.fuse.mounts import MountOptions, clear_dead_mounts, mounts, require_fuse
from chaoskit.interpose.interposers import MountedTree
from chaoskit.interpose.process_tree import Firing, Launch, ProcessTree
from chaoskit.system.scratch import Scratch

Verb = Literal["arm", "list", "clear"]
_ANSWER_S = 30.0
_MAX_MESSAGE_BYTES = 1 << 20


class _Order(msgspec.Struct):
    verb: Verb
    rules: list[str]
    seed: int


class _Answer(msgspec.Struct):
    firings: dict[str, int]  # of each rule that is in force
    refusal: str = ""


def _rule_for_mount(text: str) -> Rule:
    rule = Rule.parse(text)
    if rule.fault.name in ("kill", "stale-lock") or rule.fault.variant == "process":
        raise UsageError(
            f"a mount does not {rule.fault}: the program is not chaoskit's. Arm a pause, and do it yourself."
        )
    if rule.fault.name == "unlink-wal":
        raise UsageError("a mount does not unlink-wal. Remove the file yourself, in the mount or behind it.")
    if rule.fault.on_disk:
        raise UsageError(f"{rule.fault} is built from a recorded run. Use `chaoskit check`.")
    return rule


class _Switchboard:
    def __init__(self, family: ProcessTree) -> None:
        self._family = family
        self._armed: dict[str, Firing] = {}

    def obey(self, order: _Order) -> _Answer:
        try:
            rules = {str(rule): rule for rule in map(_rule_for_mount, order.rules)}
            if order.verb == "arm":
                self._clear([name for name in rules if name in self._armed])
                for name, rule in rules.items():
                    self._armed[name] = self._family.arm(rule, order.seed)
            elif order.verb == "clear":
                self._clear(list(rules or self._armed))
        except UsageError as refusal:
            return _Answer({}, str(refusal))
        return _Answer({name: self._family.count(firing) for name, firing in self._armed.items()})

    def _clear(self, names: Sequence[str]) -> None:
        if unknown := [name for name in names if name not in self._armed]:
            raise UsageError(f"{unknown[0]} is not armed. In force: {', '.join(self._armed) or 'no rule'}.")
        cleared = [self._armed.pop(name) for name in names]
        for firing in cleared:
            self._family.disarm(firing)
        if any(firing.pauses for firing in cleared):
            self._family.release()


@contextmanager
def _socket_in(directory: str | Path) -> Iterator[tuple[socket.socket, str]]:
    """The address goes by a descriptor, since it may be only 107 bytes long."""
    fd = os.open(directory, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as end:
            yield end, f"/proc/self/fd/{fd}/control"
    finally:
        os.close(fd)


def _resolved(mountpoint: Path) -> Path:
    """A dead mount can't be looked at, and one with a paused call may not answer."""
    spelled = Path(os.path.abspath(mountpoint))
    near = spelled.parent.resolve() / spelled.name
    return near if near in mounts() else Path(os.path.realpath(mountpoint))


def _require_places(directory: Path, mountpoint: Path) -> None:
    if mountpoint in mounts():
        raise UsageError(f"chaoskit is mounted on {mountpoint} already.")
    for path in (directory, mountpoint):
        if not path.is_dir():
            raise UsageError(f"{path} is no directory. Make it first.")
    if directory.is_relative_to(mountpoint) or mountpoint.is_relative_to(directory):
        raise UsageError("DIR and MOUNTPOINT must lie apart, or the mount would serve itself.")
    if any(mountpoint.iterdir()):
        raise UsageError(f"{mountpoint} is not empty, and the mount would hide what is in it.")


def serve(directory: Path, mountpoint: Path, options: MountOptions, announce: Callable[[Path], None]) -> None:
    """Until it is interrupted, or unmounted from outside."""
    directory, mountpoint = directory.resolve(), _resolved(mountpoint)
    clear_dead_mounts(mountpoint)
    _require_places(directory, mountpoint)
    require_fuse()
    with ExitStack() as resources:
        home = resources.enter_context(Scratch()).root
        listener, address = resources.enter_context(_socket_in(home))
        listener.bind(address)
        os.chmod(address, 0o600)
        listener.listen()
        launch = Launch([], directory, {}, reads=True)
        family = resources.enter_context(closing(MountedTree(launch, mountpoint, str(home), options)))
        switchboard = _Switchboard(family)
        announce(mountpoint)
        while select.select([listener.fileno(), family.daemon.fileno()], [], [])[0] == [listener.fileno()]:
            with listener.accept()[0] as caller, suppress(OSError, msgspec.DecodeError):
                caller.settimeout(_ANSWER_S)
                order = msgspec.json.decode(caller.recv(_MAX_MESSAGE_BYTES), type=_Order)
                caller.send(msgspec.json.encode(switchboard.obey(order)))


def tell(mountpoint: Path, verb: Verb, rules: Sequence[str] = (), seed: int = 0) -> dict[str, int]:
    """Returns once it has taken effect, with how often each rule in force has fired."""
    order = _Order(verb, [str(_rule_for_mount(rule)) for rule in rules], seed)
    if not (home := mounts().get(_resolved(mountpoint))):
        others = f" Yours: {', '.join(map(str, mounts()))}." * bool(mounts())
        raise UsageError(f"{mountpoint} is no mount of yours. Start one with `chaoskit mount DIR MOUNTPOINT`.{others}")
    try:
        with _socket_in(home) as (line, address):
            line.settimeout(_ANSWER_S)
            line.connect(address)
            line.send(msgspec.json.encode(order))
            answer = msgspec.json.decode(line.recv(_MAX_MESSAGE_BYTES), type=_Answer)
    except (OSError, msgspec.DecodeError) as error:
        raise ToolError(f"the mount does not answer ({error}). `chaoskit doctor` clears a dead one.") from None
    if answer.refusal:
        raise UsageError(answer.refusal)
    return answer.firings
