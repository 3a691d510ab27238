"""A server can be tested without a Target, through `check --ready --client`."""

import re
import shlex

import pytest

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
