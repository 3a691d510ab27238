"""Saves and loads the reference store's checkpoints.

Each checkpoint is a numbered generation: a directory of blobs, with a manifest of their digests. The file CURRENT
points to the generation that counts. Nothing is pointed to before it is durable, and nothing is removed while it may
be pointed to.
"""

import errno
import hashlib
import json
import os
import re
import shutil
from typing import NamedTuple

from chaoskit.refstore.errors import Corrupt
from chaoskit.refstore.files import Files

BLOB_COUNT = 2


class Entry(NamedTuple):
    value: str
    version: int  # This counts how often the key has been written.


class Snapshot(NamedTuple):
    """The store's whole state, as one generation holds it."""

    generation: int
    covered: int  # This is the number of the last log record that the snapshot includes.
    entries: dict[str, Entry]
    receipts: dict[str, int]  # This maps each delivered id to the number of the record that it made.


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _split_into_blobs(entries: dict[str, Entry]) -> dict[str, bytes]:
    """Deals the entries out to the blobs in turn, and returns the content of each blob by its file name."""
    items = sorted(entries.items())
    return {f"{index}.json": json.dumps(dict(items[index::BLOB_COUNT])).encode() for index in range(BLOB_COUNT)}


class Checkpoints:
    """The directory `checkpoints`, and the pointer CURRENT."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._root = files.root

    def load(self) -> Snapshot:
        """Reads the generation that CURRENT points to. Before the first checkpoint that is an empty generation 0."""
        if not (self._root / "CURRENT").exists():
            return Snapshot(generation=0, covered=0, entries={}, receipts={})
        pointer = re.fullmatch(rb"([0-9]+) ([0-9a-f]{64})\n", (self._root / "CURRENT").read_bytes())
        if not pointer:
            raise Corrupt("CURRENT is damaged")
        generation = int(pointer[1])
        manifest_digest = pointer[2].decode()
        directory = f"checkpoints/gen-{generation}"
        manifest = json.loads(self._read_verified(f"{directory}/manifest.json", manifest_digest))
        entries: dict[str, Entry] = {}
        for name, digest in manifest["blobs"].items():
            blob = json.loads(self._read_verified(f"{directory}/blobs/{name}", digest))
            entries |= {key: Entry(*entry) for key, entry in blob.items()}
        return Snapshot(generation, manifest["covered"], entries, manifest["receipts"])

    def _read_verified(self, name: str, digest: str) -> bytes:
        try:
            data = (self._root / name).read_bytes()
        except FileNotFoundError:
            raise Corrupt(f"{name} is missing") from None
        if _digest(data) != digest:
            raise Corrupt(f"{name} does not match its digest")
        return data

    def _generations_by_directory(self) -> dict[str, int]:
        """Lists the generations on disk, including those that were staged and never finished."""
        matches = (re.fullmatch(r"(?:gen|staging)-([0-9]+)", name) for name in os.listdir(self._root / "checkpoints"))
        return {match[0]: int(match[1]) for match in matches if match}

    def next_generation(self) -> int:
        """Returns an unused number. A failed attempt keeps its number and its files, as CURRENT may lead to them."""
        return max(self._generations_by_directory().values(), default=0) + 1

    def save(self, snapshot: Snapshot) -> None:
        """Builds the generation in a staging directory, gives that its final name, and then points CURRENT to it."""
        staging = f"checkpoints/staging-{snapshot.generation}"
        final = f"checkpoints/gen-{snapshot.generation}"
        blobs = _split_into_blobs(snapshot.entries)
        digests = {name: _digest(blob) for name, blob in blobs.items()}
        manifest = json.dumps({"covered": snapshot.covered, "blobs": digests, "receipts": snapshot.receipts}).encode()

        os.mkdir(self._root / staging)
        os.mkdir(self._root / staging / "blobs")
        self.write_blobs(staging, blobs)
        self._files.write_new(f"{staging}/manifest.json", manifest)
        self._files.sync_directory(staging)
        os.rename(self._root / staging, self._root / final)
        self._files.sync_directory("checkpoints")
        self._point_to(f"{snapshot.generation} {_digest(manifest)}\n".encode())

    def write_blobs(self, directory: str, blobs: dict[str, bytes]) -> None:
        """Makes the blobs and their names durable, in the directory of one generation."""
        for name, blob in blobs.items():
            self._files.write_new(f"{directory}/blobs/{name}", blob)
        self._files.sync_directory(f"{directory}/blobs")

    def _point_to(self, pointer: bytes) -> None:
        self._files.replace("CURRENT", pointer)
        # Pruning can't be undone, so first make sure that the pointer is ours.
        if (self._root / "CURRENT").read_bytes() != pointer:
            raise OSError(errno.EIO, "CURRENT does not read back as it was written")

    def prune(self, generation: int) -> None:
        """Removes the generations that are older than this one."""
        for name, number in sorted(self._generations_by_directory().items()):
            if number < generation:
                shutil.rmtree(self._root / "checkpoints" / name)
