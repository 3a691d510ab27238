"""Free ports on loopback, which no other trial is given meanwhile."""

import errno
import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from chaoskit.core.errors import ToolError

_PORTS = range(12000, 32000, 2)  # below those that the kernel gives to outgoing connections


@contextmanager
def free_port() -> Iterator[int]:
    """The next port is free too. The claim is an abstract socket, which ends with its process."""
    for port in (random.SystemRandom().choice(_PORTS) for _ in range(200)):
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0chaoskit-port-{port}")
                for each in (port, port + 1):
                    with socket.socket() as probe:
                        probe.bind(("127.0.0.1", each))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
                continue
            yield port
            return
    raise ToolError("no port on loopback is free.")
