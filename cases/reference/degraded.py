"""The reference store's promise about a failed call, which is judged while the store still runs.

The store reports the failure and becomes degraded: it answers reads and refuses writes. Once the disk works again, a
checkpoint ends that. A short write or read is no failure, so the store must carry on through one.
"""

import shutil
from pathlib import Path

from chaoskit import Violation
from chaoskit.refstore import Degraded

from ..connections import Refused
from ..store_under_test import StoreUnderTest
from .generations import NEW, OLD, Generations
from .target import PHASE_NAMES, PHASES_AFTER_PUBLICATION, PHASES_UP_TO_PUBLICATION

HARMLESS_FAULTS = ("short-write", "short-read")


def work_through_error(store: StoreUnderTest, generations: Generations, fault: str, point: str) -> None:
    """Does the work, and judges how the store meets the fault."""
    old_pointer = (store.directory / "CURRENT").read_bytes()
    try:
        store.work()
    except Refused as refusal:
        _require_degraded_answer(refusal)
        store.case.note(f"the client is told: {refusal}")
    else:
        _require_success_to_be_justified(store, fault, point)
        return
    if fault in HARMLESS_FAULTS:
        raise Violation("stays-degraded", f"a {fault.replace('-', ' ')} is no error, yet the store gives up")
    _require_reads_only(store)
    if point in PHASES_UP_TO_PUBLICATION:
        generations.allow_only(OLD)
    if point in PHASES_AFTER_PUBLICATION:
        _require_recovery_from_old_pointer(store, old_pointer)
    store.require_recovery(_copy_of(store))
    _require_checkpoint_to_end_degradation(store)


def _require_degraded_answer(refusal: Refused) -> None:
    """Requires that the daemon itself has answered with Degraded, and has not just fallen silent."""
    match refusal.__cause__:
        case Degraded():
            return
        case _:
            raise Violation("hang", f"after the error, {refusal}") from None


def _require_success_to_be_justified(store: StoreUnderTest, fault: str, point: str) -> None:
    """Requires that a failed call at a phase is reported. Elsewhere, as in pruning, the work may still succeed."""
    # fsync-loss is judged by what the disk holds after the power loss.
    must_be_reported = fault not in (*HARMLESS_FAULTS, "fsync-loss")
    if must_be_reported and point in PHASE_NAMES and store.fired:
        fix = "fail the checkpoint when any call in it fails"
        raise Violation("failure-not-reported", "the checkpoint reports success", fix=fix)


def _require_reads_only(store: StoreUnderTest) -> None:
    """Requires that the degraded store still gives every acknowledged write, and refuses a new one."""
    store.ledger.judge(store.contents(store.client))
    try:
        store.write()
    except Refused:
        return
    raise Violation("not-degraded", "a write is acknowledged before a checkpoint has succeeded")


def _copy_of(store: StoreUnderTest) -> Path:
    """Copies the running store's directory, so that a recovery can be tried without disturbing the store."""
    return shutil.copytree(store.directory, store.case.new_directory() / "copy")


def _require_recovery_from_old_pointer(store: StoreUnderTest, old_pointer: bytes) -> None:
    """Requires that the old CURRENT still leads to every write.

    If a call fails after CURRENT is renamed, the rename may not be durable, so the disk may still hold the old one.
    """
    copy = _copy_of(store)
    if not all((copy / f"checkpoints/gen-{generation}").exists() for generation in (OLD, NEW)):
        raise Violation("broken-checkpoint", "a generation is gone although the disk may still point to it")
    (copy / "CURRENT").write_bytes(old_pointer)
    store.require_recovery(copy)


def _require_checkpoint_to_end_degradation(store: StoreUnderTest) -> None:
    """Takes the fault away, and requires that a checkpoint and then a write succeed."""
    assert store.armed
    store.armed.disarm()
    try:
        store.checkpoint()
        store.write()
    except Refused as refusal:
        raise Violation("stays-degraded", f"with the disk well again, {refusal}") from None
