"""Finds free ports on loopback for the servers under test, and keeps other trials and other chaoskits off them."""

import errno
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from chaoskit.core.errors import ToolError

# These lie below the ports that the kernel gives to outgoing connections. They are even, since each stands for a pair.
_PORTS = range(12000, 32000, 2)
_ATTEMPTS = 200


@contextmanager
def free_port() -> Iterator[int]:
    """Claims a port, and the one after it, until the block ends."""
    for _ in range(_ATTEMPTS):
        port = random.SystemRandom().choice(_PORTS)
        with socket.socket(socket.AF_UNIX) as claim:
            if _try_to_claim(port, claim):
                yield port
                return
    raise ToolError("no port on loopback is free.")


def _try_to_claim(port: int, claim: socket.socket) -> bool:
    """Claims the port by binding an abstract socket that is named after it, since the server must bind the port itself.

    The kernel frees that name when this process ends, so a killed chaoskit leaves no claim behind.
    """
    try:
        claim.bind(f"\0chaoskit-port-{port}")
        for probed_port in (port, port + 1):
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", probed_port))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
