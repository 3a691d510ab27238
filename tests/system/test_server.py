"""A server can be tested without a Target, through `check --ready --client`."""

import re
import shlex
import textwrap

import pytest

pytestmark = pytest.mark.slow

REDIS = """--ready 'redis-cli -p $CHAOSKIT_PORT ping | grep -q PONG' --observe 'redis-cli -p $CHAOSKIT_PORT get k'
    --ack 'ok (\\w+)'
    --client 'for v in a b; do redis-cli -p $CHAOSKIT_PORT set k $v | grep -q OK || exit; echo ok $v; done'
    -- redis-server --port {port} --bind 127.0.0.1 --appendonly yes --appendfsync"""


@pytest.mark.needs("redis-server")
def test_a_server_is_checked_with_no_python(user):
    assert user("check", "--faults=kill,eio", *shlex.split(REDIS), "always").status == 0
    done = user("check", "--faults=power-loss", *shlex.split(REDIS), "no")
    assert "acknowledged write lost" in done.out
    assert user(*shlex.split(re.search(r"again: +chaoskit (.*)", done.out)[1])).status == 1


@pytest.mark.parametrize("interposer", ["syscall", "preload"])
def test_a_sync_just_after_the_answer_does_not_hide_the_early_acknowledgement(user, interposer):
    server = """
        import os, socket
        with socket.create_server(("127.0.0.1", int(os.getenv("CHAOSKIT_PORT")))) as listener, open("f", "r+b", 0) as f:
            while True:
                caller = listener.accept()[0]
                data = caller.recv(9)
                if data:
                    f.write(data)
                    caller.send(b"ok\\n")
                    os.fsync(f.fileno())
                caller.close()
    """
    user.write("server.py", server)
    call = "bash -c 'exec 3<>/dev/tcp/127.0.0.1/$CHAOSKIT_PORT{}'"
    options = ["--ready", call.format(""), "--client", call.format("; echo new >&3; sleep 0.2; cat <&3"), "--ack", "ok"]
    done = user(
        *("check", "--interposer", interposer, "--setup", "echo old > f", "--faults=power-loss", *options),
        *("--", "python", "server.py"),
    )
    assert "ack-before-sync" in done.out


def test_a_server_that_does_not_come_up_is_inconclusive(user):
    done = user("check", "--ready", "false", "--client", "true", "--", "sh", "-c", "echo no config >&2")
    assert done.status == 3 and "no config" in done.out and "ended before it was --ready" in done.out


def python_server(user, code, client, *options):
    """Checks a server whose `serve(caller)` is given each line that is sent to it. It has the file `f` open."""
    frame = """
        import ctypes, os, socket, threading
        f = open("f", "r+b", 0)
        value = os.pread(f.fileno(), 9, 0)
        with socket.create_server(("127.0.0.1", int(os.getenv("CHAOSKIT_PORT")))) as listener:
            while True:
                with listener.accept()[0] as caller:
                    if line := caller.recv(9):
                        exec(CODE)
    """
    user.write("server.py", f"CODE = {code!r}" + textwrap.dedent(frame))
    words = ("--setup", "echo old > f", "--ready", CALL.format(""), "--client", client, *options)
    return user("check", *words, "--", "python", "-IS", "server.py")


CALL = "bash -c 'exec 3<>/dev/tcp/127.0.0.1/$CHAOSKIT_PORT{}'"
PRINTS_LATE = CALL.format("; echo new >&3; read answer <&3; sleep 0.3; echo ok")
HEARTBEAT = "socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', caller.getsockname())"
SENDMMSG = (
    "text = ctypes.create_string_buffer(b'ok\\n'); vector = (ctypes.c_size_t * 2)(ctypes.addressof(text), 3); "
    "ctypes.CDLL(None).sendmmsg(caller.fileno(), (ctypes.c_size_t * 8)(0, 0, ctypes.addressof(vector), 1), 1, 0)"
)


@pytest.mark.parametrize(
    ("answer", "other_send"),
    [
        ("caller.send(b'ok\\n')", "pair = socket.socketpair(); pair[0].send(b'.')"),
        ("caller.send(b'ok\\n')", HEARTBEAT),
        ("caller.send(b'ok\\n')", "socket.create_connection(caller.getsockname()).send(b'')"),
        (SENDMMSG, "pass"),
        ("caller.close()", "pass"),
    ],
    ids=["wake-up", "datagram", "other connection", "sendmmsg", "hang-up"],
)
def test_an_acknowledgement_dates_from_the_answer_that_the_client_has_received(user, answer, other_send):
    options = (PRINTS_LATE, "--ack", "ok", "--faults=power-loss")
    early = python_server(user, f"f.write(line); {answer}; os.fsync(f.fileno()); {other_send}", *options)
    assert "ack-before-sync" in early.out
    if other_send == HEARTBEAT:
        in_time = f"f.write(line); {other_send}; os.fsync(f.fileno()); {answer}"
        done = python_server(user, in_time, *options)
        assert done.status == 0, done.out


KEEPS_THE_SECOND_IN_MEMORY = """
value = value if line == b"?\\n" else line
if line == b"one\\n":
    os.pwrite(f.fileno(), line, 0)
caller.send(value)
"""


@pytest.mark.parametrize(
    "checker",
    [
        ("--observe", CALL.format('; echo "?" >&3; cat <&3'), "--ack", "[a-z]+", "--faults=kill"),
        ("--observe", "cat f", "--offline", "--ack", "([a-z]+)", "--faults=kill"),
        ("--verify", 'grep -q "$(tail -1 $CHAOSKIT_STDOUT)" f', "--offline", "--faults=short-write"),
    ],
    ids=["live", "offline", "verify"],
)
def test_a_write_lost_to_the_kill_that_ends_a_clean_run_is_a_violation(user, checker):
    client = "; ".join(CALL.format(f"; echo {value} >&3; cat <&3") for value in ("one", "two"))
    done = python_server(user, KEEPS_THE_SECOND_IN_MEMORY, client, *checker)
    assert done.status == 1 and "kill:after@write:f#1" in done.findings
    assert user("repro", "kill:after@write:f#1").status == 1


def test_a_removal_lost_to_the_kill_that_ends_a_clean_run_is_a_violation(user):
    server = 'open("pid", "w").close(); value = value if line == b"?\\n" else b""; caller.send(value)'
    observe = CALL.format('; echo "?" >&3; cat <&3')
    done = python_server(user, server, CALL.format("; echo remove >&3; cat <&3"), "--observe", observe, "--faults=kill")
    assert done.status == 1 and any(trial_id.startswith("kill:after@") for trial_id in done.findings)
