"""Holds the `linux` model against real file systems. As root: python tests/crash/real_kernel.py SEQUENCES

Each sequence is recorded on a loop device, whose file system is then shut down without flushing its log.
"""

import fcntl
import os
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from chaoskit.core.content import Content
from chaoskit.core.result import Model
from chaoskit.core.run import Volume
from chaoskit.core.timeline import timeline
from chaoskit.crash.choices import independent_sequences
from chaoskit.crash.moments import Moment, unsynced_at
from chaoskit.crash.unsynced import Part
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.report.findings import timeline_lines
from chaoskit.system import disk
from chaoskit.system.scratch import Scratch
from chaoskit.workload.batch import BatchWorkload

MKFS_EXT4 = ["mkfs.ext4", "-q", "-b4096", "-O^fast_commit"]  # With fast_commit, some crash images do not mount.
FILE_SYSTEMS = {
    "ext4": (MKFS_EXT4, "loop"),
    "ext4-noauto_da_alloc": (MKFS_EXT4, "loop,noauto_da_alloc"),
    "xfs": (["mkfs.xfs", "-q"], "loop"),
}
SHUTDOWN = 0x8004587D  # This ioctl is EXT4_IOC_SHUTDOWN and XFS_IOC_GOINGDOWN alike.
NOLOGFLUSH = 2


@contextmanager
def mounted(image, options):
    point = image.with_name("mount")
    point.mkdir(exist_ok=True)
    subprocess.run(["mount", "-o", options, image, point], check=True)
    try:
        yield point
    finally:
        subprocess.run(["umount", point], check=True)


def run_and_cut_power(directory, seed):
    (directory / "d").mkdir(parents=True)
    (directory / "a").write_bytes(b"o" * 5000)
    (directory / "d/b").write_bytes(b"p" * 9000)
    subprocess.run(["sync", "--file-system", directory], check=True)
    command = [sys.executable, "-IS", str(Path(__file__).resolve().with_name("random_operations.py")), seed]
    volume = Volume(directory, *disk.load(directory))
    workload = BatchWorkload()
    with Scratch() as scratch, Recording(scratch, command, volume, os.environ, RecordingOptions()) as recording:
        workload.start(recording)
        run = workload.finish(recording, 60)
    assert run.history.exit_status == 0, run.errors
    replayed, left = run.trace.final, disk.scan(directory)[0]
    assert not replayed.differences(left), f"{seed}\n{describe(run.trace, left)}"
    fd = os.open(directory, os.O_RDONLY)
    try:
        fcntl.ioctl(fd, SHUTDOWN, struct.pack("I", NOLOGFLUSH))
    finally:
        os.close(fd)
    return run.trace


def crash_states(name, seeds):
    """Yields each seed with its trace and the directory that the kernel has recovered."""
    mkfs, options = FILE_SYSTEMS[name]
    with tempfile.TemporaryDirectory() as home:
        image = Path(home, "image")
        with image.open("wb") as file:
            file.truncate(512 << 20)
        subprocess.run([*mkfs, image], check=True)
        for seed in seeds:
            with mounted(image, options) as point:
                trace = run_and_cut_power(point / "data", f"{name} {seed}")
            with mounted(image, options) as point:
                real = disk.load(point / "data")[0]
                disk.remove(point / "data")
            yield seed, trace, real


def is_allowed(trace, real):
    """Looks for a state that exploration can reach and that equals `real`. Sizes and blocks are sought one by one."""
    unsynced = unsynced_at(trace, Model("linux"), Moment(len(trace.ops)))
    metadata, *data_sequences = independent_sequences(unsynced)
    files = real.files()

    def fits(lost, change):
        """Says whether this loss leaves the size, or the block, that `change` is about as the kernel has left it."""
        tree = unsynced.tree(lost)
        path = next((path for path, node in tree.walk() if node == change.op.node), None)
        wanted = files.get(path)
        if not isinstance(wanted, Content):
            return True
        found = tree.bodies[change.op.node]
        if change.part is Part.SIZE:
            return found.size == wanted.size
        return found.read(change.number, 4096) == wanted.read(change.number, 4096)

    sizes_first = sorted(data_sequences, key=lambda sequence: sequence[0].part is not Part.SIZE)
    for kept in range(len(metadata) + 1):
        lost = list(metadata[kept:])
        for sequence in sizes_first:
            tails = (sequence[count:] for count in range(len(sequence) + 1))
            lost += next((tail for tail in tails if fits([*lost, *tail], sequence[0])), [])
        if unsynced.tree(lost).digest() == real.digest():
            return True
    return False


def describe(trace, real):
    lines = timeline_lines(timeline(trace.ops, {}, whole=True))
    for path, node in real.walk():
        body = real.bodies[node]
        blocks = [dict(Counter(body.read(at, 4096))) for at in range(0, getattr(body, "size", 0), 4096)]
        lines.append(f"found {path} {real.modes[node]:o} {blocks}")
    return "\n".join(lines)


def main(count):
    outside = 0
    for number, name in enumerate(FILE_SYSTEMS):
        tally = Counter()
        for seed, trace, real in crash_states(name, range(number, count, len(FILE_SYSTEMS))):
            if not is_allowed(trace, real):
                print(f"{name}, seed {seed}:\n{describe(trace, real)}\n")
                tally["outside the model"] += 1
            else:
                tally["lost something" if real.digest() != trace.final.digest() else "lost nothing"] += 1
        print(f"{name}: {dict(tally)}")
        outside += tally["outside the model"]
    print(f"{outside} of {count} real crash states lie outside the model")
    return bool(outside)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
