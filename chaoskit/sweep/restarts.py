"""Starts the work again each time that the fence has stopped a program, until nothing is stopped any more."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from chaoskit.core.errors import ChangeStopped, StartAgain
from chaoskit.system.command import CommandSystem
from chaoskit.system.places import describe_stop

Result = TypeVar("Result")
Say = Callable[[str], None]


class Restartable(Protocol):
    def start_again(self, reason: StartAgain) -> None:
        """Sees to it that no run is stopped for this reason again, or raises Inconclusive."""


def until_unstopped(subject: Restartable, work: Callable[[], Result], say: Say) -> Result:
    while True:
        try:
            return work()
        except StartAgain as reason:
            subject.start_again(reason)
            if isinstance(reason, ChangeStopped):
                say(f"{describe_stop(reason)} Starting again, with a private copy there.")


class _Holder:
    def __init__(self, system: CommandSystem) -> None:
        self.system = system

    def start_again(self, reason: StartAgain) -> None:
        self.system = self.system.restarted(reason)


def on_system(system: CommandSystem, work: Callable[[CommandSystem], Result], say: Say) -> Result:
    """Serves the commands that make no report. They `say` the warnings too."""
    holder = _Holder(system)
    result = until_unstopped(holder, lambda: work(holder.system), say)
    for warning in holder.system.notices.warnings:
        say(warning)
    return result
