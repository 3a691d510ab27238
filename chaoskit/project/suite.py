"""`chaoskit suite`: makes the pipeline's requests from a profile of chaoskit.toml."""

from collections.abc import Sequence

import msgspec

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.request import CheckRequest, Request
from chaoskit.core.result import Provenance
from chaoskit.project.config import Project
from chaoskit.project.options import Settings, project_options_of
from chaoskit.project.requests import check_request, run_request

# These differ from machine to machine, or are compared by their digests.
_LOCAL_FIELDS = {"jobs", "shard", "origin", "tx", "name", "suite", "target_source", "case_sources"}


def profiles_of(project: Project) -> list[str]:
    return sorted({"quick", "nightly", *project.profiles})


def requests_of(project: Project, profile: str, given: Settings, names: Sequence[str] = ()) -> list[Request]:
    """Gives a request for each check and target of the profile, or for those that are named.

    `given`, from the command line, outranks the file.
    """
    labels = [*project.checks, *project.targets]
    if not (project.labels(profile) or (names and labels)):
        raise UsageError(f"no chaoskit.toml here names a check or a target for {profile}. `chaoskit init` writes one.")
    if profile not in profiles_of(project):
        raise unknown_name("profile or check", profile, [*profiles_of(project), *labels])
    for name in names:
        if name not in labels:
            raise unknown_name("check or target", name, labels)
    return [_request(project, profile, name, given) for name in dict.fromkeys(names) or project.labels(profile)]


def _request(project: Project, profile_name: str, name: str, given: Settings) -> Request:
    profile = project.profile(profile_name)
    overrides = profile.settings | given | {"name": name, "suite": profile_name}
    if name in project.targets:
        return run_request(project.targets[name] | overrides | {"profile": project.size_of(profile_name)})
    check = project.checks[name]
    return check_request(check.command, check.settings | overrides)


def differences(request: Request, then: Provenance, project: Project, now: Provenance) -> list[str]:
    """Names the keys in which an earlier request differs from the one that the project gives today."""
    profile = request.suite or "nightly"
    if request.label not in project.labels(profile):
        raise UsageError(f"the profile {profile} of chaoskit.toml has no check or target {request.label}.")
    wanted = _request(project, profile, request.label, {})
    earlier, present = _portable_fields(request, then), _portable_fields(wanted, now)
    keys = {option.field: key for key, option in project_options_of(type(wanted)).items()}
    return [keys.get(field, field) for field in present if earlier.get(field) != present[field]]


def _portable_fields(request: Request, provenance: Provenance) -> dict[str, object]:
    """Gives each path in the checkout from its root, as another clone has it too."""

    def portable(value: object) -> object:
        if isinstance(value, list):
            return list(map(portable, value))
        return value.replace(f"{provenance.checkout}/", "") if isinstance(value, str) and provenance.checkout else value

    fields = msgspec.structs.asdict(request)
    if isinstance(request, CheckRequest):
        fields["copies"] = [copied.name for copied in request.copies]
    return {name: portable(value) for name, value in fields.items() if name not in _LOCAL_FIELDS}
