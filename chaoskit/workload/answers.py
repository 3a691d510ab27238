"""Finds the answer of the server's that each line of its client stands for.

A client may print its acknowledgement late. chaoskit counts it from when the server answered, so a server that answers
before it syncs is still caught. A server sends other things too, such as heartbeats, or wake-ups of its own threads. So
the answer is the last send that the client had received when it printed.

The notes that are compared here have their time in `offset`, and their connection in `length`. A connection is two
ends, as faults/common/connection.h describes them.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import product

from chaoskit.core.op import Kind, Op

_END_BITS = 32
_END_UNKNOWN = 0
_END_NAMELESS = 1
_PRIVATE_CONNECTION = _END_NAMELESS << _END_BITS | _END_NAMELESS


def _ends_of(note: Op) -> tuple[int, int]:
    """Gives the end of the process that the note is about, and then the other end."""
    return divmod(note.length, 1 << _END_BITS)


def possible_answers(ops: Sequence[Op], ports: Container[int]) -> list[int]:
    """Gives the indexes of the sends from these ports or, if there are none, of all that leave the process tree."""
    sends = [index for index, op in enumerate(ops) if op.kind is Kind.SEND and op.length != _PRIVATE_CONNECTION]
    return [index for index in sends if _ends_of(ops[index])[0] in ports] or sends


def are_all_unknown(ops: Sequence[Op]) -> bool:
    """Says whether the supervisor has learnt the address of no socket, as where pidfd_getfd is refused."""
    return {op.length for op in ops if op.kind is Kind.SEND} == {_END_UNKNOWN}


def as_the_client_saw_it(ops: Sequence[Op], receipts: Sequence[Op], ports: Container[int]) -> tuple[list[Op], bool]:
    """Moves each line of the client's, and its exit, back to just after its answer. Also says if any had an answer.

    `receipts` are the client's own notes. Without any that fits, a line follows the server's last possible answer.
    """
    received = list(_answers_received(ops, receipts))
    times = [time for time, _ in received]
    fallback = [] if received else possible_answers(ops, ports)
    places = []
    earliest_place = -1
    for index, op in enumerate(ops):
        if op.kind in (Kind.PRINT, Kind.EXIT):
            # What was printed after the server had ended has no time.
            received_count = bisect_right(times, op.offset or math.inf)
            sent_count = bisect_right(fallback, index)
            answer = received[received_count - 1][1] if received_count else index
            answer = fallback[sent_count - 1] if sent_count else answer
            earliest_place = max(earliest_place, min(answer, index))
            places.append((earliest_place, index))
        elif op.kind is not Kind.HANGUP:
            places.append((index, index))
    return [ops[index] for _, index in sorted(places)], bool(received or fallback)


def _answers_received(ops: Sequence[Op], receipts: Sequence[Op]) -> Iterator[tuple[int, int]]:
    """Yields the time of each receipt that is from the server, with the index of the newest answer received by then."""
    notes: defaultdict[tuple[Kind, int, int], list[int]] = defaultdict(list)
    for index, op in enumerate(ops):
        if op.kind in (Kind.SEND, Kind.HANGUP):
            notes[op.kind, *_ends_of(op)].append(index)
    connections_with_data = set()
    newest = -1
    for receipt in receipts:
        # To hang up is an answer only on a connection on which the server has said nothing.
        if receipt.kind is Kind.RECEIVE:
            connections_with_data.add(receipt.length)
        elif receipt.length in connections_with_data:
            connections_with_data.remove(receipt.length)
            continue
        kind = Kind.SEND if receipt.kind is Kind.RECEIVE else Kind.HANGUP
        candidates = (notes.get(key, []) for key in _keys_that_fit(kind, receipt, notes))
        found = [
            indexes[count - 1]
            for indexes in candidates
            if (count := bisect_right(indexes, receipt.offset, key=lambda index: ops[index].offset))
        ]
        if found:
            newest = max(newest, *found)
            yield receipt.offset, newest


def _keys_that_fit(
    kind: Kind, receipt: Op, notes: dict[tuple[Kind, int, int], list[int]]
) -> Iterator[tuple[Kind, int, int]]:
    """An end that is not known, as of a datagram socket that is not connected, fits any other."""
    clients_end, servers_end = _ends_of(receipt)
    if _END_UNKNOWN not in (clients_end, servers_end):
        return product([kind], {servers_end, _END_UNKNOWN}, {clients_end, _END_UNKNOWN})

    def fits(one: int, other: int) -> bool:
        return one == other or _END_UNKNOWN in (one, other)

    return (key for key in notes if key[0] is kind and fits(key[1], servers_end) and fits(key[2], clients_end))
