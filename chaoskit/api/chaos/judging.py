"""Takes the recording of one test through the pipeline, and gives what is to be said of it."""

import os
import traceback
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from chaoskit.api.chaos.scaffolding import Work
from chaoskit.api.checks import system_of
from chaoskit.api.functions import Step, result_of
from chaoskit.api.parameters import CheckDefinition, define
from chaoskit.core.budget import Budget
from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.fault import KILL, POWER_LOSS
from chaoskit.core.grouping import grouped_findings
from chaoskit.core.pattern import some_paths
from chaoskit.core.timeline import printable
from chaoskit.report.findings import finding_lines, title_of
from chaoskit.report.summary import inconclusive_lines, verdict_line
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.recorded import RAISED, Recorded, RecordedRunner

# A suite may have thousands of tests, so without `budget_s` each gets this long.
_BUDGET_S = 60
_BEYOND_THE_FLOOR_S = 2  # Of that, this much goes to trials that a pass does not need.
_KEYWORDS = ("observe", "ignore", "allow", "model", "block", "states", "seed", "budget_s", "timeout_s")


@dataclass
class Result:
    """This travels from an xdist worker in the test's report, as a dictionary."""

    verdict: Literal["pass", "violation", "inconclusive", "untested"]
    text: str = ""  # This is the failure, or why the test is untested.
    findings: list[str] = field(default_factory=list)  # Each is one line, by which equal findings are counted.
    remarks: list[str] = field(default_factory=list)
    trials: int = 0


def definition_for(keywords: Mapping[str, Any]) -> CheckDefinition:
    """Takes the keywords of a test's markers. The command is never run, since the test has been."""
    for keyword in keywords:
        if keyword not in _KEYWORDS:
            raise unknown_name("keyword of the marker `chaos`", keyword, _KEYWORDS)
    observe = keywords.get("observe")
    if observe is not None and not callable(observe):
        raise UsageError("`observe` must be a function that takes a directory.")
    own = {"observe": observe and _never_raising(observe), "faults": [str(KILL), str(POWER_LOSS)], "jobs": 1}
    return define(["pytest"], {**keywords, **own})


def _never_raising(observe: Step) -> Step:
    """A test begins with an empty directory, on which most functions raise. That is one of its versions too."""

    def observing(directory: Path) -> object:
        try:
            return result_of(observe(directory), "observe")
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = str(error).replace(f"{directory}/", "")
            print(f"{RAISED}{type(error).__name__}: {message} ({os.path.basename(place.filename)}:{place.lineno})")
            raise SystemExit from None

    return observing


def judge(definition: CheckDefinition, work: Work, directory: Path, again: str) -> Result:
    """`again` is the command that runs this test once more."""
    recorded = Recorded(
        work.trace, work.statement_ends, work.unsure_ends, directory, lambda index: work.bursts[index].site
    )
    budget_s = definition.request.budget_s
    with ExitStack() as resources:
        report = sweep(
            RecordedRunner(system_of(definition, resources), recorded, budget_s or _BEYOND_THE_FLOOR_S),
            Progress(),
            budget=Budget(budget_s or _BUDGET_S),
        )
    remarks = list(report.warnings)
    if kept_inputs := [path for path in work.inputs if work.trace.final.node_at(path)]:
        remarks.append(f"what the test itself writes to {some_paths(kept_inputs)} is taken for its input.")
    if report.ignored:
        remarks.append(f"ignored: {some_paths(report.ignored)}.")
    if allowed := sum(1 for trial in report.trials if trial.verdict == "pass" and trial.finding):
        remarks.append(f"{allowed} trials have passed only by `allow`.")
    if report.untried:
        remarks.append(f"{report.untried} points that a pass does not need are untried. `budget_s` gives more time.")
    shown = (group[0][1] for group in grouped_findings(report.trials))
    findings = [
        f"{each.cause or title_of(each)}  {each.site.partition(', from ')[0] or each.group_key}" for each in shown
    ]
    if report.verdict == "pass":
        return Result("pass", remarks=remarks, trials=len(report.trials))
    blocks = [finding_lines(group, lambda *_: again) for group in grouped_findings(report.trials)]
    ending = [*inconclusive_lines(report), *(f"note: {remark}" for remark in remarks), verdict_line(report)]
    text = printable("\n\n".join("\n".join(block) for block in (*blocks, ending)))
    return Result(report.verdict, text, findings, trials=len(report.trials))
