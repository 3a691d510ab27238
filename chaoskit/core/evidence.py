"""Packs the files that a failing trial keeps in its report, such as its trace and its logs, and unpacks them again.

Their size is limited both ways, since a report must stay small, and one that is read may come from anywhere.
"""

import gzip
import zlib

from chaoskit.core.errors import UsageError
from chaoskit.core.result import Evidence
from chaoskit.core.timeline import steps_of
from chaoskit.core.trace import Trace

MAX_BYTES = 128 << 20
MAX_LOG_BYTES = 60 << 10
MAX_KEPT_OPS = 20_000
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS


def pack(data: bytes, limit_bytes: int = MAX_BYTES) -> Evidence:
    """Keeps the end of what is too long, since that is where things went wrong."""
    return Evidence(gzip.compress(data[-limit_bytes:], 6, mtime=0), cut=len(data) > limit_bytes)


def unpack(evidence: Evidence, limit_bytes: int = MAX_BYTES) -> bytes:
    stream = zlib.decompressobj(wbits=_GZIP_WINDOW_BITS)
    try:
        data = stream.decompress(evidence.gzip, limit_bytes + 1)
    except zlib.error as error:
        raise UsageError(f"the evidence is damaged: {error}.") from None
    if len(data) > limit_bytes:
        raise UsageError(f"the evidence is larger than {limit_bytes >> 20} MiB.")
    if not stream.eof:
        raise UsageError("the evidence is damaged: it ends early.")
    return data


def of_run(trace: Trace, errors: bytes = b"") -> dict[str, Evidence]:
    """Gives what a failing trial keeps: its last operations as text, its stdout and its stderr."""
    steps = steps_of(trace.ops[-MAX_KEPT_OPS:], {}).values()
    lines = "".join(f"{step.number}\t{step.op}\t{step.operand}\t{step.note}\n" for step in steps)
    packed = pack(f"chaoskit-trace 1\n{lines}".encode(errors="backslashreplace"))
    kept = {"trace": Evidence(packed.gzip, cut=len(trace.ops) > MAX_KEPT_OPS)}
    logs = {"stdout": trace.output, "stderr": errors}
    return kept | {name: pack(data, MAX_LOG_BYTES) for name, data in logs.items() if data}
