"""Runs the `chaoskit` command in a fork of a process that has imported it already.

The tests type that command some two thousand times, and its imports take half of the time of a small check.
`warm_start.py serve SOCKET` is that process. `warm_start.py SOCKET WORD...` stands in for `chaoskit WORD...`: it hands
over its standard streams, its directory and its environment, and exits as the fork does. Signals are not passed on, so
`User.start` and the examples of the manual start the real command.
"""

import _socket
import marshal
import os
import sys

LAYERS = ("cli", "project", "report", "sweep", "system", "workload", "crash", "oracle", "core")
MAX_REQUEST_BYTES = 1 << 17
STANDARD_STREAMS = b"".join(fd.to_bytes(4, sys.byteorder) for fd in range(3))


def ask(address, words):
    """This imports next to nothing, since it is started for each command."""
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    connection.connect(address)
    request = marshal.dumps((words, os.getcwd(), dict(os.environ)))
    connection.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, STANDARD_STREAMS)])
    status = int(connection.recv(16))
    if status < 0:
        os.kill(os.getpid(), -status)
    return status


def import_layers():
    import importlib
    import pkgutil

    for layer in LAYERS:
        package = importlib.import_module(f"chaoskit.{layer}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


def accept_in_a_fork(address):
    """Returns only in a fork, with the connection that it is to serve. The server ends when its stdin closes."""
    import select
    import signal
    import socket

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        print("ready", flush=True)
        while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
            connection, _ = listener.accept()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()
    sys.exit()


def serve(address):
    import gc
    import socket

    import_layers()
    gc.freeze()
    with accept_in_a_fork(address) as connection:
        request, streams, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
        if command := os.fork():
            connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(command, 0)[1]))
            os._exit(0)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    words, directory, environment = marshal.loads(request)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = [os.path.join(os.path.dirname(sys.executable), "chaoskit"), *words]
    return sys.modules["chaoskit.cli.main"].main()


if __name__ == "__main__":
    sys.exit(serve(sys.argv[2]) if sys.argv[1] == "serve" else ask(sys.argv[1], sys.argv[2:]))
