"""The process that serves one mount, until its stdin closes. `mounts.Daemon` starts it, with its settings as JSON."""

import json
import os
import resource
import sys
import threading

from chaoskit.interpose.fuse import binding
from chaoskit.interpose.fuse.nfs import NfsLike
from chaoskit.interpose.fuse.passthrough import Passthrough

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


def _unmount_when_stdin_closes(mountpoint: str) -> None:
    os.read(0, 1)
    os.spawnlp(os.P_WAIT, "fusermount", "fusermount", "-uz", "--", mountpoint)
    os._exit(0)


def main() -> None:
    settings = json.loads(sys.argv[1])
    mountpoint = settings["mountpoint"]
    del os.environ["LD_PRELOAD"]  # The library is loaded by now, and fusermount must run without it.
    os.umask(0)  # The kernel has already applied the caller's umask to each mode.
    # The daemon holds a descriptor for each file that any of its callers has open.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    threading.Thread(target=_unmount_when_stdin_closes, args=[mountpoint], daemon=True).start()
    root = os.fsencode(settings["directory"])
    operations = NfsLike(root, settings["lease_s"]) if settings["nfs"] else Passthrough(root)
    binding.serve(
        operations,
        mountpoint,
        fsname=settings["quoted_label"],
        subtype=settings["subtype"],
        allow_other=settings["allow_other"],
        **_FUSE_OPTIONS,
    )


if __name__ == "__main__":
    main()
