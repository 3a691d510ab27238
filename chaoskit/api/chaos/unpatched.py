"""Lets chaoskit read the disk while a test's fixtures still have `open` or a function of `os` patched."""

import builtins
import io
import os
import pathlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest import mock

# This module is loaded before the first test, so these are the real things.
_ORIGINALS = [
    (owner, name, value)
    for owner in (builtins, io, os, os.path, pathlib.Path, socket, subprocess, tempfile, time)
    for name, value in vars(owner).items()
    if callable(value)
]


@contextmanager
def unpatched() -> Iterator[None]:
    with ExitStack() as patches:
        for owner, name, value in _ORIGINALS:
            if vars(owner).get(name) is not value:
                patches.enter_context(mock.patch.object(owner, name, value, create=True))
        yield
