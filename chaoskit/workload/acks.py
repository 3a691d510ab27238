"""Reads the history of a run from its trace. An acknowledgement is a line that matches --ack, or exit status 0."""

import re
from collections.abc import Iterator

from chaoskit.core.errors import UsageError
from chaoskit.core.history import Ack, Acknowledged, Exited, History, Printed
from chaoskit.core.op import Kind
from chaoskit.core.trace import Trace

_SUCCESSFUL_EXIT = Ack("exit status 0")


class AckReader:
    def __init__(self, pattern: str | None) -> None:
        try:
            self._pattern = None if pattern is None else re.compile(pattern)
        except re.error as error:
            raise UsageError(f"--ack is not a regular expression: {error}.") from None

    def history(self, trace: Trace) -> History:
        printed = tuple(Printed(index, trace.ops[index].data) for index in trace.indexes_of(Kind.PRINT))
        exited = next((Exited(index, trace.ops[index].length) for index in trace.indexes_of(Kind.EXIT)), None)
        acknowledged = list(self._in_output(printed, exited))
        if exited and exited.status == 0:
            acknowledged.append(Acknowledged(exited.position, _SUCCESSFUL_EXIT))
        # A background process may print after the program has exited.
        acknowledged.sort(key=lambda event: event.position)
        return History(printed, tuple(acknowledged), exited)

    def _in_output(self, printed: tuple[Printed, ...], exited: Exited | None) -> Iterator[Acknowledged]:
        """Gives the acknowledgements in the output, each at the operation that printed the end of its line.

        A last line without a newline counts only if the program exits, since a crash may have cut it off.
        """
        if not self._pattern:
            return
        unfinished = b""
        for position, data in printed:
            lines, newline, unfinished = (unfinished + data).rpartition(b"\n")
            yield from self._in_lines(lines + newline, position)
        if exited and unfinished:
            yield from self._in_lines(unfinished, max(exited.position, printed[-1].position))

    def _in_lines(self, lines: bytes, position: int) -> Iterator[Acknowledged]:
        assert self._pattern
        for line in lines.decode(errors="replace").splitlines():
            if match := self._pattern.search(line):
                captured = match[1] if match.groups() else None
                yield Acknowledged(position, Ack(match[0], captured or ""))


def without_successful_exit(history: History) -> History:
    if history.exit_status != 0:
        return history
    return History(
        history.printed, tuple(each for each in history.acknowledged if each.promise is not _SUCCESSFUL_EXIT)
    )
