"""`chaoskit doctor` says whether this machine can run chaoskit."""


def test_doctor_finds_this_machine_fit(user):
    assert user("doctor").status == 0
