"""Counts and prints what `pytest --chaos` has found. It goes by reports alone, as xdist's controller must."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import pytest

# These are attributes that hooks.py gives to reports.
AWAITS_VERDICT = "awaits_chaos_verdict"
FAILS_BY_ITSELF = "fails_without_chaos"
RESULT = "chaos_result"
_SHOWN_TESTS = 10
_STATUSES = {
    "passed": ("passed", ".", "PASSED"),
    "failed": ("failed", "F", "FAILED"),
    "skipped": ("skipped", "s", "SKIPPED"),
}
_LIMITS = "Only the files in tmp_path are judged. A power loss may take any of them back to an older version."
_OPTIONS = (
    "A log or a database that recovers by itself can't be judged by its bytes: give @pytest.mark.chaos(observe=load).",
    "`observe` takes each statement for one change, so split one that saves twice. For more time, add budget_s=300.",
    "chaos(ignore=['*.log']) leaves files out, and chaos(False) the test.",
)


class ChaosSummary:
    def __init__(self) -> None:
        self._results: dict[str, Mapping[str, Any]] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if getattr(report, AWAITS_VERDICT, False):
            return "", "", ""
        return _STATUSES[report.outcome] if hasattr(report, RESULT) else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, RESULT):
            self._results[report.nodeid] = getattr(report, RESULT)
        elif getattr(report, FAILS_BY_ITSELF, False):
            self._results[report.nodeid] = {"verdict": "inconclusive", "trials": 0}

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = session.config
        is_a_whole_run = not config.getoption("collectonly") and not hasattr(config, "workerinput")
        if config.getoption("chaos") and is_a_whole_run and not session.exitstatus and not self._with("pass"):
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter", config: pytest.Config) -> None:
        if self._results or (config.getoption("chaos") and not config.getoption("collectonly")):
            terminalreporter.section("chaos")
            for line in self._lines(shows_all=config.get_verbosity() > 0):
                terminalreporter.line(line)

    def _with(self, verdict: str) -> dict[str, Mapping[str, Any]]:
        return {test: result for test, result in sorted(self._results.items()) if result["verdict"] == verdict}

    def _lines(self, *, shows_all: bool) -> Iterator[str]:
        passed, failed, inconclusive, untested = map(self._with, ("pass", "violation", "inconclusive", "untested"))
        headings: defaultdict[str, list[str]] = defaultdict(list)
        for test, result in untested.items():
            headings[f"not crash-tested, since {result['text']}"].append(test)
        for test, result in passed.items():
            if result["remarks"]:
                headings["passed, with a remark"].append(f"{test}: {' '.join(result['remarks'])}")
        for test, result in failed.items():
            for finding in dict.fromkeys(result["findings"]):
                headings[f"VIOLATION  {finding}"].append(test)
        for heading, tests in headings.items():
            shown = tests if shows_all else tests[:_SHOWN_TESTS]
            yield f"{heading} ({len(tests)}):"
            yield from (f"  {test}" for test in shown)
            if len(tests) > len(shown):
                yield f"  and {len(tests) - len(shown)} more, which -v lists"
        if failed or any("text" in result for result in inconclusive.values()):
            yield from _OPTIONS
        if passed:
            yield _LIMITS
        verdict = "VIOLATION" if failed else "PASS" if passed and not inconclusive else "INCONCLUSIVE"
        trials = sum(result["trials"] for result in self._results.values())
        yield (
            f"{verdict}: {len(passed)} passed, {len(failed)} failed, {len(inconclusive)} inconclusive, "
            f"{len(untested)} not crash-tested; {trials} trials"
        )
