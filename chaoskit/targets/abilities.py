"""Finds out what work a target can be given: by the methods that it defines, and by trying what those don't tell."""

from collections.abc import Callable, Sequence

from chaoskit.targets.target import Target
from chaoskit.workload.generator import MAX_VALUE_BYTES, Abilities

# This writes the values to one key in turn, without any fault. It says why the target can't take them, if it can't.
Probe = Callable[[Sequence[str]], str]
_CLIENTS = 3


def abilities_of(target: type[Target], probe: Probe) -> tuple[Abilities, dict[str, str]]:
    """Also gives the reason for each kind of work that is left out, for the report."""
    reasons = {
        "overwrites": probe(["first", "second"]),
        "deletes": "" if target.defines("delete") else "the target does not define `delete`",
        "batches": "" if target.defines("write_batch") else "the target does not define `write_batch`",
        "empty values": probe([""]),
        "large values": probe(["x" * MAX_VALUE_BYTES]),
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
    return abilities, {work: reason for work, reason in reasons.items() if reason}
