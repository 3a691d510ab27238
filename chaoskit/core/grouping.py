"""Groups findings so that one mistake is shown once, whichever faults have shown it, and in whichever files."""

from collections.abc import Hashable, Iterable

from chaoskit.core.kinds import OF_A_MISSING_FILE_SYNC
from chaoskit.core.result import Finding, Trial
from chaoskit.core.schedule import is_a_sequence

Member = tuple[Trial, Finding]


def grouped_findings(trials: Iterable[Trial]) -> list[list[Member]]:
    """Groups the findings of the trials that have failed."""
    return grouped((trial, finding) for trial in trials if trial.verdict == "violation" for finding in trial.findings)


def grouped(members: Iterable[Member]) -> list[list[Member]]:
    """Groups the findings that one kind of change to the program would cure, with the best example of each first.

    Those with one cause in one file are joined first, and then the groups whose examples have the same cause. A case
    script names no cause. Its finding joins any group in which a store has been found wrong in just the same way.
    """
    by_file: dict[Hashable, list[Member]] = {}
    for member in members:
        by_file.setdefault(group_of(*member), []).append(member)
    groups: dict[Hashable, list[Member]] = {}
    homes: dict[tuple[str, str], Hashable] = {}
    for key, group in sorted(by_file.items(), key=lambda item: not _example_of(item[1]).cause):
        example = _example_of(group)
        symptoms = [(each.kind, each.detail) for _, each in group if each.fingerprint]
        if example.cause and example.fingerprint and not group[0][0].damaged:
            key = example.cause
        elif not (example.cause or example.files or example.story):
            key = next((homes[symptom] for symptom in symptoms if symptom in homes), key)
        groups.setdefault(key, []).extend(group)
        homes |= {symptom: key for symptom in symptoms if symptom not in homes}
    first_seen = {id(group[0]): position for position, group in enumerate(by_file.values())}
    in_order = sorted(groups.values(), key=lambda group: min(first_seen.get(id(each), len(by_file)) for each in group))
    return [sorted(group, key=_rank_as_example) for group in in_order]


def group_of(trial: Trial, finding: Finding) -> tuple[str, ...]:
    """Gives a key that is equal for the findings with one cause in one file.

    One missing sync of a file may show as several causes, so the cause is left out of the key for those.
    """
    cause, key = ("", finding.group_key) if lacks_file_sync(finding) else finding.group
    return cause, key, trial.id if trial.invariant else ""


def lacks_file_sync(finding: Finding) -> bool:
    """The first release has also named files-change-together for it, and then given a fix."""
    is_named_so = finding.cause in OF_A_MISSING_FILE_SYNC or (finding.cause == "files-change-together" and finding.fix)
    return bool(is_named_so) and bool(finding.crashes)


def _example_of(group: Iterable[Member]) -> Finding:
    return min(group, key=_rank_as_example)[1]


def _rank_as_example(member: Member) -> tuple[int, ...]:
    """Lists the drawbacks of a finding as an example, the worst first. One without any sorts before the others."""
    trial, finding = member
    is_simulated = bool(finding.crashes)
    needs_two_faults = is_simulated and not trial.is_power_cut
    is_a_sync = finding.cause in OF_A_MISSING_FILE_SYNC
    return (
        not finding.cause,
        is_a_sequence(trial.id),
        finding.kind == "partial-file",  # Any other kind is worse.
        not finding.fix,
        is_simulated,
        needs_two_faults,
        not finding.shrunk,
        len(finding.story),
        OF_A_MISSING_FILE_SYNC.index(finding.cause) if is_a_sync else 0,
        # One loss may do several harms, and the sync belongs before the first.
        max((step.number or 0 for step in finding.timeline if step.note), default=0) if finding.fix else 0,
        bool(trial.invariant),
        not trial.phase,
    )
