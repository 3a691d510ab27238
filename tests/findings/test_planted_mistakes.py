"""One mistake gives one finding with the right cause, and its `fix:` removes it."""

import random
from dataclasses import replace

import pytest
from interpreter import Interpreter
from routines import MISTAKES, atomic_replace, blob_and_pointer, compaction

from chaoskit.core.grouping import grouped_findings
from chaoskit.core.request import CheckRequest
from chaoskit.report import terminal
from chaoskit.sweep.check import CheckRunner
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.progress import Progress

PROGRAMS_FOR_EACH_MISTAKE = 8
FAULTS = ["kill", "enospc", "short-write", "fsync-loss", "power-loss"]
assert len(MISTAKES) * PROGRAMS_FOR_EACH_MISTAKE >= 200


def check(program, faults=FAULTS):
    options = {"ack": "saved", "faults": faults, "states": 60, "observe": program.observe and "it", **program.options}
    request = CheckRequest(command=["routine"], origin="/", **options)
    return sweep(CheckRunner(Interpreter(request, program)), Progress())


def examples_in(report):
    return [group[0][1] for group in grouped_findings(report.trials)]


@pytest.mark.parametrize("routine", dict.fromkeys(routine for routine, _, _ in MISTAKES.values()))
def test_the_routine_is_safe_until_a_mistake_is_planted(routine):
    for seed in range(PROGRAMS_FOR_EACH_MISTAKE):
        report = check(routine(random.Random(seed), ""))
        assert report.verdict == "pass", terminal.render(report)


@pytest.mark.parametrize("mistake", MISTAKES)
def test_one_mistake_is_one_finding_and_its_fix_removes_it(mistake):
    routine, cause, has_fix = MISTAKES[mistake]
    for seed in range(PROGRAMS_FOR_EACH_MISTAKE):
        program = routine(random.Random(f"{mistake} {seed}"), mistake)
        report = check(program)
        assert [(each.cause, bool(each.fix)) for each in examples_in(report)] == [(cause, has_fix)], terminal.render(
            report
        )
        if has_fix:
            # A list of steps has no loop, so a mistake that is repeated takes a fix for each time.
            for _ in range(3 if routine.__name__ in ("log", "several_files") else 1):
                for finding in examples_in(report):
                    program = program.with_fix(finding.fix, late=seed % 2 == 1)
                    report = check(program, ["kill", "power-loss"])
            assert report.verdict == "pass", terminal.render(report)


def jumbled(chance):
    """Gives a safe routine with a few of its syncs left out, or of its steps moved. The log is left out: it loops."""
    program = chance.choice([atomic_replace, blob_and_pointer, compaction])(chance, "")
    steps = list(program.steps)
    for _ in range(chance.randint(1, 3)):
        position = chance.randrange(len(steps))
        if steps[position][0] == "fsync":
            del steps[position]
        elif steps[position][0] != "create":
            steps.insert(position + chance.randint(1, 2), steps.pop(position))
    return replace(program, steps=steps, options={"model": chance.choice(["linux", "posix"])})


def test_among_several_mistakes_each_fix_removes_its_finding_from_either_end_of_its_range():
    applied = 0
    for seed in range(40):
        program = jumbled(random.Random(seed))
        for finding in examples_in(check(program, ["power-loss"])):
            for late in (False, True) if finding.fix else ():
                report = check(program.with_fix(finding.fix, late=late), ["power-loss"])
                left = {each.group for trial in report.trials for each in trial.findings}
                assert finding.group not in left, terminal.render(report)
                applied += 1
    assert applied > 40
