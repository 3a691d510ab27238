"""Holds the models against real file systems. As root: python tests/crash/real_kernel.py COUNT [FIRST_SEED [NAME...]]

Each sequence is recorded on two loop devices, whose file systems are then shut down without flushing their logs.
"""

import ctypes
import fcntl
import itertools
import os
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from chaoskit.core.content import Content
from chaoskit.core.op import ROOT_NODE
from chaoskit.core.result import Model
from chaoskit.core.run import Start
from chaoskit.core.timeline import timeline
from chaoskit.core.tree import summary
from chaoskit.crash.choices import independent_sequences
from chaoskit.crash.moments import Moment, unsynced_at
from chaoskit.crash.unsynced import Part
from chaoskit.interpose.interposers import start_process_tree
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.interpose.view import View, Volume
from chaoskit.report.findings import timeline_lines
from chaoskit.system import disk
from chaoskit.workload.batch import BatchWorkload

MKFS_EXT4 = ["mkfs.ext4", "-q", "-b4096", "-O^fast_commit"]  # With fast_commit, some crash images do not mount.
FILE_SYSTEMS = {
    "ext4": (MKFS_EXT4, "loop", "linux"),
    "ext4-noauto_da_alloc": (MKFS_EXT4, "loop,noauto_da_alloc", "linux"),
    "xfs": (["mkfs.xfs", "-q"], "loop", "linux"),
    "btrfs": (["mkfs.btrfs", "-q"], "loop", "btrfs"),
}
SHUTDOWN = 0x8004587D  # This ioctl is EXT4_IOC_SHUTDOWN, XFS_IOC_GOINGDOWN and BTRFS_IOC_SHUTDOWN alike.
NOLOGFLUSH = 2
CLONE_NEWNS = 0x20000
# A trace knows a file by its inode number alone, since chaoskit keeps all its copies on one file system. So the second
# disk has one group of inodes, and its low numbers are used up.
USED_UP_INODES = 3000
SEQUENCES_FOR_AN_IMAGE = 100  # btrfs never uses a number again, and must not count up to those.
SET_TIMES_END_NS = 10**12  # The program sets only times before this one, and the kernel stamps none.


@contextmanager
def mounted(image, options):
    point = image.with_suffix(".mount")
    point.mkdir(exist_ok=True)
    subprocess.run(["mount", "-o", options, image, point], check=True)
    try:
        yield point
    finally:
        subprocess.run(["umount", point], check=True)


def make_image(path, mkfs, size_bytes):
    with path.open("wb") as file:
        file.truncate(size_bytes)
    subprocess.run([*mkfs, path], check=True, stdout=subprocess.DEVNULL)
    return path


def load(directory, other):
    """Reads both directories into one tree. `disk` looks for the second beside the first, where a link is put."""
    link = disk.copies_of([str(other)], directory)[str(other)]
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(other)
    return disk.load(directory, [str(other)])


def run_and_cut_power(directory, other, seed, *, holds_syncs):
    for each in (directory, other):
        (each / "d").mkdir(parents=True)
        for name, data in (("a", b"o" * 5000), ("d/b", b"p" * 9000)):
            (each / name).write_bytes(data)
            os.utime(each / name, (0, 0))
    start = Start(directory, *load(directory, other))
    subprocess.run(["sync", "--file-system", directory, other], check=True)
    command = [sys.executable, "-IS", str(Path(__file__).resolve().with_name("random_operations.py")), seed, str(other)]
    view = View(scratch=other.parent, ignored=["**/bystander"], volumes=[Volume(str(other))])
    launcher = SimpleNamespace(root=Path(tempfile.gettempdir()), launch=start_process_tree)
    workload = BatchWorkload()
    with Recording(launcher, command, start, os.environ, RecordingOptions(holds_syncs=holds_syncs), view) as recording:
        workload.start(recording)
        run = workload.finish(recording, 60)
    assert run.history.exit_status == 0, run.errors
    replayed, left = run.trace.final, disk.load(directory, [str(other)])[0]
    assert not replayed.differences(left), f"{seed}\n{describe(run.trace, left)}"
    assert times_in(replayed) == times_in(left), f"{seed}\n{describe(run.trace, left)}"
    for each in (directory, other):
        fd = os.open(each, os.O_RDONLY)
        try:
            fcntl.ioctl(fd, SHUTDOWN, struct.pack("I", NOLOGFLUSH))
        finally:
            os.close(fd)
    return run.trace


def times_in(tree):
    return {path: tree.attributes_of(tree.node_at(path)).time_ns for path in tree.files()}


def crash_states(name, seeds):
    """Yields each seed with its trace and the directories that the kernel has recovered."""
    mkfs, options, _ = FILE_SYSTEMS[name]
    with tempfile.TemporaryDirectory() as home:
        second = make_image(Path(home, "second"), [*MKFS_EXT4, "-N4096"], 100 << 20)
        with mounted(second, "loop") as point:
            for number in ("made", *range(USED_UP_INODES)):
                (point / str(number)).touch()
        for count, seed in enumerate(seeds):
            if count % SEQUENCES_FOR_AN_IMAGE == 0:
                first = make_image(Path(home, "first"), mkfs, 512 << 20)
            with mounted(first, options) as one, mounted(second, "loop") as two:
                trace = run_and_cut_power(one / "data", two / "data", f"{name} {seed}", holds_syncs=seed % 4 == 0)
            with mounted(first, options) as one, mounted(second, "loop") as two:
                real = load(one / "data", two / "data")[0]
                disk.remove(one / "data")
                disk.remove(two / "data")
            yield seed, trace, real


def listing(tree, volume):
    """Gives one disk's part of a tree. Of a time that the kernel has stamped, it says only that."""
    first_paths = {}
    lines = []
    for path, node in tree.walk_below([ROOT_NODE, *tree.volumes.values()][volume]):
        body, time_ns = tree.bodies[node], tree.attributes_of(node).time_ns or 0
        set_time_ns = time_ns if isinstance(body, Content) and time_ns < SET_TIMES_END_NS else None
        lines.append((path, first_paths.setdefault(node, path), tree.modes[node], summary(body), set_time_ns))
    return lines


def is_allowed(trace, real, model="linux"):
    """`model` is that of the first disk. The second is always ext4."""
    models = [model, *["linux"] * len(real.volumes)]
    end = Moment(len(trace.ops))
    return all(is_allowed_on(volume, unsynced_at(trace, Model(name), end), real) for volume, name in enumerate(models))


def losses_among(sequences):
    """Yields each way to lose some tail of each sequence."""
    for tails in itertools.product(*([each[kept:] for kept in range(len(each) + 1)] for each in sequences)):
        yield [change for tail in tails for change in tail]


def is_allowed_on(volume, unsynced, real):
    """Looks for a state of the model that equals `real` on one disk. Sizes and blocks are sought one by one."""
    sequences = [each for each in independent_sequences(unsynced) if each and each[0].op.volume == volume]
    metadata = [each for each in sequences if each[0].is_metadata]
    times = [time for time in unsynced.times if time.op.volume == volume]
    of_each_file = [[time for time in times if time.op.node == node] for node in {time.op.node for time in times}]
    times_in_order = [times] if unsynced.orders_times else of_each_file
    files = real.files()

    def fits(lost, change):
        """Says whether this loss leaves the size, or the block, that `change` is about as the kernel has left it."""
        tree = unsynced.tree(frozenset(lost))
        path = next((path for path, node in tree.walk() if node == change.op.node), None)
        wanted = files.get(path)
        if not isinstance(wanted, Content):
            return True
        found = tree.bodies[change.op.node]
        if change.part is Part.SIZE:
            return found.size == wanted.size
        return found.read(change.number, 4096) == wanted.read(change.number, 4096)

    data = (sequence for sequence in sequences if not sequence[0].is_metadata)
    sizes_first = sorted(data, key=lambda sequence: sequence[0].part is not Part.SIZE)
    wanted_names = [line[:3] for line in listing(real, volume)]
    for lost in losses_among(metadata):
        if [line[:3] for line in listing(unsynced.tree(frozenset(lost)), volume)] != wanted_names:
            continue
        for sequence in sizes_first:
            tails = (sequence[count:] for count in range(len(sequence) + 1))
            lost += next((tail for tail in tails if fits([*lost, *tail], sequence[0])), [])
        trees = (unsynced.tree(frozenset([*lost, *lost_times])) for lost_times in losses_among(times_in_order))
        if any(listing(tree, volume) == listing(real, volume) for tree in trees):
            return True
    return False


def describe(trace, real):
    lines = timeline_lines(timeline(trace.ops, {}, whole=True))
    for path, node in real.walk():
        body = real.bodies[node]
        blocks = [dict(Counter(body.read(at, 4096))) for at in range(0, getattr(body, "size", 0), 4096)]
        lines.append(f"found {path} {real.modes[node]:o} {real.attributes_of(node).time_ns} {blocks}")
    return "\n".join(lines)


def main(count, first_seed=0, names=tuple(FILE_SYSTEMS)):
    outside = 0
    for number, name in enumerate(names):
        tally = Counter()
        for seed, trace, real in crash_states(name, range(first_seed + number, first_seed + count, len(names))):
            if not is_allowed(trace, real, FILE_SYSTEMS[name][2]):
                print(f"{name}, seed {seed}:\n{describe(trace, real)}\n")
                tally["outside the model"] += 1
            else:
                tally["lost something" if real.digest() != trace.final.digest() else "lost nothing"] += 1
            tally["with a change beside a sync"] += any(op.changes and op.overtakes_a_sync for op in trace.ops)
        print(f"{name}: {dict(tally)}")
        outside += tally["outside the model"]
    print(f"{outside} of {count} real crash states lie outside the model")
    return bool(outside)


if __name__ == "__main__":
    # Any namespace that another process makes meanwhile would keep our mounts alive, in their shut-down state.
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    sys.exit(main(*map(int, sys.argv[1:3]), *filter(None, [sys.argv[3:]])))
