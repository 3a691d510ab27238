"""The versions that a report names."""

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
