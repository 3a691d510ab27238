"""Makes the pipeline's request from the options that a user has given, and refuses those that don't go together."""

import os
from collections.abc import Sequence
from pathlib import Path

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.fault import Action, Fault
from chaoskit.core.ignoring import patterns_for
from chaoskit.core.kinds import CAUSES, TITLES
from chaoskit.core.request import MAX_JOBS, CheckRequest, RunRequest
from chaoskit.interpose.interposers import INTERPOSERS, refusals_of
from chaoskit.project.options import Settings
from chaoskit.sweep.chosen_faults import can_follow_another, choose, faults_of_check
from chaoskit.system import copies
from chaoskit.system.places import given_places
from chaoskit.targets.catalogue import catalogue, descriptions
from chaoskit.targets.loader import load_target, with_source
from chaoskit.workload.acks import AckReader


def check_request(command: Sequence[str], settings: Settings) -> CheckRequest:
    origin = Path.cwd()
    leads_home = settings.get("home", False)
    fields = {
        "jobs": _cores(),
        **settings,
        "copies": [copies.describe(path, origin, leads_home=leads_home) for path in settings.get("copies", ())],
        "watch": [place.root for place in given_places(settings.get("watch", ()), "--watch")],
        "ignore": [_resolved(glob, leads_home=leads_home) for glob in settings.get("ignore", ())],
    }
    request = CheckRequest(command=list(command), origin=str(origin), **fields)
    require_sense(request)
    return request


def _resolved(glob: str, *, leads_home: bool) -> str:
    """A trace has a path outside with all its symlinks resolved, so a glob must have it so too."""
    if leads_home and glob.startswith("~/"):
        return f".{glob[1:]}"
    glob = os.path.expanduser(glob)
    return os.path.realpath(glob) if os.path.isabs(glob) and "\0" not in glob else glob


def run_request(settings: Settings) -> RunRequest:
    fields = {"jobs": _cores(), "target": catalogue().DEFAULT_TARGET, "changes_keys": True, **settings}
    request = with_source(RunRequest(**fields))
    load_target(request)
    choose(request.faults, refusals_of(request.interposer))
    return request


def kinds_of_finding() -> dict[str, str]:
    """Describes each kind and cause that a finding may have."""
    return {**CAUSES, **TITLES, **descriptions().KINDS}


def _cores() -> int:
    return min(MAX_JOBS, len(os.sched_getaffinity(0)))


def require_sense(request: CheckRequest) -> None:
    """Raises UsageError if the options are invalid or don't go together.

    A request that is read from a report or a journal is checked too, since anyone may have written that file.
    """
    faults = faults_of_check(request).faults
    if not faults:
        raise UsageError("the list of faults is empty.")
    if any(fault.action is Action.DELAY for fault in faults):
        raise UsageError("a delay damages nothing by itself. Use it with `inject` or `arm`.")
    for kind in request.allow:
        if kind not in kinds_of_finding():
            raise unknown_name("kind of finding", kind, TITLES | CAUSES)
    _require_one_oracle(request)
    if request.depth > 1:
        _require_recovery_to_crash(request, faults)
    if bool(request.ready) != bool(request.client) or (request.offline and not request.client):
        raise UsageError("a server needs both --ready, which says when it is up, and --client, which drives it.")
    for text in request.texts:
        _require_runnable(text)
    if request.user and request.interposer in INTERPOSERS and "views" in INTERPOSERS[request.interposer].limits:
        raise UsageError(f"{request.interposer} can't run a program as another user. Leave out --interposer.")
    # These raise if a pattern is malformed.
    AckReader(request.ack)
    patterns_for(request.ignore)


def _require_one_oracle(request: CheckRequest) -> None:
    if request.verify is not None and request.observe is not None:
        raise UsageError("give --verify or --observe, not both.")
    if request.per_file and request.checker:
        raise UsageError("--per-file is for the built-in oracle. Leave it out with --verify or --observe.")
    if request.checker is not None and not request.checker.strip():
        raise UsageError("the checker is an empty command, which would accept anything.")


def _require_recovery_to_crash(request: CheckRequest, faults: Sequence[Fault]) -> None:
    if request.checker is None:
        raise UsageError("--depth 2 strikes the recovery, which --verify or --observe must run by opening the store.")
    if not any(map(can_follow_another, faults)):
        raise UsageError("--depth 2 needs a fault that can strike a recovery, such as kill or power-loss.")


def _require_runnable(text: str) -> None:
    try:
        encoded = os.fsencode(text)
    except UnicodeEncodeError:
        raise UsageError(f"{text!a} can't be passed on in this locale. Set LC_ALL=C.UTF-8.") from None
    if b"\0" in encoded:
        raise UsageError(f"{text!a} holds a NUL, which no command can.")
