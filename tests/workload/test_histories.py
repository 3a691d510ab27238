"""A workload gives each acknowledgement its place among the operations."""

from chaoskit.core.history import Ack
from chaoskit.core.op import Kind, Op
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.workload.acks import AckReader
from chaoskit.workload.promises import Promises

WRITE, SEND = Op(Kind.WRITE), Op(Kind.SEND)


def printed(data):
    return Op(Kind.PRINT, buffer=data, data_bytes=len(data))


def history_of(*ops):
    return AckReader(r"ack (\w+)").history(Trace(Tree(), list(ops)))


def test_a_line_cut_off_by_the_crash_is_no_acknowledgement():
    assert history_of(printed(b"ack 1\r\nack 1")).acks == [Ack("ack 1", "1")]


def test_a_line_counts_from_its_end_and_the_last_one_from_the_exit():
    history = history_of(printed(b"noise\nack"), WRITE, printed(b" a\nack b"), WRITE, Op(Kind.EXIT, length=0))
    captured = [[ack.captured for ack in history.after(count).acks] for count in range(6)]
    assert captured == [[], [], [], ["a"], ["a"], ["a", "b", ""]]
    assert (history.after(4).exit_status, history.after(2).output) == (None, b"noise\nack")


def test_a_failing_exit_promises_nothing():
    assert history_of(Op(Kind.EXIT, length=1)).acks == []


def test_a_promise_dates_from_the_last_answer_and_binds_a_restarted_program_at_once():
    promises = Promises()
    promises.add("key", [WRITE, WRITE, SEND, WRITE])
    assert [promises.history().after(count).promises for count in (2, 3)] == [(), ("key",)]
    promises.begin_next_run()
    assert promises.history().after(0).promises == ("key",)


def test_an_empty_line_can_be_an_acknowledgement():
    trace = Trace(Tree(), [printed(b"\n"), WRITE, printed(b"text\n\n")])
    assert AckReader("^$").history(trace).acknowledged_at == [0, 2]


def test_promises_count_from_their_answers_in_whatever_order_they_are_added():
    promises = Promises()
    promises.add("later", [SEND, WRITE, SEND])
    promises.add("earlier", [SEND])
    assert promises.history().after(1).promises == ("earlier",)
