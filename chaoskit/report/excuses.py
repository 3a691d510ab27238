"""Which findings of a report are waived or accepted. project/known.py works that out, and each format shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from chaoskit.core.grouping import Member, grouped
from chaoskit.core.result import Finding, Report, Trial, Verdict


class Excuse(NamedTuple):
    how: Literal["waived", "accepted"]
    text: str


class Shown(NamedTuple):
    """One finding as a report shows it. The first of its members is the example."""

    members: Sequence[Member]
    excuse: Excuse | None = None


@dataclass(frozen=True)
class Excuses:
    verdict: Verdict  # The exit status follows this, and so does each format.
    # The key is the id of a trial, and the position of the finding among those of that trial.
    by_finding: Mapping[tuple[str, int], Excuse] = field(default_factory=dict)
    remarks: Sequence[str] = ()

    @staticmethod
    def none(report: Report) -> "Excuses":
        return Excuses(report.verdict)

    def of(self, trial: Trial, finding: Finding) -> Excuse | None:
        position = next(position for position, each in enumerate(trial.findings) if each is finding)
        return self.by_finding.get((trial.id, position))

    def covers(self, trial: Trial) -> bool:
        """Says whether the trial has failed, and in known ways only."""
        positions = range(len(trial.findings))
        return bool(positions) and all((trial.id, position) in self.by_finding for position in positions)

    def status_of(self, trial: Trial) -> str:
        """Gives the trial's verdict, or "known" for a violation that does not count."""
        return "known" if self.covers(trial) else trial.verdict

    def findings_of(self, report: Report) -> list[Shown]:
        """Gives the new findings first. None is shown as a part of a known one, even if their cause is the same."""
        members: dict[Excuse | None, list[Member]] = {None: []}
        for trial in (trial for trial in report.trials if trial.verdict == "violation"):
            for finding in trial.findings:
                members.setdefault(self.of(trial, finding), []).append((trial, finding))
        return [Shown(group, excuse) for excuse, alike in members.items() for group in grouped(alike)]
