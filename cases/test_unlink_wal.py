"""The trials of an unlinked log: the active log loses its name, and writes from before and after survive a kill."""

from contextlib import suppress

import pytest

from chaoskit import Case

from .connections import Refused
from .matching import under_test
from .store_under_test import StoreUnderTest


@pytest.mark.faults("unlink-wal")
def test_unlink_wal(case: Case) -> None:
    """`unlink-wal` is tried both as a local unlink and as NFS does it. `unlink-wal:nfs` is tried only the NFS way."""
    nfs_choices = [True] if case.fault == "unlink-wal:nfs" else [False, True]
    for nfs in nfs_choices:
        with under_test(case) as store:
            store.hold(case.point)
            with store.write_at_risk():
                _unlink_log(store, nfs=nfs)
                store.finish_work_with_log_unlinked()
            store.kill()
            store.require_recovery()


@pytest.mark.scenario("scenario:unlinked-wal")
def test_unlinked_wal_without_a_checkpoint(case: Case) -> None:
    for nfs in (False, True):
        with under_test(case) as store:
            store.start()
            store.write()
            _unlink_log(store, nfs=nfs)
            with suppress(Refused):  # A store that has lost its log may refuse to write.
                store.write()
            store.kill_and_require_unlinked_writes()


def _unlink_log(store: StoreUnderTest, *, nfs: bool) -> None:
    names = ", ".join(store.program.unlink_open(store.target.wal or "", nfs=nfs))
    if nfs:
        store.case.note(f"{names} is renamed to .nfsXXXX, as NFS unlinks an open file")
    else:
        store.case.note(f"{names} is unlinked")
