"""Says how to install what a target needs, if that is a well-known program and is missing."""

import shutil
from contextlib import suppress
from importlib import util
from pathlib import Path
from tempfile import TemporaryDirectory

from chaoskit import Target

from .targets.rocksdb import Rocksdb

_DEBIAN_PACKAGES = {"redis-server": "redis-server", "etcd": "etcd-server", "postgres": "postgresql"}


def missing_for(target: type[Target]) -> str:
    if Rocksdb in target.__mro__ and not util.find_spec("rocksdict"):
        return "the Python package rocksdict is not installed. Install it beside chaoskit: pip install rocksdict"
    # A target whose command can't even be asked for is told so by its first trial.
    with suppress(Exception), TemporaryDirectory() as directory:
        program = target(Path(directory), 0).command()[0] if target.defines("command") else ""
        if program in _DEBIAN_PACKAGES and not shutil.which(program):
            return f"{program} is not installed. On Debian or Ubuntu: apt install {_DEBIAN_PACKAGES[program]}"
    return ""
