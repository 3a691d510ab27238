"""Reads a reference store's directory for judging. It uses none of the store's code, so no mistake there can hide."""

import hashlib
import json
from pathlib import Path

from chaoskit import Violation

Entries = dict[str, tuple[str, int]]  # This maps each key to its value and its version.
_DIGEST_LENGTH = 64


def _read(directory: Path, name: str, digest: str | None = None) -> bytes:
    """Reads a file of the checkpoint, which must exist and match its digest if one is given."""
    if not (directory / name).exists():
        raise Violation("broken-checkpoint", f"{name} is missing")
    data = (directory / name).read_bytes()
    if digest and hashlib.sha256(data).hexdigest() != digest:
        raise Violation("broken-checkpoint", f"{name} ({len(data)} bytes) does not match its digest")
    return data


def _read_pointer(directory: Path) -> tuple[str, str]:
    """Returns the two fields of CURRENT: the generation, and the digest of its manifest."""
    pointer = _read(directory, "CURRENT")
    match pointer.decode(errors="replace").split():
        case [generation, digest] if generation.isdigit() and len(digest) == _DIGEST_LENGTH:
            return generation, digest
        case _:
            raise Violation("broken-checkpoint", f"CURRENT holds {pointer[:30]!r}, which is no pointer")


def published_checkpoint(directory: Path) -> tuple[int, Entries]:
    """Returns the generation that CURRENT points to, and what it holds. Raises Violation if that is not whole."""
    generation, manifest_digest = _read_pointer(directory)
    checkpoint = f"checkpoints/gen-{generation}"
    manifest = json.loads(_read(directory, f"{checkpoint}/manifest.json", manifest_digest))
    entries: Entries = {}
    for name, blob_digest in manifest["blobs"].items():
        blob = json.loads(_read(directory, f"{checkpoint}/blobs/{name}", blob_digest))
        entries |= {key: (value, version) for key, (value, version) in blob.items()}
    return int(generation), entries


def fingerprint(directory: Path) -> dict[Path, tuple[int, bytes | None]]:
    """Returns a value that changes if any name, inode or byte in the directory does."""
    return {path: (path.stat().st_ino, path.read_bytes() if path.is_file() else None) for path in directory.rglob("*")}
