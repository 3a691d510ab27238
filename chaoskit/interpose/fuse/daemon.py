"""The process that serves one mount, until its stdin closes. `mounts.Daemon` starts it, with its settings as JSON."""

import json
import os
import resource
import sys
import threading
from typing import TYPE_CHECKING

from chaoskit.core.errors import UsageError
from chaoskit.interpose.fuse import binding
from chaoskit.interpose.fuse.journal import Journal
from chaoskit.interpose.fuse.nfs import NfsLike
from chaoskit.interpose.fuse.orders import Answer, Order
from chaoskit.interpose.fuse.passthrough import Passthrough

if TYPE_CHECKING:
    from chaoskit.interpose.fuse.power import Powered

_FUSE_OPTIONS = {
    # Nothing is cached, so that what chaoskit or another host does to the directory shows at once.
    "attr_timeout": 0,
    "entry_timeout": 0,
    "use_ino": True,
    "big_writes": True,
    "atomic_o_trunc": True,
    "default_permissions": True,
    "auto_unmount": True,
}


def _obey_until_stdin_closes(mountpoint: str, powered: "Powered | None") -> None:
    try:
        for line in sys.stdin.buffer:
            assert powered
            os.write(1, json.dumps(_answer(json.loads(line), powered)).encode() + b"\n")
    finally:
        os.spawnlp(os.P_WAIT, "fusermount", "fusermount", "-uz", "--", mountpoint)
        os._exit(0)


def _answer(order: Order, powered: "Powered") -> Answer:
    from chaoskit.core.fault import Fault

    refusal = ""
    try:
        if "rule_index" in order:
            powered.note_armed(order["rule_index"], Fault.parse(order["fault"]), order["seed"])
        elif "fault" in order:
            powered.strike_now(order["fault"], order["seed"])
    except (UsageError, OSError) as problem:
        refusal = str(problem)
    return Answer(events=powered.take_events(), refusal=refusal)


def main() -> None:
    settings = json.loads(sys.argv[1])
    mountpoint = settings["mountpoint"]
    del os.environ["LD_PRELOAD"]  # The library is loaded by now, and fusermount must run without it.
    os.umask(0)  # The kernel has already applied the caller's umask to each mode.
    # The daemon holds a descriptor for each file that any of its callers has open.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    root = os.fsencode(settings["directory"])

    def file_system_with(journal: Journal) -> Passthrough:
        return NfsLike(root, journal, settings["lease_s"]) if settings["nfs"] else Passthrough(root, journal)

    powered = None
    if settings["can_lose_power"]:
        # A mount for one trial has no use for this, and starts sooner without it.
        from chaoskit.interpose.fuse.power import Powered

        powered = Powered(file_system_with)
    threading.Thread(target=_obey_until_stdin_closes, args=[mountpoint, powered], daemon=True).start()
    binding.serve(
        powered or file_system_with(Journal()),
        mountpoint,
        fsname=settings["quoted_label"],
        subtype=settings["subtype"],
        allow_other=settings["allow_other"],
        **_FUSE_OPTIONS,
    )


if __name__ == "__main__":
    main()
