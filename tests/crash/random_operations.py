"""random_operations.py SEED OTHER: does seeded file operations in the working directory, and in one on another disk.

Without OTHER it makes only calls that a FUSE mount sees as they are, one at a time.
"""

import contextlib
import ctypes
import mmap
import os
import random
import sys
import threading

chance = random.Random(sys.argv[1])
libc = ctypes.CDLL(None)
WRITE_AND_WAIT = 7  # These are the three flags of sync_file_range together.


def paths_that(test):
    paths = (os.path.join(parent, name) for parent, directories, files in os.walk(".") for name in directories + files)
    return sorted(path for path in paths if test(path) and not os.path.islink(path))


def a_file():
    return chance.choice(paths_that(os.path.isfile)[:3])


def a_directory():
    return chance.choice([".", *paths_that(os.path.isdir)])


def a_name():
    return os.path.join(a_directory(), chance.choice("abc"))


def place():
    return chance.choice([0, 0, 100, 4096, 5000, 8192, 13000])


def data():
    return bytes([chance.randrange(1, 256)]) * chance.choice([10, 4096, 5000, 9000])


def on(path, act, flags=os.O_RDWR):
    """Opens the path, calls `act` with the descriptor, and closes that."""
    fd = os.open(path, flags, 0o644)
    try:
        act(fd)
    finally:
        os.close(fd)


def store(fd):
    with mmap.mmap(fd, 0) as mapping:
        for _ in range(2):
            mapping[chance.randrange(len(mapping))] ^= chance.randrange(1, 256)
        if chance.random() < 0.5:
            mapping.flush(0, min(len(mapping), 4096))


def replace():
    temporary = os.path.join(a_directory(), "t")
    on(temporary, lambda fd: os.write(fd, data()), os.O_RDWR | os.O_CREAT)
    os.rename(temporary, a_file())


def write_back(fd):
    libc.sync_file_range(fd, ctypes.c_int64(place()), ctypes.c_int64(chance.choice([0, 4096])), WRITE_AND_WAIT)


def write_and_sync(fd):
    os.write(fd, b"x")
    os.fsync(fd)


def commit_journal():
    """Syncs a file outside, as another program might. That promises nothing, and makes half-written states common."""
    on("../bystander", write_and_sync, os.O_RDWR | os.O_CREAT | os.O_APPEND)


def set_time():
    os.utime(a_file(), (0, chance.randrange(1, 1000)))


def beside_a_sync():
    """Goes on while another thread syncs. The program may even end before that sync returns."""
    fd = os.open(chance.choice([a_file(), a_file(), a_directory()]), os.O_RDONLY)
    syncer = threading.Thread(target=chance.choice([os.fsync, os.fdatasync, libc.syncfs]), args=[fd], daemon=True)
    syncer.start()
    do_some(chance.randint(1, 3))
    if chance.random() < 0.7:
        syncer.join()


def change_disk():
    os.chdir(chance.choice(DISKS))


def do_some(count):
    weights, operations = zip(*WEIGHTED, strict=True)
    for operation in chance.choices(operations, weights, k=count):
        with contextlib.suppress(OSError, IndexError, ValueError):  # It may not fit the directory as it is now.
            operation()


DISKS = [os.getcwd(), *sys.argv[2:]]


def off_a_mount(weight):
    return weight if sys.argv[2:] else 0


WEIGHTED = [
    (5, lambda: on(a_file(), lambda fd: os.pwrite(fd, data(), place()))),
    (3, lambda: on(a_file(), lambda fd: os.write(fd, data()), os.O_RDWR | os.O_APPEND)),
    (2, lambda: on(a_file(), lambda fd: os.pwrite(fd, data(), place()), os.O_RDWR | os.O_DSYNC)),
    (2, lambda: on(a_name(), lambda fd: os.write(fd, data()), os.O_RDWR | os.O_CREAT | os.O_TRUNC)),
    (3, lambda: os.truncate(a_file(), place())),
    (1, lambda: on(a_file(), lambda fd: os.posix_fallocate(fd, place(), 5000))),
    (off_a_mount(2), lambda: on(a_file(), store)),
    (3, replace),
    (2, lambda: os.rename(a_file(), a_name())),
    (1, lambda: os.rename(a_directory(), a_name())),
    (1, lambda: os.link(a_file(), a_name())),
    (1, lambda: os.symlink("nowhere/at/all", a_name())),
    (1, lambda: os.unlink(a_file())),
    (1, lambda: os.mkdir(a_name())),
    (1, lambda: os.rmdir(a_directory())),
    (1, lambda: os.chmod(a_file(), chance.choice([0o600, 0o640]))),
    (2, lambda: on(a_file(), os.fsync)),
    (2, lambda: on(a_file(), os.fdatasync)),
    (2, lambda: on(a_directory(), chance.choice([os.fsync, os.fdatasync]), os.O_RDONLY)),
    (off_a_mount(0.2), lambda: on(a_file(), libc.syncfs)),
    (off_a_mount(3), lambda: on(a_file(), write_back)),
    (off_a_mount(3), commit_journal),
    (1, lambda: on(a_file(), lambda fd: os.pwrite(fd, data(), place()), os.O_RDWR | os.O_SYNC)),
    (4, set_time),
    (off_a_mount(3), beside_a_sync),
    (off_a_mount(5), change_disk),
]

do_some(chance.randint(4, 20))
