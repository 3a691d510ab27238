"""Which faults a mount refuses. A refusal comes before the mount is looked for, so none is needed here."""

import pytest

from chaoskit.core.errors import UsageError
from chaoskit.system import mounting


@pytest.mark.parametrize(
    ("fault", "refusal"),
    [
        ("kill", "a mount does not kill: the program is not chaoskit's."),
        ("kill:after", "a mount does not kill:after: the program is not chaoskit's."),
        ("pause:process", "a mount does not pause:process: the program is not chaoskit's."),
        ("stale-lock", "a mount does not stale-lock: the program is not chaoskit's."),
        ("unlink-wal", "a mount does not unlink-wal. Remove the file yourself"),
        ("unlink-wal:nfs", "a mount does not unlink-wal. Remove the file yourself"),
        ("power-loss:slow-sync", "power-loss:slow-sync is built from a recorded run."),
    ],
)
def test_a_fault_that_needs_more_than_a_mount_is_refused_with_advice(tmp_path, fault, refusal):
    with pytest.raises(UsageError) as raised:
        mounting.tell(tmp_path, "arm", [f"{fault}@fsync:f"])
    assert str(raised.value).startswith(refusal)


@pytest.mark.parametrize(
    "fault", ["eio", "disk-full", "short-write", "delay=1ms", "pause", "power-loss", "read-only", "corrupt"]
)
def test_any_other_fault_gets_as_far_as_looking_for_the_mount(tmp_path, fault):
    with pytest.raises(UsageError, match="is no mount of yours"):
        mounting.tell(tmp_path, "arm", [f"{fault}@write:f"])


@pytest.mark.parametrize("rule", ["short-read@read:f", "cross-device@rename:f"])
def test_a_fault_that_the_kernel_would_hide_is_refused(tmp_path, rule):
    with pytest.raises(UsageError, match="the kernel answers for it"):
        mounting.tell(tmp_path, "arm", [rule])
