"""Notes what each step of a check's clean run leaves unsynced, for the HTML page to draw as files against time.

A report holds the first steps of the run, and those that lead up to each finding.
"""

import os
from collections.abc import Iterable, Sequence
from functools import cache

from chaoskit.core.grouping import grouped_findings
from chaoskit.core.op import CHANGES_NAMES, SEEN_BY_CLIENTS, Kind, Op
from chaoskit.core.pattern import escape
from chaoskit.core.result import STEPS_AFTER_A_FAULT, STEPS_BEFORE_A_FAULT, Chart, ChartStep, Model, Trial
from chaoskit.core.rule import locate
from chaoskit.core.schedule import Schedule
from chaoskit.core.timeline import steps_of
from chaoskit.core.trace import LONG_OPS
from chaoskit.crash.moments import Moment, follow, moments_of
from chaoskit.sweep.plan import ops_done_at_kill
from chaoskit.sweep.verify import VerifiedRun

_MAX_FINDINGS = 10


def chart_of(clean: VerifiedRun, model: Model, trials: Sequence[Trial]) -> Chart:
    trace, acks = clean.trace, set(clean.history.acknowledged_at)
    ops = trace.ops[:LONG_OPS]
    steps = steps_of(ops, {})
    indexes = list(steps)
    faults = _faults_among(trials, ops)
    shown = set(indexes[: STEPS_BEFORE_A_FAULT + STEPS_AFTER_A_FAULT])
    after_steps = {}
    for trial_id, done in faults.items():
        count = len([index for index in indexes if index < done])
        shown.update(indexes[max(0, count - STEPS_BEFORE_A_FAULT) : count + STEPS_AFTER_A_FAULT])
        after_steps[trial_id] = (steps[indexes[count - 1]].number or 0) if count else 0

    @cache
    def name_of(node: int, path: str) -> str:
        first = next(index for index, op in enumerate(ops) if (op.node, op.path) == (node, path))
        return escape(trace.last_name_of(node, path, first + 1))

    def row_of(op: Op) -> str:
        """A change of names belongs to its directory, since it is the directory that must be synced."""
        if op.kind in SEEN_BY_CLIENTS or op.kind is Kind.SYNC:
            return ""
        if op.kind in CHANGES_NAMES:
            return f"{escape(os.path.dirname(op.source if op.leads_outside else op.path) or '.')}/"
        is_directory = isinstance(trace.final.bodies.get(op.node), dict)
        return f"{escape(op.path)}/" if is_directory else name_of(op.node, op.path)

    following = dict(zip(indexes, [*indexes[1:], len(ops)], strict=False))
    moments = {Moment(following[index]): index for index in shown}
    drawn = []
    for moment, unsynced in follow(trace, model, moments):
        index = moments[moment]
        step, pending = steps[index], {(each.op.node, each.op.path, each.op.kind): each.op for each in unsynced.changes}
        rows = sorted(set(map(row_of, pending.values())))
        drawn.append(ChartStep(step.number or 0, step.op, step.operand, row_of(ops[index]), rows, index in acks))
    return Chart(drawn, after_steps)


def _faults_among(trials: Iterable[Trial], ops: Sequence[Op]) -> dict[str, int]:
    """Counts, for each finding that is shown, the operations of the clean run that come before its first fault."""
    faults = {}
    for (trial, finding), *_ in grouped_findings(trials)[:_MAX_FINDINGS]:
        schedule = Schedule.parse(trial.id)
        index = locate(schedule.rules[0].steps, ops) if schedule.rules and not schedule.holds_syncs else None
        if index is None:
            continue
        fault = schedule.rules[0].fault
        if fault.cuts_power:
            last_first = moments_of(ops, index)[::-1]
            faults[trial.id] = last_first[min(finding.crashes[0].moment, len(last_first) - 1)].done
        else:
            faults[trial.id] = ops_done_at_kill(ops, index, fault) if fault.kills else index
    return faults
