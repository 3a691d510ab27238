"""What the search stage gives to the verdict stage, and how the results of several points are joined."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from chaoskit.core.result import Coverage, Finding
from chaoskit.core.run import Death


@dataclass(frozen=True)
class SearchResult:
    """What the states at one point, or at several, have shown."""

    findings: Sequence[Finding] = ()  # A group has one for each kind. allowed.py chooses among them.
    inconclusive_reason: str = ""
    coverage: Coverage = field(default_factory=Coverage)
    # Unlike the coverage, this also counts the states whose outcome was known from an earlier point or trial.
    states_seen: int = 0
    # The search has stopped before the likeliest states were all judged. Only a finding counts for anything then.
    is_cut_short: bool = False
    sequences: int = 0  # This counts the points at which a further fault has followed.
    death: Death | None = None  # This is the first that has come of such a fault.

    def __add__(self, other: "SearchResult") -> "SearchResult":
        return SearchResult(
            merged([*self.findings, *other.findings], key=lambda finding: (finding.group, finding.kind)),
            self.inconclusive_reason or other.inconclusive_reason,
            self.coverage + other.coverage,
            self.states_seen + other.states_seen,
            self.is_cut_short or other.is_cut_short,
            self.sequences + other.sequences,
            self.death or other.death,
        )


def merged(findings: Iterable[Finding], key: Callable[[Finding], Hashable]) -> list[Finding]:
    """Keeps one finding for each key: the first that is shrunk, or else the first. It counts the states of all."""
    by_key: dict[Hashable, Finding] = {}
    for finding in findings:
        if kept := by_key.get(key(finding)):
            better = finding if finding.shrunk and not kept.shrunk else kept
            files = list(dict.fromkeys([*better.files, *kept.files, *finding.files]))
            finding = msgspec.structs.replace(better, states=kept.states + finding.states, files=files)
        by_key[key(finding)] = finding
    return list(by_key.values())


def combined(results: Iterable[SearchResult]) -> SearchResult:
    return sum(results, SearchResult())
