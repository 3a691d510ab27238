"""The environment variables that a `check` gives the program and its helpers."""

import os
import site
from pathlib import Path

from chaoskit.interpose.view import User

# With --home these lead below the directory under test, to where they would lead by default in a real home.
XDG_DIRECTORIES = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}


def inherited(origin: Path, user: User | None) -> dict[str, str]:
    """Gives the user's own environment, such that programs and Python modules are found as from `origin`."""

    def made_absolute(search_path: str) -> list[str]:
        return [str(origin / entry) for entry in search_path.split(":") if entry]

    env = os.environ | {
        "PATH": ":".join(made_absolute(os.environ.get("PATH", os.defpath))),
        "PYTHONPATH": ":".join([*made_absolute(os.environ.get("PYTHONPATH", "")), str(origin)]),
        # A cache beside the user's script would be a change to their directory.
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    if user is None:
        return env
    shared = {name: value for name, value in env.items() if name not in (*XDG_DIRECTORIES, "XDG_RUNTIME_DIR")}
    return shared | {"HOME": user.home, "USER": user.name, "LOGNAME": user.name}


def leading_home(directory: Path, temporary: Path) -> dict[str, str]:
    """Gives what --home adds. Python still finds the packages that are installed in the real home."""
    xdg = {name: str(directory / path) for name, path in XDG_DIRECTORIES.items()}
    return xdg | {"HOME": str(directory), "XDG_RUNTIME_DIR": str(temporary), "PYTHONUSERBASE": site.getuserbase()}
