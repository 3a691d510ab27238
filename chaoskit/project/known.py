"""Applies the waivers of chaoskit.toml and the baseline of accepted findings to a report.

This comes after the pipeline, and never changes the report's own verdict. It only keeps a known failure from failing a
suite or the gate `other-trials`. A waiver names trials, and an entry of the baseline names one finding wherever it is.
"""

import datetime
import difflib
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from chaoskit.core.fingerprints import fingerprints_in
from chaoskit.core.grouping import grouped
from chaoskit.core.result import Report, Trial, overall
from chaoskit.core.schedule import fault_name_in, is_a_round, is_a_sequence
from chaoskit.project.baseline import BASELINE_FILE, Baseline, Entry, entries_for, settings_of
from chaoskit.project.config import Project, Waiver
from chaoskit.report.excuses import Excuse, Excuses
from chaoskit.report.findings import title_of_kind


def excuses_for(report: Report, project: Project, baseline: Baseline, today: datetime.date) -> Excuses:
    label, accepted = report.request.label, baseline.of(report.request.label)
    by_finding = {}
    remarks = []
    for trial in _failed(report):
        waiver = project.waiver_of(label, trial.id, today)
        for position, finding in enumerate(trial.findings):
            fingerprints = fingerprints_in(trial, finding)
            if all(each in accepted for each in fingerprints):
                entry = accepted[next(iter(fingerprints))]
                by_finding[trial.id, position] = Excuse("accepted", f"accepted on {entry.accepted}: {entry.reason}")
            elif waiver:
                by_finding[trial.id, position] = Excuse("waived", waiver_note(project, label, trial.id, today))
        if not waiver and (note := waiver_note(project, label, trial.id, today)):
            remarks.append(f"{trial.id}: {note}")
    remarks += _on_broad_waivers(report, project, today)
    remarks += (_on_absence(entry, report) for entry in _absent_from(report, baseline))
    excuses = Excuses(report.verdict, by_finding, remarks)
    if report.verdict != "violation" or not all(map(excuses.covers, _failed(report))):
        return excuses
    # If every violation is known, the rest of the report decides.
    others = [trial for trial in report.trials if trial.verdict != "violation"]
    return Excuses(overall(others, report.reasons) if others or report.reasons else "pass", by_finding, remarks)


def _failed(report: Report) -> list[Trial]:
    return [trial for trial in report.trials if trial.verdict == "violation"]


def waiver_note(project: Project, label: str, trial_id: str, today: datetime.date) -> str:
    """Tells a reader that the trial is waived, or that its waiver has expired. It is empty if no waiver names it."""
    if current := project.waiver_of(label, trial_id, today):
        return f"waived until {current.expires}: {current.reason}"
    for expired in project.waivers:
        if expired.matches(label, trial_id):
            return f"its waiver expired on {expired.expires}: {expired.reason}"
    return ""


def _on_broad_waivers(report: Report, project: Project, today: datetime.date) -> Iterator[str]:
    for waiver in (each for each in project.waivers if each.expires >= today):
        covered = (trial for trial in _failed(report) if waiver.matches(report.request.label, trial.id))
        groups = grouped((trial, finding) for trial in covered for finding in trial.findings)
        if len(groups) > 1:
            causes = ", ".join(group[0][1].cause or group[0][1].kind for group in groups)
            yield (
                f"warning: the waiver {waiver.id} covers several causes ({causes}), and would hide any other. "
                "`suite --accept` names each finding instead."
            )


def on_idle_waivers(reports: Sequence[Report], project: Project) -> Iterator[str]:
    """Takes all the runs of a suite. A shard has only some of the trials, so nothing can be told from one."""
    for waiver in project.waivers:
        runs = [run for run in reports if waiver.applies_to(run.request.label)]
        if not runs or any(run.request.shard != (1, 1) for run in runs):
            continue
        named = [trial for run in runs for trial in run.trials if waiver.matches(run.request.label, trial.id)]
        if not named:
            yield _on_unmatched(waiver, [trial.id for run in runs for trial in run.trials])
        elif all(trial.verdict != "violation" for trial in named):
            yield f"warning: the waiver {waiver.id} is unused: no trial that it names has failed."


def _on_unmatched(waiver: Waiver, trial_ids: Sequence[str]) -> str:
    nearest = difflib.get_close_matches(waiver.id, trial_ids, n=1)
    advice = f" Did you mean {nearest[0]}?" if nearest else ""
    return f"warning: the waiver {waiver.id} is unused: it matches no trial, so it is misspelt or out of date.{advice}"


def with_findings_of(report: Report, old: Baseline, reason: str, today: datetime.date) -> Baseline:
    """Adds the report's findings to the baseline, and takes out what is fixed. An entry that stays keeps its reason."""
    entries = {(entry.of, entry.fingerprint): entry for entry in old.findings}
    for entry in entries_for(report, reason, today):
        known = entries.get((entry.of, entry.fingerprint), entry)
        entries[entry.of, entry.fingerprint] = replace(entry, reason=known.reason, accepted=known.accepted)
    fixed = {entry for entry in _absent_from(report, old) if _is_fixed(entry, report)}
    return Baseline(old.version, [entry for entry in entries.values() if entry not in fixed])


def on_idle_entries(baseline: Baseline, project: Project) -> Iterator[str]:
    for label in dict.fromkeys(entry.of for entry in baseline.findings):
        if label not in project.checks and label not in project.targets:
            yield f"warning: {BASELINE_FILE} has findings of {label!r}, which is no check or target. Edit that file."


def _absent_from(report: Report, baseline: Baseline) -> list[Entry]:
    """Gives the accepted findings of this check or target that the run has not found."""
    found = {
        each for trial in _failed(report) for finding in trial.findings for each in fingerprints_in(trial, finding)
    }
    return [entry for fingerprint, entry in baseline.of(report.request.label).items() if fingerprint not in found]


def _is_fixed(entry: Entry, report: Report) -> bool:
    """Says whether the run would have found the absent finding: it was whole, with the same fault and options.

    A round of generated work finds what it does by chance, and a failure in the same file may stand in the way.
    """
    is_whole = report.request.shard == (1, 1) and not report.reasons and not report.untried
    if entry.settings != settings_of(report):
        return False
    if not is_whole or is_a_round(entry.seen_at) or any(trial.verdict == "inconclusive" for trial in report.trials):
        return False
    if any(entry.file in finding.files for trial in _failed(report) for finding in trial.findings if not finding.cause):
        return False
    fault = fault_name_in(entry.seen_at)
    is_deep_enough = not is_a_sequence(entry.seen_at) or any(trial.sequences for trial in report.trials)
    return is_deep_enough and any(
        trial.fault == fault if fault else trial.id == entry.seen_at for trial in report.trials
    )


def _on_absence(entry: Entry, report: Report) -> str:
    what = f"{entry.cause or title_of_kind(entry.kind)} in {entry.file}" if entry.file else title_of_kind(entry.kind)
    if _is_fixed(entry, report):
        return f"fixed: {what} ({entry.fingerprint}). `suite --accept` takes it out of the baseline."
    return f"not seen: {what} ({entry.fingerprint}), but this run had other options, or has tried too little to tell."
