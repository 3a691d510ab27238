"""Answers what the engine asks before it runs any script: which targets exist, and what each trial needs.

The engine reads this module as the `Catalogue` of chaoskit/targets/catalogue.py, mostly while it plans.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from chaoskit import Armed, Case, Target, Violation

from . import hosting, restarting
from .access import Access
from .connections import Refused
from .installing import missing_for as missing_for
from .matching import class_for, under_test
from .probing import why_it_cannot_take as why_it_cannot_take
from .reference import catalogue as reference
from .reference.target import Refstore
from .store_driver import fails_without_fault
from .targets.etcd import Etcd
from .targets.postgres import Postgres
from .targets.redis import Redis
from .targets.rocksdb import Rocksdb
from .targets.sqlite import Sqlite

TARGETS: dict[str, type[Target]] = {
    reference.NAME: Refstore,
    "sqlite": Sqlite,
    "redis": Redis,
    "etcd": Etcd,
    "postgres": Postgres,
    "rocksdb": Rocksdb,
}
DEFAULT_TARGET = reference.NAME
DETERMINISTIC_TARGETS = frozenset({reference.NAME})
QUICKLY_RECOVERED_TARGETS = frozenset({reference.NAME})
_MEMORY = "/dev/shm"
_ROOM_FOR_POSTGRES_BYTES = 1 << 30  # A trial takes about 50 MB, and a container may have only 64.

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
    """Says whether the trial's files are small enough for /dev/shm. Those of the stress gate grow without limit."""
    if trial_id == "load:stress":
        return False
    if target_name == "postgres":
        return os.path.isdir(_MEMORY) and shutil.disk_usage(_MEMORY).free > _ROOM_FOR_POSTGRES_BYTES
    return target_name == reference.NAME


def warm_modules(target_name: str) -> dict[str, Callable[[Sequence[str]], int]]:
    """A user's own library is always started afresh, since it may not be safe to fork."""
    if target_name in ("sqlite", "postgres"):
        return {module.__name__: module.main for module in (hosting, restarting)}
    return Refstore.warm_modules() if target_name == reference.NAME else {}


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


def access(case: Case) -> Access:
    return Access(case)


def exercise(case: Case) -> None:
    """Does the work of a trial without any fault, so that the engine can find the fault points in its trace."""
    with under_test(case, will_lose_power=True) as store:
        try:
            before_the_kill = store.ledger.acknowledged
            store.start()
            store.work()
            # The first writes were followed by a kill. If that has lost them, it is for the trials to report.
            untouched = dict(before_the_kill.items() & store.ledger.acknowledged.items())
            found = store.contents(store.client)
            present = {key for key, _ in found}
            store.ledger.judge([*found, *((key, value) for key, value in untouched.items() if key not in present)])
        except (Refused, Violation) as failure:
            raise fails_without_fault(failure) from None


def fill(case: Case) -> None:
    with under_test(case, will_lose_power=True) as store:
        store.fill_and_kill()


@contextmanager
def held(case: Case) -> Iterator[Armed]:
    """Does the work up to the case's point, and keeps the store paused there until the block ends."""
    with under_test(case) as store:
        yield store.hold(case.point)
