"""The history of a trial of `run`. There the workload is the case script, which says what its client was promised."""

from collections.abc import Container, Hashable, Sequence

from chaoskit.core.history import BEFORE_THE_RUN, Acknowledged, History
from chaoskit.core.op import Kind, Op
from chaoskit.workload.answers import possible_answers


class Promises:
    def __init__(self) -> None:
        self._made: list[Acknowledged] = []

    def add(self, promise: Hashable, ops_so_far: Sequence[Op], ports: Container[int] = ()) -> None:
        """Dates the promise at the program's last answer, since the client may read that much later.

        `ports` are those that the program may serve. One that has sent nothing is taken to answer on its stdout.
        """
        answers = possible_answers(ops_so_far, ports)
        answers = answers or [index for index, op in enumerate(ops_so_far) if op.kind is Kind.PRINT]
        self._made.append(Acknowledged(answers[-1] if answers else BEFORE_THE_RUN, promise))

    def begin_next_run(self) -> None:
        """Moves the promises so far to before the next run, since a restarted program must keep them from its start."""
        self._made = list(self.history().in_the_past().acknowledged)

    def history(self) -> History:
        # A script's threads may add their promises in another order than the program answered them.
        return History(acknowledged=tuple(sorted(self._made, key=lambda event: event.position)))
