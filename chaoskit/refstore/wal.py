"""The reference store's write-ahead log: numbered records, in segment files that are named after their first number.

Only the records since the last sync can be torn. Each says whether all before it were synced, so that recovery can
tell a torn tail, which it drops, from damage to what was acknowledged, which it refuses. For the last records,
which no later one vouches for, synced.py tells the two apart.
"""

import json
import logging
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from chaoskit.refstore.errors import Corrupt
from chaoskit.refstore.files import Files
from chaoskit.refstore.synced import SyncedMark

SEGMENT_BYTES = 4 << 20
_CHECKSUM = struct.Struct("<I")
# The header holds a record's number, its `follows_sync`, and the sizes in bytes of its receipt, key and value.
_HEADER = struct.Struct("<Q?HHi")
_DELETION = -1  # This stands in the header in place of the value's size.
_BATCH = 0xFFFF  # This stands in place of the key's size. The value is then all the changes, as a JSON object.
_log = logging.getLogger(__package__)


class Record(NamedTuple):
    """The changes of one write. They share one checksum, so a crash leaves all of them or none."""

    number: int
    changes: Mapping[str, str | None]  # None deletes the key.
    receipt: str = ""  # The id of a delivery is in the same record as its change, so that neither survives alone.
    follows_sync: bool = True  # This says that all earlier records were durable when this one was written.

    @property
    def is_batch(self) -> bool:
        """Format 1 has no such record."""
        return len(self.changes) != 1

    def encode(self) -> bytes:
        text: str | None
        if self.is_batch:
            key, key_bytes, text = b"", _BATCH, json.dumps(self.changes, ensure_ascii=False)
        else:
            ((name, text),) = self.changes.items()
            key = name.encode()
            key_bytes = len(key)
        receipt, value = self.receipt.encode(), (text or "").encode()
        value_bytes = _DELETION if text is None else len(value)
        header = _HEADER.pack(self.number, self.follows_sync, len(receipt), key_bytes, value_bytes)
        body = header + receipt + key + value
        return _CHECKSUM.pack(zlib.crc32(body)) + body


def _segment_name(first: int) -> str:
    return f"wal/{first:012}.log"


class Wal:
    """The directory `wal`. Records are appended to its last segment, which is called the active one."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._fd: int | None = None
        self._active = 0  # This is the first number of the active segment.
        self._content = bytearray()  # The active segment is kept in memory, so that it can be written again.
        self._has_unsynced = False
        self._last_number = 0
        self._mark = SyncedMark(files)
        self.restored_bytes = 0

    def segments(self) -> list[int]:
        """Returns the first number of each segment, in order."""
        names = os.listdir(self._files.root / "wal")
        return sorted(int(name.removesuffix(".log")) for name in names if re.fullmatch(r"[0-9]{12}\.log", name))

    def recover(self, covered: int) -> list[Record]:
        """Returns the records after number `covered`, and opens the log for appending."""
        segments = self.segments()
        start = max((first for first in segments if first <= covered + 1), default=None)
        if start is None:
            raise Corrupt(f"the log has no segment with record {covered + 1}")
        needed = segments[segments.index(start) :]
        records: list[Record] = []
        for first, next_first in pairwise(needed):
            records += self._read_finished_segment(first, next_first)
        active = needed[-1]
        active_records = self._read_segment(active)
        if active + len(active_records) <= covered:
            raise Corrupt(f"the log ends before record {covered}, which the checkpoint holds")
        self._last_number = active + len(active_records) - 1
        if self._last_number < self._mark.read():
            raise Corrupt(f"record {self._last_number + 1} of the log had been synced, and is damaged or missing")
        self._mark.open()
        # What was read may be only in the page cache, and may have a torn tail, so it is written anew.
        self._write_active_segment(active, b"".join(record.encode() for record in active_records))
        self._note_synced(self._last_number)
        return [record for record in records + active_records if record.number > covered]

    def _read_finished_segment(self, first: int, next_first: int) -> list[Record]:
        """Reads the records up to the next segment's first. Any beyond that were never acknowledged."""
        expected_count = next_first - first
        records = self._read_segment(first)
        if len(records) < expected_count:
            raise Corrupt(f"record {first + len(records)} is missing from the log")
        return records[:expected_count]

    def _read_segment(self, first: int) -> list[Record]:
        """Reads a segment without its torn tail. Raises Corrupt if a record that had been synced is damaged."""
        data = self._bytes_of(first)
        records: list[Record] = []
        intact_bytes = 0
        for record, end in self._decode_from(data, 0, first):
            records.append(record)
            intact_bytes = end
        unread_number = first + len(records)
        if self._was_synced(data[intact_bytes:], unread_number):
            raise Corrupt(f"record {unread_number} of {_segment_name(first)} is damaged, and it is not the last")
        return records

    def _bytes_of(self, first: int) -> bytes:
        return (self._files.root / _segment_name(first)).read_bytes()

    def _was_synced(self, tail: bytes, number: int) -> bool:
        """Says whether a later record in `tail` shows that the unreadable record `number` had been synced.

        The damaged record's length can't be trusted, so the next one is found by searching for its number.
        """
        next_number = (number + 1).to_bytes(8, "little")
        # A record's number comes right after its checksum, so with this slice a match starts where its record does.
        for match in re.finditer(re.escape(next_number), tail[_CHECKSUM.size :]):
            if any(record.follows_sync for record, _ in self._decode_from(tail, match.start(), number + 1)):
                return True
        return False

    def _decode_from(self, data: bytes, offset: int, number: int) -> Iterator[tuple[Record, int]]:
        """Yields each record with the offset of its end, while they are intact and numbered on from `number`."""
        while offset + _CHECKSUM.size + _HEADER.size <= len(data):
            header_at = offset + _CHECKSUM.size
            found_number, follows_sync, receipt_bytes, key_bytes, value_bytes = _HEADER.unpack_from(data, header_at)
            receipt_at = header_at + _HEADER.size
            key_at = receipt_at + receipt_bytes
            value_at = key_at if key_bytes == _BATCH else key_at + key_bytes
            end = value_at + max(0, value_bytes)
            if found_number != number or end > len(data) or not self.is_intact(data[offset:end]):
                return
            value = None if value_bytes < 0 else data[value_at:end].decode()
            changes = json.loads(value or "") if key_bytes == _BATCH else {data[key_at:value_at].decode(): value}
            receipt = data[receipt_at:key_at].decode()
            yield Record(number, changes, receipt, follows_sync), end
            offset = end
            number += 1

    def is_intact(self, encoded: bytes) -> bool:
        """Says whether an encoded record matches its checksum."""
        return encoded[: _CHECKSUM.size] == _CHECKSUM.pack(zlib.crc32(encoded[_CHECKSUM.size :]))

    def append(self, record: Record, sync: bool) -> None:
        """Adds a record. With `sync`, the record and all before it are durable when this returns."""
        if len(self._content) >= SEGMENT_BYTES:
            self.start_segment(record.number)
        assert self._fd is not None
        follows_sync = not self._has_unsynced
        encoded = record._replace(follows_sync=follows_sync).encode()
        self._files.write_all(self._fd, encoded)
        if sync:
            self._files.sync(self._fd, _segment_name(self._active))
        self._content += encoded
        self._has_unsynced = not sync
        self.restore_if_unlinked()
        self._last_number = record.number
        if sync:
            self._note_synced(record.number)

    def sync(self) -> None:
        """Makes every record durable."""
        had_unsynced = self._has_unsynced
        if had_unsynced and self._fd is not None:
            self._files.sync(self._fd, _segment_name(self._active))
            self._has_unsynced = False
        self.restore_if_unlinked()
        if had_unsynced:
            self._note_synced(self._last_number)

    def _note_synced(self, number: int) -> None:
        """Call this last. A record whose append fails is dropped again, so it must never be noted."""
        self._mark.write(number)

    def start_segment(self, first: int) -> None:
        """Makes the active segment durable, and starts an empty one whose first record will be number `first`."""
        if self._has_unsynced:
            # A sync of this segment may have failed already, so it is written anew instead of being synced.
            self._write_active_segment(self._active, bytes(self._content))
            self._note_synced(first - 1)
        self.restore_if_unlinked()
        self._write_active_segment(first, b"")

    def restore_if_unlinked(self) -> None:
        """Writes the active segment again if it has lost its name, since its records would vanish with the process."""
        if self._fd is not None and not self.has_its_name(self._fd):
            self._write_active_segment(self._active, bytes(self._content))
            self.restored_bytes += len(self._content)
            _log.warning("restored %d bytes of the unlinked %s", len(self._content), _segment_name(self._active))

    def has_its_name(self, fd: int) -> bool:
        """Says whether the active segment's name still leads to `fd`.

        The link count can't tell that: NFS renames an open file to .nfsXXXX when it is unlinked, and the count stays 1.
        """
        try:
            return os.path.samestat(os.fstat(fd), os.stat(self._files.root / _segment_name(self._active)))
        except FileNotFoundError:
            return False

    def _write_active_segment(self, first: int, content: bytes) -> None:
        """Durably creates or replaces a segment, and makes it the one that is appended to."""
        self._files.replace(_segment_name(first), content)
        fd = os.open(self._files.root / _segment_name(first), os.O_WRONLY | os.O_APPEND)
        self._close_segment()
        self._fd = fd
        self._active = first
        self._content = bytearray(content)
        self._has_unsynced = False

    def prune(self, covered: int) -> None:
        """Removes the segments that hold nothing after number `covered`."""
        candidates = [first for first in self.segments() if first <= covered + 1]
        # The last of these stays, because it holds record `covered + 1`, or is going to.
        for first in candidates[:-1]:
            os.unlink(self._files.root / _segment_name(first))

    def close(self) -> None:
        self._mark.close()
        self._close_segment()

    def _close_segment(self) -> None:
        fd = self._fd
        self._fd = None  # The descriptor is gone even if closing it reports an error.
        if fd is not None:
            os.close(fd)
