"""Finds the user that --user names, and hands files over to them."""

import os
import pwd
import stat
from pathlib import Path

from chaoskit.core.errors import UsageError
from chaoskit.interpose.view import User


def user_named(name: str | None, given_as: str = "--user") -> User | None:
    """Gives None if the program is to run as whoever runs chaoskit."""
    if name is None:
        return None
    try:
        entry = pwd.getpwuid(int(name)) if name.isascii() and name.isdigit() else pwd.getpwnam(name)
    except (KeyError, ValueError, OverflowError):
        raise UsageError(f"{given_as} {name!r}: there is no such user on this machine.") from None
    if entry.pw_uid == os.geteuid():
        return None
    if os.geteuid() != 0:
        raise UsageError("--user takes root, since no one else can run a program as another user.")
    groups = dict.fromkeys([entry.pw_gid, *os.getgrouplist(entry.pw_name, entry.pw_gid)])
    return User(entry.pw_name, entry.pw_dir, entry.pw_uid, list(groups))


def can_reach(user: User, directory: Path) -> bool:
    """Goes by the modes of the directory and of those above it."""

    def can_pass(status: os.stat_result) -> bool:
        if status.st_uid == user.uid:
            return bool(status.st_mode & stat.S_IXUSR)
        return bool(status.st_mode & (stat.S_IXGRP if status.st_gid in user.groups else stat.S_IXOTH))

    real = directory.resolve()
    return all(can_pass(each.stat()) for each in (real, *real.parents))


def hand_over(user: User | None, *paths: Path) -> None:
    if user is None:
        return
    try:
        for path in paths:
            os.chown(path, user.uid, user.groups[0], follow_symlinks=False)
    except OSError as error:
        raise UsageError(f"cannot give the scratch directory to {user.name}: {error.strerror}.") from None
