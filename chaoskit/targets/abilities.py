"""Finds out what work a target can be given: by the methods that it defines, and by trying what those don't tell."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from chaoskit.targets.target import Target
from chaoskit.workload.generator import MAX_VALUE_BYTES, WIDE_BATCH_KEYS, Abilities

# This writes the values in turn to so many keys, without any fault. If the target is unfit for that, it says why.
Probe = Callable[[Sequence[str], int], str]
_CLIENTS = 3


def abilities_of(target: type[Target], probe: Probe) -> tuple[Abilities, dict[str, str]]:
    """Also gives the reason for each kind of work that is left out, for the report."""
    reasons = {
        "overwrites": probe(["first", "second"], 1),
        "deletes": "" if target.defines("delete") else "the target does not define `delete`",
        "batches": "" if target.defines("write_batch") else "the target does not define `write_batch`",
        "empty values": probe([""], 1),
        "large values": probe(["x" * MAX_VALUE_BYTES], 1),
    }
    abilities = Abilities(
        overwrites=not reasons["overwrites"],
        deletes=not reasons["deletes"],
        batches=not reasons["batches"],
        empty_values=not reasons["empty values"],
        large_values=not reasons["large values"],
        checkpoints=target.defines("checkpoint"),
        clients=_CLIENTS if target.defines("command") or target.thread_safe else 1,
    )
    for key_count in WIDE_BATCH_KEYS if abilities.batches else ():
        wider = replace(abilities, wide_batch_keys=key_count)
        reasons[f"batches of {key_count} keys"] = reason = probe(["x" * wider.wide_batch_value_bytes], key_count)
        if not reason:
            abilities = wider
            break
    return abilities, {work: reason for work, reason in reasons.items() if reason}
