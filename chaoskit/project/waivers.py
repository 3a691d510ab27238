"""Applies the waivers of chaoskit.toml to the violations in a report.

This comes after the pipeline. A waiver never changes a verdict: it only keeps a known failure from failing a suite or
the gate `other-trials`, until it expires.
"""

import datetime

from chaoskit.core.result import Report
from chaoskit.project.config import Project


def unwaived(report: Report, project: Project, today: datetime.date) -> list[str]:
    """Gives the ids of the violations that no waiver covers today."""
    label = report.request.label
    return [trial_id for trial_id in _violations(report) if not project.waiver_of(label, trial_id, today)]


def waived(report: Report, project: Project, today: datetime.date) -> list[str]:
    """Gives the ids of the violations that a waiver covers today."""
    label = report.request.label
    return [trial_id for trial_id in _violations(report) if project.waiver_of(label, trial_id, today)]


def _violations(report: Report) -> list[str]:
    return [trial.id for trial in report.trials if trial.verdict == "violation"]


def waiver_note(project: Project, label: str, trial_id: str, today: datetime.date) -> str:
    """Tells a reader that the trial is waived, or that its waiver has expired. It is empty if no waiver names it."""
    if current := project.waiver_of(label, trial_id, today):
        return f"waived until {current.expires}: {current.reason}"
    for expired in project.waivers:
        if expired.matches(label, trial_id):
            return f"its waiver expired on {expired.expires}: {expired.reason}"
    return ""
