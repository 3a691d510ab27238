"""How the trial loop tells its caller what is going on: for a progress bar, and for the journal of a run."""

from collections.abc import Mapping

from chaoskit.core.notices import Notices
from chaoskit.core.result import Trial


class Progress:
    """This base class ignores every call. Its subclasses draw the progress bar, and write the journal."""

    def earlier_trials(self) -> Mapping[str, Trial]:
        """Gives, by id, the trials of an interrupted run that this one resumes. They are not run again."""
        return {}

    def prepared(self, notices: Notices) -> None:
        """The clean runs are made, so the files that the program depends on are known."""

    def expect(self, count: int) -> None:
        """There are `count` more things to do."""

    def advance(self) -> None:
        """One of them is done."""

    def found(self, trial_id: str, kind: str, detail: str) -> None:
        """A violation is confirmed. It may not be explained yet, and its trial may not be over."""

    def say(self, text: str) -> None:
        """The sweep starts again, and this says why."""

    def record(self, trial: Trial) -> None:
        """The trial's verdict is final."""
