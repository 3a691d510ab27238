"""Wraps the file system of `chaoskit mount`, and carries out the faults that change its disk: now, or at a point.

The preload library matches a rule as always, and says afterwards that it has fired. When the power goes, no call is
under way. The one at the point has been made, and fails. So does whatever is done later through a handle from before.
"""

import errno
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from chaoskit.core.damage import Damage
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import Fault, OnDisk
from chaoskit.interpose.fuse import library
from chaoskit.interpose.fuse.binding import ENCODING, kernel_cache
from chaoskit.interpose.fuse.damaging import Damaging
from chaoskit.interpose.fuse.journal import Journal
from chaoskit.interpose.fuse.passthrough import Passthrough
from chaoskit.interpose.fuse.volatile import Loss, VolatileJournal

_POLL_S = 0.005
_DROP_CACHE_S = 2.0  # A paused read holds a page until it is released, which is only after the reply.
_KEPT_EVENTS = 100
_MAY_WAIT_FOR_EVER = ("flock", "lock")  # These change nothing on disk, so a power loss need not wait for them.
_ON_A_DIRECTORY_HANDLE = ("readdir", "fsyncdir", "releasedir")
_RELEASES = ("release", "releasedir")


class _Serving(threading.local):
    fired: tuple[tuple[Fault, int | None], ...] = ()  # These faults, each with its seed, have struck the present call.


def _power_lost() -> OSError:
    return OSError(errno.EIO, "the power was lost")


def _handle_in(name: str, arguments: tuple[Any, ...]) -> int | None:
    if name in _ON_A_DIRECTORY_HANDLE:
        return int(arguments[-1])
    return None if name in ("open", "create") else next((each.fh for each in arguments if hasattr(each, "fh")), None)


class Powered:
    """fusepy takes this for the file system itself."""

    def __init__(self, make_file_system: Callable[[Journal], Passthrough]) -> None:
        self._journal = VolatileJournal(self._has_lost_a_sync)
        self._file_system = make_file_system(self._journal)
        self._damaging = Damaging(self._file_system.root, self._journal)
        self._armed: dict[int, tuple[Fault, int | None]] = {}
        self._serving = _Serving()
        self._events: deque[str] = deque(maxlen=_KEPT_EVENTS)
        self._revoked: set[int] = set()
        self._changed = threading.Condition()  # It guards the next two.
        self._is_off = False
        self._calls_under_way = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file_system, name)

    def note_armed(self, rule_index: int, fault: Fault, seed: int | None) -> None:
        self._armed[rule_index] = fault, seed

    def take_events(self) -> list[str]:
        """Says what the faults have done to the disk since it was last asked."""
        return [self._events.popleft() for _ in range(len(self._events))]

    def strike_now(self, text: str, seed: int | None) -> None:
        if Damage.is_meant_by(text) or Fault.parse(text).corruptions:
            with library.unseen():
                is_placed = Damage.is_meant_by(text)
                done = (
                    self._damaging.as_written(Damage.parse(text))
                    if is_placed
                    else self._damaging.anywhere(Fault.parse(text), seed or 0)
                )
            self._events.append(done)
        else:
            self._lose_power(seed)
        _drop_kernel_cache().join(_DROP_CACHE_S)

    def __call__(self, name: str, *arguments: Any) -> object:
        self._serving.fired = ()
        handle = _handle_in(name, arguments)
        try:
            with self._powered(counts=name not in _MAY_WAIT_FOR_EVER):
                if name in _RELEASES:
                    self._revoked.discard(handle or -1)
                elif handle in self._revoked:
                    raise _power_lost()
                result = self._serve(name, arguments)
        except OSError:
            if self._loses_power_at_the_point() or handle in self._revoked:
                raise _power_lost() from None
            raise
        if not self._loses_power_at_the_point():
            return result
        # The kernel releases no handle whose open has failed.
        if name in ("open", "create"):
            self("release", arguments[0], arguments[-1])
        elif name == "opendir":
            self("releasedir", arguments[0], result)
        raise _power_lost()

    def _serve(self, name: str, arguments: tuple[Any, ...]) -> object:
        result = self._file_system(name, *arguments)
        corruptions = [(fault, seed) for fault, seed in self._fired() if fault.corruptions]
        if not corruptions:
            return result
        with library.unseen():
            for fault, seed in corruptions:
                self._damage_at_the_point(name, arguments, result, fault, seed or 0)
            return self._file_system(name, *arguments) if name == "read" else result

    def _damage_at_the_point(self, name: str, arguments: tuple[Any, ...], result: Any, fault: Fault, seed: int) -> None:
        """A write or a read has its own bytes damaged, and any other call some byte of its file."""
        path = (arguments[1] if name == "rename" else arguments[0] or "").encode(ENCODING)
        handle, part = _handle_in(name, arguments), None
        if name in ("read", "write"):
            part = range(arguments[2], arguments[2] + (len(result) if name == "read" else result))
        shown = os.fsdecode(path).removeprefix("/")
        real_path = self._file_system.real_path(path)
        try:
            if handle is None and os.path.islink(real_path):
                raise UsageError("it is a symlink.")
            self._events.append(
                self._damaging.within(real_path if handle is None else handle, shown, part, fault, seed)
            )
        except (UsageError, OSError) as problem:
            self._events.append(f"{fault} has damaged nothing at {shown or '.'}: {problem}")

    def _fired(self) -> tuple[tuple[Fault, int | None], ...]:
        self._serving.fired += tuple(self._armed[index] for index in library.take_fired() if index in self._armed)
        return self._serving.fired

    def _has_lost_a_sync(self) -> bool:
        return any(fault.on_disk is OnDisk.SYNC_LOST for fault, _ in self._fired())

    def _loses_power_at_the_point(self) -> bool:
        for fault, seed in self._fired():
            if fault.cuts_power:
                self._lose_power(seed)
                _drop_kernel_cache()
                return True
        return False

    @contextmanager
    def _powered(self, *, counts: bool) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_off)
            self._calls_under_way += 1 if counts else 0
        try:
            yield
        finally:
            with self._changed:
                self._calls_under_way -= 1 if counts else 0

    def _lose_power(self, seed: int | None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_off)
            self._is_off = True
            library.switch_power()
            try:
                while self._calls_under_way > library.waiting_calls():
                    self._changed.wait(_POLL_S)
                with library.unseen():
                    self._revoked.update(self._file_system.revoke())
                self._events.append(_in_words(self._journal.lose_power(seed)))
            finally:
                library.switch_power()
                self._is_off = False
                self._changed.notify_all()


def _drop_kernel_cache() -> threading.Thread:
    thread = threading.Thread(target=kernel_cache.drop, daemon=True)
    thread.start()
    return thread


def _in_words(loss: Loss) -> str:
    text = f"the power was lost, and with it {loss.lost} of {loss.unsynced} unsynced operations"
    if loss.not_undone:
        text += f"; {loss.not_undone} of those could not be undone, since their files were changed behind the mount"
    if loss.write_backs:
        text += f"; earlier ones were too many to keep, and counted as written back (times: {loss.write_backs})"
    return text
