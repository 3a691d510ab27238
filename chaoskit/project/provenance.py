"""Finds what a result depends on besides its request: the code that was tested, chaoskit's build, and the machine.

This is taken before the pipeline starts, and goes into the report. `--resume`, `merge` and `signoff` compare it.
"""

import hashlib
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import util
from pathlib import Path

from chaoskit.core.errors import ToolError
from chaoskit.core.result import Provenance
from chaoskit.interpose.native_files import native_file

_FSYNC_SAMPLES = 3


def provenance(scratch_home: Path, inputs: list[str]) -> Provenance:
    """`inputs` are the words of the request that may name files of the program. Any other word is ignored."""
    commit = _git("rev-parse", "HEAD")
    uncommitted_changes = _git("diff", "HEAD") if commit else None
    return Provenance(
        commit=commit,
        dirty=_is_dirty(inputs) if commit else False,
        build=_build_digest(),
        inputs=_inputs_digest(uncommitted_changes, inputs),
        file_system=_file_system(scratch_home),
        load_average=round(os.getloadavg()[0], 2),
        fsync_ms=_fsync_ms(scratch_home),
    )


def _git(*words: str) -> str | None:
    """Gives what git prints, or None if git fails or is not installed."""
    try:
        done = subprocess.run(["git", "--no-optional-locks", *words], capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def _is_dirty(inputs: Sequence[str]) -> bool:
    """Says whether the working tree differs from its commit. If git cannot tell, it is taken to differ.

    An untracked file counts only if it is among the inputs, because the reports of earlier runs are untracked too.
    """
    if _git("status", "--porcelain", "-uno") != "":
        return True
    files_here = [word for word in inputs if os.path.isfile(word) and Path(word).resolve().is_relative_to(Path.cwd())]
    if not files_here:
        return False
    return _git("ls-files", "--others", "--exclude-standard", "--", *files_here) != ""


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
