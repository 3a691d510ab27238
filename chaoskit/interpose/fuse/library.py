"""The daemon's line to the preload library that it runs under. faults/preload/daemon.h is the other end."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_library = ctypes.PyDLL(None)  # None of these functions blocks, so they keep the GIL.
_library.chaoskit_take_fired.restype = ctypes.c_uint64
_library.chaoskit_work_unseen.restype = ctypes.c_bool


def act_for(tid: int) -> None:
    """Says which of the program's threads this one is serving from now on."""
    _library.chaoskit_act_for(tid)


@contextmanager
def unseen() -> Iterator[None]:
    """No rule counts or strikes what this thread does in the block, since that is none of the program's doing."""
    was_unseen = _library.chaoskit_work_unseen(True)
    try:
        yield
    finally:
        _library.chaoskit_work_unseen(was_unseen)


def take_fired() -> list[int]:
    """Gives the indexes of the rules that have fired in this thread since it last asked."""
    fired = _library.chaoskit_take_fired()
    return [index for index in range(fired.bit_length()) if fired >> index & 1]


def switch_power() -> None:
    """Turns it off, or on again. A call that is paused or delayed at any time in between fails, and is never made."""
    _library.chaoskit_switch_power()


def waiting_calls() -> int:
    """Counts the calls that are paused or delayed."""
    return int(_library.chaoskit_waiting_calls())
