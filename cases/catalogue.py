"""Answers what the engine asks before it runs any script: which targets and scenarios exist, and what each needs.

The engine reads this module as the `Catalogue` of chaoskit/targets/catalogue.py, mostly while it plans.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from chaoskit import Armed, Case, Target, Violation

from .connections import Refused, contents
from .figures import LoadGate
from .matching import class_for, under_test
from .reference import catalogue as reference
from .reference.target import Refstore
from .store_driver import fails_without_fault
from .targets.etcd import Etcd
from .targets.redis import Redis
from .targets.sqlite import Sqlite


def _in_order(entries: Mapping[str, str], order: Sequence[str]) -> dict[str, str]:
    """Sorts a table for display. An entry that is missing from `order` raises, so that none is dropped unseen."""
    return {name: entries[name] for name in sorted(entries, key=order.index)}


TARGETS: dict[str, type[Target]] = {reference.NAME: Refstore, "sqlite": Sqlite, "redis": Redis, "etcd": Etcd}
DEFAULT_TARGET = reference.NAME
DETERMINISTIC_TARGETS = frozenset({reference.NAME})
QUICKLY_RECOVERED_TARGETS = frozenset({reference.NAME})
INCIDENTS = reference.INCIDENTS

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

# A fault or a scenario applies only to a target that declares these attributes.
_NEEDED_DECLARATIONS = {
    "unlink-wal": ("wal", "phases"),
    "stale-lock": ("lock", "phases"),
    "pause": ("phases",),
    "scenario:kill-during-save": ("phases",),
    "scenario:enospc-during-save": ("phases",),
    "scenario:second-opener": ("exclusive",),
    "scenario:unlinked-wal": ("wal",),
    "scenario:stale-locks": ("lock",),
    "load:health": ("reads_while_saving", "phases"),
    "load:reads-during-io": ("reads_while_saving",),
}


def fits_in_memory(target_name: str, trial_id: str) -> bool:
    """Says whether the trial's files are small enough for /dev/shm. The stress writes without a bound."""
    return target_name == reference.NAME and trial_id != "load:stress"


def lacks(target: type[Target], fault_or_scenario: str) -> str | None:
    """Takes a fault's name or a scenario's id, and says why that does not apply to the target, if it does not."""
    if fault_or_scenario in reference.SCENARIOS and fault_or_scenario not in class_for(target).own_scenarios:
        return "the target does not speak the reference store's protocol"
    if fault_or_scenario == "scenario:stopped-daemon" and not target.defines("command"):
        return "the target is a library, and has no client"
    for declaration in _NEEDED_DECLARATIONS.get(fault_or_scenario, ()):
        if not getattr(target, declaration):
            return f"the target does not declare `{declaration}`"
    return None


def likely_catch(target: type[Target], mutant: str) -> str:
    """Gives the beginning of the ids of the trials to try first on the mutant. Most mutants leave out a sync."""
    return class_for(target).mutants_caught_by.get(mutant, "power-loss@")


def exercise(case: Case) -> None:
    """Does the work of a trial without any fault, so that the engine can find the fault points in its trace."""
    with under_test(case) as store:
        try:
            store.start()
            store.work()
            store.ledger.judge(contents(store.client))
        except (Refused, Violation) as failure:
            raise fails_without_fault(failure) from None


@contextmanager
def held(case: Case) -> Iterator[Armed]:
    """Does the work up to the case's point, and keeps the store paused there until the block ends."""
    with under_test(case) as store:
        yield store.hold(case.point)
