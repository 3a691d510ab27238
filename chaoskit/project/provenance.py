"""Finds what a result depends on besides its request: the code that was tested, chaoskit's build, and the machine.

This is taken before the pipeline starts, and goes into the report. `--resume`, `merge` and `signoff` compare it.
"""

import hashlib
import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import util
from pathlib import Path

from chaoskit.core.errors import ToolError
from chaoskit.core.result import Provenance
from chaoskit.interpose.native_files import native_file
from chaoskit.project.git import Checkout

_FSYNC_SAMPLES = 3


def provenance(
    scratch_home: Path, inputs: Sequence[str], checkout: Checkout | None = None, outputs: Sequence[str] = ()
) -> Provenance:
    """`inputs` are the files of the program that are known before it runs. The `outputs` are about to be written."""
    checkout = checkout or Checkout.here()
    uncommitted = checkout.uncommitted(list(map(checkout.name_of, inputs)), list(map(checkout.name_of, outputs)))
    return Provenance(
        commit=checkout.commit,
        dirty=bool(uncommitted),
        uncommitted=uncommitted,
        build=_build_digest(),
        inputs=_inputs_digest(checkout.changes(), inputs),
        checkout=str(checkout.root),
        directory=checkout.name_of("."),
        file_system=_file_system(scratch_home),
        load_average=round(os.getloadavg()[0], 2),
        fsync_ms=_fsync_ms(scratch_home),
    )


def _inputs_digest(uncommitted_changes: str | None, inputs: Sequence[str]) -> str:
    stamps = [_size_and_time(word) for word in inputs]
    return hashlib.sha256(ascii([uncommitted_changes, *stamps]).encode()).hexdigest()


def _size_and_time(word: str) -> list[tuple[int, int]]:
    """Gives the size and modification time of the file that the word names. The list is empty if it names none."""
    if not os.path.isfile(word):
        return []
    status = os.stat(word)
    return [(status.st_size, status.st_mtime_ns)]


def _build_digest() -> str:
    """Gives a digest of chaoskit's own files. It does not depend on where they are installed."""
    package = Path(__file__).parent.parent
    files = set(package.rglob("*.py"))
    # In an editable install, the cases and the native programs lie outside the package's directory.
    cases = util.find_spec("chaoskit.cases")
    if cases and cases.origin:
        files.update(Path(cases.origin).parent.rglob("*.py"))
    with suppress(ToolError):
        files.update(native_file("chaoskit-supervisor").parent.iterdir())
    file_digests = sorted(hashlib.sha256(path.read_bytes()).digest() for path in files)
    return hashlib.sha256(b"".join(file_digests)).hexdigest()


def _file_system(directory: Path) -> str:
    """Gives the type of the directory's file system, such as ext4."""
    device_number = directory.stat().st_dev
    device = f"{os.major(device_number)}:{os.minor(device_number)}"
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        # The third field is the mount's device, and the type follows a lone "-". See proc_pid_mountinfo(5).
        fields = line.split()
        if fields[2] == device:
            return fields[fields.index("-") + 1]
    return "unknown"


def _fsync_ms(directory: Path) -> float:
    """Measures how long it takes to sync one block in the directory."""
    times_ms = []
    # If the directory cannot be written, the sweep will fail there too, and say why.
    with suppress(OSError), tempfile.TemporaryFile(buffering=0, dir=directory) as file:
        for _ in range(_FSYNC_SAMPLES):
            file.write(bytes(4096))
            started = time.monotonic()
            os.fsync(file.fileno())
            times_ms.append((time.monotonic() - started) * 1000)
    return round(statistics.median(times_ms), 3) if times_ms else 0
