"""Describes the scenarios, the load gates and the kinds of finding that the scripts have.

The engine reads this module as the `Descriptions` of chaoskit/targets/catalogue.py. It imports no script and no target,
so that a report or a sign-off need not wait for them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from .figures import LoadGate
from .reference import catalogue as reference


def _in_order(entries: Mapping[str, str], order: Sequence[str]) -> dict[str, str]:
    """Sorts a table for display. An entry that is missing from `order` raises, so that none is dropped unseen."""
    return {name: entries[name] for name in sorted(entries, key=order.index)}


INCIDENTS = reference.INCIDENTS
GUIDE = Path(__file__).with_name("kinds.toml")

_GENERAL_SCENARIOS = {
    "scenario:kill-during-save": "a save that is killed before it publishes leaves the old state, with every write",
    "scenario:second-opener": "a second opener is refused, and told the holder's pid",
    "scenario:unlinked-wal": "writes from before and after the log is unlinked survive",
    "scenario:stale-locks": "a dead holder's lock is replaced, and a live or foreign one is respected",
    "scenario:enospc-during-save": "a save that meets ENOSPC publishes nothing, loses nothing, and works next time",
    "scenario:stopped-daemon": "a client gives up on a stopped daemon within 8 s, and its next call works",
    "load:health": "health answers within 100 ms while a checkpoint is held",
    "load:reads-during-io": "no file operation is made under the lock that readers need",
    "load:stress": "under random faults and restarts, every acknowledged write is there once",
}
SCENARIOS = _in_order(
    _GENERAL_SCENARIOS | reference.SCENARIOS,
    order=(
        "scenario:kill-during-save",
        "scenario:second-opener",
        "scenario:unlinked-wal",
        "scenario:stale-locks",
        "scenario:enospc-during-save",
        "scenario:queue-replay",
        "scenario:stopped-daemon",
        "scenario:stale-session",
        "scenario:format-probe",
        "scenario:protocol",
        "scenario:ack-classes",
        "load:health",
        "load:isolation",
        "load:reads-during-io",
        "load:stress",
    ),
)

_GENERAL_KINDS = {
    "fails-after-pause": "the work fails once it is released",
    "lock-not-respected": "a held lock is not respected",
    "too-slow": "an answer comes too late",
}
KINDS = _in_order(
    _GENERAL_KINDS | reference.KINDS,
    order=(
        "wrong-generation",
        "broken-checkpoint",
        "failure-not-reported",
        "not-degraded",
        "stays-degraded",
        "fails-after-pause",
        "lock-not-respected",
        "replay-changes-state",
        "protocol-error",
        "too-slow",
        "namespaces-mix",
        "stale-lock-not-replaced",
    ),
)

LOAD_GATES = {
    "load:health": LoadGate(
        question="Did health answer in time while a checkpoint was held?",
        threshold="each under 100 ms",
        sample="samples",
        minimum_sample=601,
        failures=("over_limit",),
    ),
    "load:isolation": reference.ISOLATION_GATE,
    "load:reads-during-io": LoadGate(
        question="Did a read answer while each file operation was held?",
        threshold="all",
        sample="paused_operations",
        minimum_sample=1,
        failures=(),
    ),
    "load:stress": LoadGate(
        question="Was each acknowledged write there once, after 300 s of faults?",
        threshold="all",
        sample="writes",
        minimum_sample=1000,
        failures=("lost", "duplicated"),
    ),
}
