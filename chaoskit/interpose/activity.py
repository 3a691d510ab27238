"""Tells a program that waits for something from one that a busy machine has only not let run yet."""

import threading
from collections.abc import Iterator
from contextlib import suppress

import psutil

_AT_WORK = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


def is_anything_at_work() -> bool:
    """Says if any other thread of this process, or of one that it has started, wants a processor or the disk.

    It looks twice, since a thread may wake one that has been looked at already, and then fall asleep itself.
    """
    own = psutil.Process()
    processes = [own, *own.children(recursive=True)]
    return any(status in _AT_WORK for process in processes * 2 for status in _statuses_of_threads(process))


def _statuses_of_threads(process: psutil.Process) -> Iterator[str]:
    with suppress(psutil.Error):
        for thread in process.threads():
            if thread.id != threading.get_native_id():
                with suppress(psutil.Error):
                    yield psutil.Process(thread.id).status()
