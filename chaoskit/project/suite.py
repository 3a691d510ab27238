"""`chaoskit suite`: makes the pipeline's requests from a profile of chaoskit.toml, and applies waivers to verdicts."""

import datetime

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.request import Request
from chaoskit.core.result import Report, Verdict, overall
from chaoskit.project.config import Project
from chaoskit.project.options import Settings
from chaoskit.project.requests import check_request, run_request
from chaoskit.project.waivers import unwaived


def requests_of(project: Project, profile: str, given: Settings) -> list[Request]:
    """Gives a request for each check and target of the profile. `given`, from the command line, outranks the file."""
    known_profiles = {"quick", "nightly", *project.profiles}
    if profile not in known_profiles:
        raise unknown_name("profile", profile, sorted(known_profiles))
    if not project.labels(profile):
        raise UsageError(f"no chaoskit.toml here names a check or a target for {profile}. `chaoskit init` writes one.")
    return [_request(project, profile, name, given) for name in project.labels(profile)]


def _request(project: Project, profile_name: str, name: str, given: Settings) -> Request:
    profile = project.profile(profile_name)
    size = profile.table.size or ("nightly" if profile_name == "nightly" else "quick")
    overrides = profile.settings | given | {"name": name, "suite": profile_name}
    if name in project.targets:
        return run_request(project.targets[name] | overrides | {"profile": size})
    check = project.checks[name]
    return check_request(check.command, check.settings | overrides)


def verdict_with_waivers(report: Report, project: Project, today: datetime.date) -> Verdict:
    """If every violation is waived, the rest of the report decides."""
    if report.verdict != "violation" or unwaived(report, project, today):
        return report.verdict
    others = [trial for trial in report.trials if trial.verdict != "violation"]
    return overall(others, report.reasons) if others or report.reasons else "pass"
