"""--observe with writers that acknowledge in any order: a safe program passes, and each mistake is still found."""

import pytest

from chaoskit import Inconclusive, Violation
from chaoskit.core.history import Ack
from chaoskit.oracle.any_order import AnyOrder
from chaoskit.oracle.protocol import ACCEPTED

# Each thread saves two rows. STEPS is the part of a save that comes after its file is written.
WRITERS = """
import os, random, sys, threading, time
def sync(path): os.fsync(os.open(path, os.O_RDONLY))
def writer(name):
    for number in range(2):
        time.sleep(random.random() * PAUSE)
        row, temporary = f"{name}{number}", f"t.{name}"
        def ack(): os.write(1, f"saved {row}\\n".encode())
        def publish(): os.rename(temporary, f"rows/{row}")
        with open(temporary, "w") as file: file.write(f"{row} is whole\\n")
        STEPS
for name in "abc": threading.Thread(target=writer, args=[name]).start()
"""
SAFE = "sync(temporary); publish(); sync('rows'); ack()"
LINES = "find rows -type f | sort | xargs -r cat"


def check(user, steps, observe=LINES, pause=0.01, ack=r"saved (\w+)"):
    user.write("p.py", WRITERS.replace("STEPS", steps).replace("PAUSE", str(pause)))
    words = ("--faults=kill,power-loss", "--states=1", "--setup=mkdir rows", "--observe", observe, "--ack", ack)
    return user("check", *words, "--", "python", "-S", "p.py")


@pytest.mark.slow
@pytest.mark.parametrize(("observe", "pause"), [(LINES, 0.01), (LINES, 0), (f"{LINES} | tr '\\n' ,", 0.01)])
def test_safe_writers_pass(user, observe, pause):
    done = check(user, SAFE, observe, pause)
    assert done.status == 0, done.out


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    ["sync(temporary); publish(); ack()", "sync(temporary); ack(); publish(); sync('rows')"],
    ids=["sync", "early"],
)
def test_a_lost_write_of_one_writer_is_found(user, steps):
    done = check(user, steps)
    assert done.status == 1 and "lost-write" in {finding["kind"] for finding in done.findings.values()}


class Clean:
    """Stands for a clean run whose outputs are known."""

    def __init__(self, *outputs):
        self.output = outputs.__getitem__


def judged(outputs, texts, found, acknowledged):
    acks = [Ack(text, text) for text in texts]
    any_order = AnyOrder([*acks, Ack("exit")], outputs[0], outputs[-1], durable=True)
    assert any_order.can_judge
    outcome = any_order.judge(found, [Ack(text, text) for text in acknowledged], Clean(*outputs, outputs[-1]))
    if outcome is ACCEPTED:
        return "doubt" if any_order.doubt else "pass"
    return outcome.kind if isinstance(outcome, Violation) else type(outcome)


ROWS = [b"old\n", b"old\nr1 x\n", b"old\nr1 x\nr10 y\n"]
PAIRS = [b"", b"a debit\na credit\n", b"a debit\na credit\nb debit\nb credit\n"]


@pytest.mark.parametrize(
    ("outputs", "texts", "found", "acknowledged", "expected"),
    [
        (ROWS, ["r1", "r10"], b"r10 y\nold\n", ["r10"], "pass"),
        (ROWS, ["r1", "r10"], b"old\nr10 y\nr1 x\n", [], "pass"),
        (ROWS, ["r1", "r10"], b"old\nr10 y\n", ["r1"], "lost-write"),
        (ROWS, ["r1", "r10"], b"r1 x\n", ["r1"], "lost-write"),
        (ROWS, ["r1", "r10"], b"old\nr1 \0\n", [], "neither-old-nor-new"),
        (ROWS, ["r1", "r10"], b"old\nr1 x\nr1 x\n", ["r1"], "neither-old-nor-new"),
        (PAIRS, "ab", b"b debit\nb credit\n", "b", "pass"),
        (PAIRS, "ab", b"b debit\n", "", "neither-old-nor-new"),
        (PAIRS, "ab", b"b debit\n", "b", "neither-old-nor-new"),
        ([b"", b"a=\nb=\n", b"a=x\nb=x\n"], "ab", b"b=\n", "", "neither-old-nor-new"),
        ([b"", b"a=\nb=\n", b"a=x\nb=x\n"], "ab", b"b=\n", "b", Inconclusive),
        ([b"{}", b'{"a": "x"}', b'{"a": "x", "b": "x"}'], "ab", b'{"b": "x"}', "b", "pass"),
        ([b"{}", b'{"a": "x"}', b'{"a": "x", "b": "x"}'], "ab", b'{"b": ""}', "", "neither-old-nor-new"),
        ([b"", b"k1\n", b"k1\nk2\n"], "12", b"k2\n", "1", "lost-write"),
        ([b"", b"1 by 2\n", b"1 by 2\n2 by 7\n"], "12", b"1 by 2\n", "2", "doubt"),
        ([b"n 0\n", b"n 3\na\n", b"n 8\na\nb\n"], "ab", b"n 5\nb\n", "b", Inconclusive),
    ],
)
def test_what_counts_as_there(outputs, texts, found, acknowledged, expected):
    assert judged(outputs, texts, found, acknowledged) == expected


@pytest.mark.slow
def test_a_thread_in_the_background_does_not_excuse_a_torn_commit(user):
    user.write(
        "p.py",
        """
        import os, threading
        def put(name, text):
            with open(f"{name}.t", "w") as file: file.write(text); file.flush(); os.fsync(file.fileno())
            os.rename(f"{name}.t", name); os.fsync(os.open(".", os.O_RDONLY))
        threading.Thread(target=lambda: [put("cache", "") for _ in range(6)]).start()
        for row in "ab":
            put(f"{row}.head", f"row {row}\\n"); put(f"{row}.body", "its body\\n"); print("saved", row, flush=True)
        """,
    )
    words = ("--faults=kill", "--observe", "cat *.head *.body 2>/dev/null; true", "--ack", r"saved (\w+)")
    assert user("check", *words, "--", "python", "-S", "p.py").status == 1
