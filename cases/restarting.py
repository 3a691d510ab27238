"""Recovers the store in the working directory, reads all of it, and exits. --depth 2 strikes this with a second fault.

    python -m chaoskit.cases.restarting (module NAME | file PATH) CLASS PORT MUTANT

The store is not closed, and a server is left to be killed, since to shut down is no part of a recovery.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from chaoskit import Target

from .hosting import as_pairs, target_from

_START_S = 20.0
_RETRY_S = 0.005


def _start_and_connect(store: Target) -> None:
    server = subprocess.Popen(store.command())
    deadline = time.monotonic() + _START_S
    while True:
        try:
            store.connect()
            return
        except Exception:
            if server.poll() is not None or time.monotonic() > deadline:
                raise
        time.sleep(_RETRY_S)


def main(words: Sequence[str]) -> NoReturn:
    store = target_from(words)
    if store.defines("command"):
        _start_and_connect(store)
    else:
        store.connect()
    as_pairs(store.read_all())
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
