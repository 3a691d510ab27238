"""Finds the programs and libraries that are built from faults/. Whatever starts or preloads one asks here."""

from functools import cache
from importlib import metadata
from pathlib import Path

from chaoskit.core.errors import ToolError


@cache
def native_file(name: str) -> Path:
    """Gives a built file's path. `__file__` won't do, as an editable install keeps those apart from the source."""
    path = Path(str(metadata.distribution("chaoskit").locate_file(f"chaoskit/interpose/native/{name}")))
    if not path.exists():
        raise ToolError(f"{name} is not built. Install chaoskit with pip, on Linux, with a C compiler.")
    return path
