"""What `chaoskit run` asks of the cases before it runs them: the targets, the scenarios, and what each needs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from chaoskit import Armed, Case, Inconclusive, Target, Violation

from .reference import under_test
from .servers import Refused
from .store_under_test import contents
from .targets.etcd import Etcd
from .targets.redis import Redis
from .targets.refstore import Refstore
from .targets.sqlite import Sqlite

TARGETS: dict[str, type[Target]] = {"refstore": Refstore, "sqlite": Sqlite, "redis": Redis, "etcd": Etcd}
SCENARIOS = {
    "scenario:kill-during-save": "a save that is killed before it publishes leaves the old state, with every write",
    "scenario:second-opener": "a second opener is refused, and told the holder's pid",
    "scenario:unlinked-wal": "writes from before and after the log is unlinked survive",
    "scenario:stale-locks": "a dead holder's lock is replaced, and a live or foreign one is respected",
    "scenario:enospc-during-save": "a save that meets ENOSPC publishes nothing, loses nothing, and works next time",
    "scenario:queue-replay": "a batch that is delivered again changes neither its receipts nor the state",
    "scenario:stopped-daemon": "a client gives up on a stopped daemon within 8 s, and its next call works",
    "scenario:stale-session": "after a restart an old session gets 404 within 5 s, and a new one works",
    "scenario:format-probe": "the format is read within 1 s, without the lock, under load",
    "scenario:protocol": "bad requests get their error codes, the size limit is exact, and the daemon stays up",
    "scenario:ack-classes": "a power loss takes no synced write, whatever timer-synced ones lie around it",
    "load:health": "health answers within 100 ms while a checkpoint is held",
    "load:isolation": "namespaces see nothing of each other; a full queue and a cancelled write say so",
    "load:reads-during-io": "no file operation is made under the lock that readers need",
    "load:stress": "under random faults and restarts, every acknowledged write is there once",
}
DEFAULT_TARGET = "refstore"
DETERMINISTIC_TARGETS = QUICKLY_RECOVERED_TARGETS = frozenset({"refstore"})
KINDS = {
    "wrong-generation": "wrong checkpoint generation",
    "broken-checkpoint": "the published checkpoint is not whole",
    "failure-not-reported": "a failure is reported as success",
    "not-degraded": "writes are accepted after a persistence error",
    "stays-degraded": "the store does not get well once the disk has",
    "fails-after-pause": "the work fails once it is released",
    "lock-not-respected": "a held lock is not respected",
    "replay-changes-state": "a redelivered batch changes the state",
    "protocol-error": "the daemon does not answer as its protocol says",
    "too-slow": "an answer comes too late",
    "namespaces-mix": "one namespace sees another's data",
    "stale-lock-not-replaced": "a dead holder's lock is not replaced",
}
INCIDENTS: dict[str, dict[str, str | float]] = {
    "failed-opens": {"pattern": "cannot open"},
    "stale-locks": {"pattern": "replaced the stale lock"},
    "foreign-holders": {"pattern": "held by pid .*, another host"},
    "repeated-starts": {"pattern": "started on", "within": 300},
    "long-lock-holds": {"pattern": r"lock was held for ([0-9.]+) ms", "over": 150},
}


class LoadGate(NamedTuple):
    question: str
    threshold: str
    sample: str
    minimum_sample: int
    failures: tuple[str, ...]


# A sign-off holds a digest of these, so a change to one makes earlier sign-offs fail to verify.
LOAD_GATES = {
    "load:health": LoadGate(
        "Did health answer in time while a checkpoint was held?", "each under 100 ms", "samples", 601, ("over_limit",)
    ),
    "load:isolation": LoadGate(
        "Did each call complete, with nothing seen across namespaces?",
        "all, in 60 s",
        "completed",
        10000,
        ("seen_across",),
    ),
    "load:reads-during-io": LoadGate(
        "Did a read answer while each file operation was held?", "all", "paused_operations", 1, ()
    ),
    "load:stress": LoadGate(
        "Was each acknowledged write there once, after 300 s of faults?", "all", "writes", 1000, ("lost", "duplicated")
    ),
}
_CAUGHT_BY = {
    "ack-before-write": "pause@write-blob",
    "current-in-place": "kill@write-current",
    "publish-before-blobs": "kill@write-blob",
    "prune-wal-early": "scenario:kill-during-save",
    "swallow-enospc": "scenario:enospc-during-save",
    "ignore-short-write": "short-write@write-blob",
    "trust-nlink": "scenario:unlinked-wal",
    **dict.fromkeys(("steal-foreign-lock", "never-break-lock", "rename-over-lock"), "scenario:stale-locks"),
    "io-under-read-lock": "load:health",
    "retry-fsync": "fsync-loss@fsync-blob",
    "anonymous-lock": "scenario:second-opener",
    "forget-receipts": "scenario:queue-replay",
    "timer-syncs-all": "scenario:ack-classes",
    "probe-takes-lock": "scenario:format-probe",
    "truncate-large-value": "scenario:protocol",
    "accept-any-session": "scenario:stale-session",
    **dict.fromkeys(("shared-namespace", "unbounded-queue"), "load:isolation"),
    "client-waits-forever": "scenario:stopped-daemon",
}
_OF_THE_PROTOCOL = ("queue-replay", "stale-session", "format-probe", "protocol", "ack-classes", "isolation")
_NEEDS = {
    "unlink-wal": ["wal", "phases"],
    "stale-lock": ["lock", "phases"],
    "pause": ["phases"],
    "kill-during-save": ["phases"],
    "enospc-during-save": ["phases"],
    "second-opener": ["exclusive"],
    "unlinked-wal": ["wal"],
    "stale-locks": ["lock"],
    "health": ["reads_while_saving", "phases"],
    "reads-during-io": ["reads_while_saving"],
}


def fits_in_memory(target_name: str, trial_id: str) -> bool:
    return target_name == "refstore" and trial_id != "load:stress"


def lacks(target: type[Target], fault_or_scenario: str) -> str | None:
    """Why it does not apply to the target, if it does not."""
    name = fault_or_scenario.rpartition(":")[2]
    if name in _OF_THE_PROTOCOL and not issubclass(target, Refstore):
        return "the target does not speak the reference store's protocol"
    if name == "stopped-daemon" and not target.defines("command"):
        return "the target is a library, and has no client"
    return next(
        (f"the target does not declare `{need}`" for need in _NEEDS.get(name, ()) if not getattr(target, need)), None
    )


def likely_catch(target: type[Target], mutant: str) -> str:
    """How the ids begin of the trials to try first on the mutant."""
    return _CAUGHT_BY.get(mutant, "power-loss@") if issubclass(target, Refstore) else "power-loss@"


def exercise(case: Case) -> None:
    """The run without a fault, in which the fault points are found."""
    with under_test(case) as store:
        try:
            store.start()
            store.work()
            store.ledger.judge(contents(store.client))
        except (Refused, Violation) as refusal:
            raise Inconclusive(f"without any fault, the target fails: {refusal}") from None


@contextmanager
def held(case: Case) -> Iterator[Armed]:
    with under_test(case) as store:
        yield store.hold(case.point)
