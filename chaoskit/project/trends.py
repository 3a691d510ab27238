"""Compares the runs of one check or target, and says of each failure whether it is new, old, flaky or fixed.

This comes after the pipeline. `chaoskit report` prints the result, through nights.py.
"""

import enum
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from chaoskit.core.result import Report


class Trend(enum.StrEnum):
    """What has become of a trial that failed at least once. The values are printed, in this order."""

    NEW = "new"
    STILL_FAILING = "still failing"
    FLAKY = "flaky"
    NOT_TRIED_AGAIN = "not tried again"
    FIXED = "fixed"


class _TrialResult(NamedTuple):
    """Whether a trial passed or failed in one run."""

    run: Report
    failed: bool


def changes(runs: Sequence[Report]) -> dict[Trend, list[str]]:
    """Gives the ids of the trials that follow each trend. The runs come oldest first.

    An inconclusive trial counts as not tried, so only a pass can fix a failure.
    """
    results_by_id: dict[str, list[_TrialResult]] = {}
    for run in runs:
        for trial in run.trials:
            if trial.verdict != "inconclusive":
                results_by_id.setdefault(trial.id, []).append(_TrialResult(run, failed=trial.verdict == "violation"))
    ids_by_trend: dict[Trend, list[str]] = {trend: [] for trend in Trend}
    for trial_id, results in results_by_id.items():
        if trend := _trend_of(results, newest_run=runs[-1]):
            ids_by_trend[trend].append(trial_id)
    return ids_by_trend


def _trend_of(results: Sequence[_TrialResult], newest_run: Report) -> Trend | None:
    """Gives None for a trial that has always passed, or that was fixed before the newest run."""
    flips = [(before.run, after.run) for before, after in itertools.pairwise(results) if before.failed != after.failed]
    if len(flips) > 1 or any(_should_agree(before, after) for before, after in flips):
        return Trend.FLAKY
    has_just_flipped = any(after is newest_run for _, after in flips)
    last = results[-1]
    if not last.failed:
        return Trend.FIXED if has_just_flipped else None
    if last.run is not newest_run:
        return Trend.NOT_TRIED_AGAIN
    if has_just_flipped or len(results) == 1:
        return Trend.NEW
    return Trend.STILL_FAILING


def _should_agree(first: Report, second: Report) -> bool:
    """Says whether two runs are known to have tried the same states on the same code."""
    if not first.provenance.commit or first.provenance.dirty or second.provenance.dirty:
        return False
    return (
        first.provenance.commit == second.provenance.commit
        and first.provenance.build == second.provenance.build
        and first.request.seed == second.request.seed
        and first.request.states == second.request.states
    )
