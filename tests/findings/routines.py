"""Makes safe save routines, and plants one mistake in each.

A routine is a list of steps. Each step makes one numbered operation, so a `fix:` can be applied by its numbers.
"""

import os
import re
import zlib
from dataclasses import dataclass, field, replace

NAMES = ["state", "config.json", "index.db", "notes", "save.dat"]


@dataclass(frozen=True)
class Program:
    steps: list
    files: dict  # These are there at the start.
    observe: object = None  # This is given the crash state, as a Tree.
    flaw: str = ""  # This is what the program does wrong about a fault.
    options: dict = field(default_factory=dict)

    def with_fix(self, fix, *, late):
        """Applies a `fix:`. A sync goes to the start of its range, or if `late` to the end."""
        steps = [(float(number), step) for number, step in enumerate(self.steps, 1)]
        for part in fix.split("; "):
            if moved := re.fullmatch(r"move (.*) to after (\d+) \(.*\)", part):
                for number in map(int, moved[1].split(" and ")):
                    steps[number - 1] = int(moved[2]) + 0.5, self.steps[number - 1]
                continue
            sync = re.fullmatch(r"fsync (?:the directory ?)?(\S*) after (\d+) and before (\d+)", part)
            assert int(sync[2]) < int(sync[3]), fix
            steps.append((int(sync[3]) - 0.5 if late else int(sync[2]) + 0.5, ("fsync", sync[1] or ".")))
        return replace(self, steps=[step for _, step in sorted(steps, key=lambda each: each[0])])


def writes(chance, name, at_least=1):
    sizes = [chance.choice([7, 300, 4096, 5000]) for _ in range(chance.randint(at_least, 3))]
    return [("write", name, bytes(chance.choices(b"abcdefgh", k=size))) for size in sizes]


def atomic_replace(chance, mistake):
    directory = chance.choice([".", "sub"])
    name = os.path.normpath(f"{directory}/{chance.choice(NAMES)}")
    temporary = chance.choice([f"{name}.tmp", os.path.normpath(f"{directory}/.new")])
    files = {name: b"old content", "sub/keep": b"kept"}
    data = writes(chance, temporary, at_least=2 if mistake in ("syncs-too-early", "renames-too-early") else 1)
    create, chmod = ("create", temporary, 0o644), ("chmod", temporary, 0o600)
    sync, rename, sync_directory = ("fsync", temporary), ("rename", temporary, name), ("fsync", directory)
    in_place = [("write", name, step[2]) for step in data]
    steps = {
        "no-file-sync": [create, chmod, *data, rename, sync_directory],
        "syncs-too-early": [create, chmod, *data[:-1], sync, data[-1], rename, sync_directory],
        "syncs-too-late": [create, chmod, *data, rename, sync, sync_directory],
        "no-directory-sync": [create, chmod, *data, sync, rename],
        "directory-sync-too-early": [create, chmod, *data, sync, sync_directory, rename],
        "wrong-directory": [create, chmod, *data, sync, rename, ("fsync", "other")],
        "removes-first": [create, chmod, *data, sync, ("unlink", name), rename, sync_directory],
        "in-place": [("truncate", name), *in_place, ("fsync", name), sync_directory],
        "final-name": [("create", name), *in_place, ("fsync", name), sync_directory],
        "chmod-too-late": [create, *data, sync, rename, chmod, sync, sync_directory],
        "renames-too-early": [create, chmod, *data[:-1], rename, data[-1], sync, sync_directory],
    }.get(mistake, [create, chmod, *data, sync, rename, sync_directory])
    if mistake == "final-name":
        del files[name]

    def observe(tree):
        return tree.node_at(name) and (tree.file_at(name).read(), tree.modes[tree.node_at(name)])

    needs_a_checker = mistake == "chmod-too-late" or chance.random() < 0.3
    return Program([*steps, ("print", "saved")], files, observe if needs_a_checker else None, flaw=mistake)


def several_files(chance, mistake):
    """Each file stands alone, and all are saved by the same code."""
    steps, names = [], chance.sample(NAMES, 3)
    for name in names:
        temporary = f"{name}.tmp"
        sync = [] if mistake == "no-sync-in-a-loop" else [("fsync", temporary)]
        steps += [("create", temporary), writes(chance, temporary)[0], *sync, ("rename", temporary, name)]
    if mistake == "in-place-in-a-loop":
        steps = [step for name in names for step in [("truncate", name), writes(chance, name)[0], ("fsync", name)]]
    options = {"per_file": mistake != "one-by-one"}
    return Program([*steps, ("fsync", "."), ("print", "saved")], dict.fromkeys(names, b"old"), options=options)


def log(chance, mistake):
    name, steps = chance.choice(["wal", "sub/journal"]), []
    for number in range(chance.randint(1, 3)):
        text = f"record{number} {'x' * chance.choice([1, 200, 5000])}".encode()
        write = ("write", name, b"%08x %s\n" % (zlib.crc32(text), text))
        sync, ack = ("fsync", name), ("print", f"saved record{number}")
        orders = {"no-log-sync": [write, ack], "acks-then-syncs": [write, ack, sync], "acks-first": [ack, write, sync]}
        steps += orders.get(mistake, [write, sync, ack])

    def observe(tree):
        records = []
        for line in filter(None, tree.file_at(name).read().split(b"\n")):
            if line[:8] != b"%08x" % zlib.crc32(line[9:]):
                assert mistake != "trusts-the-tail"
                break
            records.append(line[9:20].decode())
        return records

    return Program(steps, {name: b""}, observe, options={"ack": r"saved (\w+)"})


def blob_and_pointer(chance, mistake):
    old, new = (f"blobs/{chance.randrange(16**8):08x}" for _ in range(2))
    blob = [("create", new), *writes(chance, new)]
    sync = [("fsync", new), ("fsync", "blobs")]
    pointer = [("create", "HEAD.tmp"), ("write", "HEAD.tmp", new.encode()), ("fsync", "HEAD.tmp")]
    switch, tidy = [("rename", "HEAD.tmp", "HEAD"), ("fsync", ".")], [("unlink", old)]
    steps = {
        "blob-not-synced": [*blob, ("fsync", "blobs"), *pointer, *switch, *tidy],
        "pointer-first": [*pointer, *switch, *blob, *sync, *tidy],
        "prunes-first": [*blob, *sync, *pointer, *tidy, *switch],
    }.get(mistake, [*blob, *sync, *pointer, *switch, *tidy])

    def observe(tree):
        return tree.file_at(tree.file_at("HEAD").read().decode()).read()

    return Program([*steps, ("print", "saved")], {"HEAD": old.encode(), old: b"old"}, observe)


def compaction(chance, mistake):
    """The snapshot counts only once the log is gone."""
    sync = [] if mistake == "snapshot-not-synced" else [("fsync", "snapshot")]
    steps = [("create", "snapshot"), *writes(chance, "snapshot"), *sync, ("fsync", "."), ("unlink", "log")]
    if mistake == "lock-file":
        steps = [("create", "lock"), *steps, ("unlink", "lock")]

    def observe(tree):
        assert not tree.node_at("lock")
        return tree.file_at("log" if tree.node_at("log") else "snapshot").read()

    return Program([*steps, ("fsync", "."), ("print", "saved")], {"log": b"old"}, observe)


# Each mistake has its routine, its cause, and whether a tested fix is due.
MISTAKES = {
    "no-file-sync": (atomic_replace, "rename-before-sync", True),
    "syncs-too-early": (atomic_replace, "rename-before-sync", True),
    "syncs-too-late": (atomic_replace, "rename-before-sync", True),
    "no-directory-sync": (atomic_replace, "directory-not-synced", True),
    "directory-sync-too-early": (atomic_replace, "directory-not-synced", True),
    "wrong-directory": (atomic_replace, "directory-not-synced", True),
    "removes-first": (atomic_replace, "removed-before-replaced", False),
    "in-place": (atomic_replace, "overwrite-in-place", False),
    "final-name": (atomic_replace, "partial-file", False),
    "chmod-too-late": (atomic_replace, "attributes-set-late", True),
    "renames-too-early": (atomic_replace, "renamed-before-written", True),
    "ignores-errors": (atomic_replace, "error-ignored", False),
    "ignores-short-writes": (atomic_replace, "short-write-ignored", False),
    "retries-fsync": (atomic_replace, "failed-sync-trusted", False),
    "no-sync-in-a-loop": (several_files, "rename-before-sync", True),
    "in-place-in-a-loop": (several_files, "overwrite-in-place", False),
    "one-by-one": (several_files, "files-change-together", False),
    "no-log-sync": (log, "ack-before-sync", True),
    "acks-then-syncs": (log, "ack-before-sync", True),
    "acks-first": (log, "ack-before-write", True),
    "trusts-the-tail": (log, "torn-append", False),
    "blob-not-synced": (blob_and_pointer, "reference-before-target", True),
    "pointer-first": (blob_and_pointer, "reference-before-target", True),
    "prunes-first": (blob_and_pointer, "removed-before-replaced", True),
    "snapshot-not-synced": (compaction, "removed-before-synced", True),
    "lock-file": (compaction, "leftover-file", False),
}
