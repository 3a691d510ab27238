"""The verdict stage and the trial loop, without any process."""

import pytest

from chaoskit import Inconclusive
from chaoskit.core.notices import Notices
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Finding, Usage
from chaoskit.core.schedule import Schedule
from chaoskit.oracle.protocol import ACCEPTED
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.plan import Plan
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.search_run import SearchResult
from chaoskit.sweep.verdict import Attempt, conclude

KILL, OTHER_KILL, POWER_CUT, LOST_SYNC = map(
    Schedule.parse, ("kill@write:f#1", "kill@write:f#2", "power-loss@write:f#1", "fsync-loss@fsync:f#1")
)
HANG, PARTIAL = Finding(kind="hang", detail=""), Finding(kind="partial-file", detail="")
SEARCHED = SearchResult(states_seen=1)


def request(**options):
    return CheckRequest(command=["true"], origin="/", **options)


@pytest.mark.parametrize(
    ("schedule", "facts", "verdict"),
    [
        (KILL, {"fired": True, "outcome": ACCEPTED}, "pass"),
        (KILL, {"fired": True}, "inconclusive"),
        (KILL, {"fired": False, "outcome": ACCEPTED}, "inconclusive"),
        (KILL, {"fired": True, "outcome": Inconclusive()}, "inconclusive"),
        (KILL, {"fired": True, "outcome": HANG}, "violation"),
        (KILL, {"fired": True, "outcome": PARTIAL}, "pass"),
        (KILL, {"fired": True, "outcome": ACCEPTED, "usage": Usage(peak_bytes=2 << 20)}, "inconclusive"),
        (KILL, {"fired": True, "outcome": ACCEPTED, "search": SearchResult([HANG], states_seen=1)}, "violation"),
        (POWER_CUT, {"fired": True, "search": SEARCHED}, "pass"),
        (POWER_CUT, {"fired": True, "outcome": ACCEPTED, "search": SearchResult()}, "inconclusive"),
        (POWER_CUT, {"fired": True, "search": SearchResult([PARTIAL], "flaky", states_seen=2)}, "inconclusive"),
        (LOST_SYNC, {"fired": True, "outcome": ACCEPTED}, "inconclusive"),
    ],
)
def test_a_pass_takes_a_fault_that_fired_and_a_state_that_was_accepted(schedule, facts, verdict):
    trial = conclude(Attempt(schedule=schedule, **facts), request(allow=["partial-file"], max_memory_bytes=1 << 20))
    assert trial.verdict == verdict
    assert bool(trial.reason) or verdict != "inconclusive"


class ScriptedRunner:
    """Each schedule has a list of what its attempts come to, in turn."""

    notices = Notices()

    def __init__(self, attempts, uncertain=(), **options):
        self.request = request(**options)
        self.attempts = attempts
        self.uncertain = set(uncertain)

    def prepare(self, budget):
        pass

    def plan(self):
        return Plan(list(self.attempts), self.uncertain)

    def replan(self):
        return None

    def chart(self, trials):
        return None

    def doubts(self, trials, budget):
        return []

    def execute(self, schedules, budget, progress, deliver):
        for schedule in schedules:
            if self.attempts[schedule]:
                deliver(conclude(Attempt(schedule=schedule, **self.attempts[schedule].pop(0)), self.request))


class Journal(Progress):
    def __init__(self):
        self.verdicts = []

    def record(self, trial):
        self.verdicts.append(trial.verdict)


PASSES, HANGS, UNREACHED = {"fired": True, "outcome": ACCEPTED}, {"fired": True, "outcome": HANG}, {"fired": False}


@pytest.mark.parametrize(
    ("second", "verdict"), [([HANGS], "violation"), ([PASSES], "inconclusive"), ([], "inconclusive")]
)
def test_a_timeout_is_a_hang_only_if_it_recurs_and_only_the_final_verdict_is_journalled(second, verdict):
    journal = Journal()
    assert sweep(ScriptedRunner({KILL: [HANGS, *second]}), journal).verdict == verdict
    assert journal.verdicts == [verdict]


@pytest.mark.parametrize(
    ("facts", "uncertain", "verdict", "untried"),
    [
        ([UNREACHED], [OTHER_KILL], "pass", 1),
        ([UNREACHED], [], "inconclusive", 0),
        ([{"fired": False, "outcome": Inconclusive("it timed out")}], [OTHER_KILL], "inconclusive", 0),
        ([], [OTHER_KILL], "inconclusive", 1),
    ],
)
def test_only_an_uncertain_point_that_was_not_reached_is_passed_over(facts, uncertain, verdict, untried):
    report = sweep(ScriptedRunner({KILL: [PASSES], OTHER_KILL: facts}, uncertain), Progress())
    assert (report.verdict, report.untried) == (verdict, untried)


def test_a_trial_that_was_not_made_is_a_reason_even_beside_a_violation():
    report = sweep(ScriptedRunner({KILL: [{"fired": True, "outcome": PARTIAL}], OTHER_KILL: []}), Progress())
    assert (report.verdict, len(report.reasons)) == ("violation", 1)
