"""The optional faults, sequences and `again` in `Check`, on the real disk and on the fake one, and around a block."""

import contextlib
import errno
import os
import zlib

import pytest

import chaoskit
from chaoskit import Check, Violation


def start(directory):
    (directory / "f").write_bytes(zlib.compress(b"old" * 20))


def load(directory):
    return zlib.decompress((directory / "f").read_bytes())


def publish(directory, data):
    with open(directory / "t", "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(directory / "t", directory / "f")
    os.fsync(os.open(directory, os.O_RDONLY))


def careful(directory):
    publish(directory, zlib.compress(load(directory) + b"new"))


def reads_once(directory):
    old = zlib.decompressobj().decompress(os.read(os.open(directory / "f", os.O_RDONLY), 999))
    publish(directory, zlib.compress(old + b"new"))


def ignores_close(directory):
    fd = os.open(directory / "t", os.O_CREAT | os.O_WRONLY)
    os.write(fd, zlib.compress(b"new"))
    with contextlib.suppress(OSError):
        os.close(fd)
    os.replace(directory / "t", directory / "f")


def cleans_up_too_much(directory):
    try:
        careful(directory)
    except KeyboardInterrupt:
        os.unlink(directory / "f")
        raise


def ignores_erofs(directory):
    try:
        careful(directory)
    except OSError as error:
        if error.errno != errno.EROFS:
            raise


def test_a_careful_save_passes_them_all(run):
    report = run(Check(careful, setup=start, observe=load, faults=["all"], again=True))
    assert {"short-read", "interrupt", "read-only", "corrupt"} < {trial.fault for trial in report.trials}


@pytest.mark.parametrize(
    ("save", "fault"),
    [
        (reads_once, "short-read"),
        (ignores_close, "close-error"),
        (cleans_up_too_much, "interrupt"),
        (ignores_erofs, "read-only"),
    ],
)
def test_a_careless_save_is_found(run, save, fault):
    run(Check(save, setup=start, observe=load, faults=["kill", "eio"]))
    with pytest.raises(Violation, match=f"{fault}@"):
        run(Check(save, setup=start, observe=load, faults=[fault]))


def test_a_reader_without_a_checksum_serves_damage(run):
    check = Check(careful, setup=start, observe=lambda directory: (directory / "f").read_bytes(), faults=["corrupt"])
    with pytest.raises(Violation, match="damaged data is served"):
        run(check, "corrupt:flip@byte:f#3")


def test_a_verifier_is_told_the_fault(run):
    def verify(directory):
        return os.environ["CHAOSKIT_FAULT"] != "corrupt:zero" and load(directory)

    check = Check(careful, setup=start, verify=verify)
    run(check, "kill@write:t#1")
    with pytest.raises(Violation, match="rejected"):
        run(check, "corrupt:zero@byte:f#0")


def test_a_sequence_is_found_and_replayed_by_its_id(run):
    def rewriting(directory):
        data = load(directory)
        if (directory / "t").exists():
            (directory / "f").write_bytes(zlib.compress(data))
        return data

    check = Check(careful, setup=start, observe=rewriting, faults=["kill"], depth=2)
    for point in (None, "kill@write:t#1 then kill@write:f#1"):
        with pytest.raises(Violation, match=r"kill@\w+:\w#1 then kill@write:f#1"):
            run(check, point)


def test_a_leftover_that_stops_the_next_run_is_found(run):
    def exclusive(directory):
        (directory / "t").touch(exist_ok=False)
        careful(directory)

    run(Check(exclusive, setup=start, observe=load, faults=["kill"]))
    with pytest.raises(Violation, match=r"(?s)the next run does not end as a clean one does.*FileExistsError"):
        run(Check(exclusive, setup=start, observe=load, faults=["kill"], again=True))


@pytest.mark.parametrize("disk", ["real", "fake"])
def test_they_hold_around_a_block(request, tmp_path, disk):
    inject = chaoskit.inject if disk == "real" else request.getfixturevalue("fake_disk").inject
    directory = tmp_path / "data"
    directory.mkdir(parents=True)
    file = directory / "f"
    file.write_text("abcd")
    with inject("short-read@read:f#1", directory), open(file, "rb", 0) as stream:
        assert stream.read(9) == b"ab"
    with (
        inject("close-error@close:f#1", directory),
        pytest.raises(OSError, match="Input/output"),
        open(file, "a") as log,
    ):
        log.write("lost")
    with inject("read-only@unlink:f#1", directory):
        for change in (file.unlink, (directory / "d").mkdir):
            with pytest.raises(OSError, match="Read-only"):
                change()
    assert file.read_text() == "abcd"
    with pytest.raises(ValueError, match="can't be"), inject("interrupt@write:f", directory):
        pytest.fail("the block is entered")
