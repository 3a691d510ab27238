"""The versions of chaoskit, Python and the kernel, which the trial loop puts into each report."""

import platform
from functools import cache
from importlib import metadata


@cache
def versions() -> dict[str, str]:
    return {
        "chaoskit": metadata.version("chaoskit"),
        "python": platform.python_version(),
        "kernel": f"{platform.system()} {platform.release()} {platform.machine()}",
    }
