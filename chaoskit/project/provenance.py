"""What a result depends on besides the request."""

import hashlib
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from importlib import util
from pathlib import Path

from chaoskit.core.errors import ToolError
from chaoskit.core.result import Provenance
from chaoskit.interpose.process_tree import native_file


def _build() -> str:
    """A digest of chaoskit's own files, wherever they are installed."""
    cases, package = util.find_spec("chaoskit.cases"), Path(__file__).parent.parent
    files = {*package.rglob("*.py"), *(Path(cases.origin).parent.rglob("*.py") if cases and cases.origin else ())}
    with suppress(ToolError):
        files |= set(native_file("chaoskit-supervisor").parent.iterdir())
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(path.read_bytes()).digest() for path in files))).hexdigest()


def _git(*words: str) -> str | None:
    try:
        done = subprocess.run(["git", "--no-optional-locks", *words], capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout.strip()


def _file_system(directory: Path) -> str:
    device = f"{os.major(number := directory.stat().st_dev)}:{os.minor(number)}"
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
    return next((words[words.index("-") + 1] for words in mounts if words[2] == device), "unknown")


def _fsync_ms(directory: Path) -> float:
    times_ms = []
    with suppress(OSError), tempfile.TemporaryFile(buffering=0, dir=directory) as file:  # the sweep will say why
        for _ in range(3):
            file.write(bytes(4096))
            started = time.monotonic()
            os.fsync(file.fileno())
            times_ms.append((time.monotonic() - started) * 1000)
    return round(statistics.median(times_ms or [0]), 3)


def _stamps(word: str) -> list[tuple[int, int]]:
    status = os.stat(word) if os.path.isfile(word) else None
    return [(status.st_size, status.st_mtime_ns)] if status else []


def provenance(scratch_home: Path, inputs: list[str]) -> Provenance:
    """Untracked files make a tree dirty only if they are among the `inputs`: reports are untracked too."""
    commit = _git("rev-parse", "HEAD")
    own = [path for path in inputs if os.path.isfile(path) and Path(path).resolve().is_relative_to(Path.cwd())]
    changes = commit and [
        _git("status", "--porcelain", "-uno"),
        own and _git("ls-files", "--others", "--exclude-standard", "--", *own),
    ]
    return Provenance(
        commit=commit,
        dirty=any(change is None or change for change in changes or ()),
        build=_build(),
        inputs=hashlib.sha256(ascii([commit and _git("diff", "HEAD"), *map(_stamps, inputs)]).encode()).hexdigest(),
        file_system=_file_system(scratch_home),
        load_average=round(os.getloadavg()[0], 2),
        fsync_ms=_fsync_ms(scratch_home),
    )
