"""The fixture that starts `chaoskit mount`."""

import signal
from contextlib import ExitStack
from functools import partial

import pytest

from chaoskit.interpose.fuse.mounts import mounts


@pytest.fixture
def mounted(user):
    def start(*options, on_hangup=signal.SIG_DFL, names=("real", "the mount")):
        real, mountpoint = (user.home / name for name in names)
        real.mkdir()
        mountpoint.mkdir()
        # Otherwise the server would inherit an ignored SIGHUP from tests that run under nohup.
        set_hangup = partial(signal.signal, signal.SIGHUP, on_hangup)
        server = resources.enter_context(user.start("mount", *options, *names, preexec_fn=set_hangup))
        resources.callback(server.terminate)
        assert "mounted on" in server.stdout.readline(), server.stderr.read()
        return server, real, mountpoint

    with ExitStack() as resources:
        yield start
    assert not [mountpoint for mountpoint in mounts() if mountpoint.parent == user.home]
