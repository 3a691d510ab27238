"""Reads chaoskit.toml, and says exactly what is wrong with one."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.fault import Fault
from chaoskit.project import config as tables
from chaoskit.project.config import Project

PROJECT_FILE = Path("chaoskit.toml")
MAX_PROJECT_BYTES = 1 << 20
_NAMED = {"checks": tables.CheckTable, "targets": tables.TargetTable, "profiles": tables.Profile}


def _convert(value: object, kind: Any, where: str) -> None:
    """msgspec's own path leaves out the names of tables."""
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        place = (where + path.removesuffix("`")).lstrip(".")
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            inner = {"gates": tables.Gates, "logs": tables.Logs, "waivers": tables.Waiver}.get(
                place.split("[")[0], kind
            )
            problem = str(unknown_name("key", unknown[1], inner.__struct_encode_fields__)).rstrip(".")
        raise UsageError(f"{place}: {problem}" if place else problem) from None


def _require_sense(project: Project) -> None:
    for twin in project.checks.keys() & project.targets.keys():
        raise UsageError(f"{twin!r} is the name of both a check and a target")
    for name, profile in project.profiles.items():
        for what, wanted, known in (
            ("check", profile.checks, project.checks),
            ("target", profile.targets, project.targets),
        ):
            for missing in set(wanted or ()) - known.keys():
                raise UsageError(f"profiles.{name}: {unknown_name(what, missing, known)}")
    names = [*project.checks, *project.targets]
    for waiver in (waiver for waiver in project.waivers if names and "*" not in waiver.of and waiver.of not in names):
        raise UsageError(f"waivers: {unknown_name('check or target', waiver.of, names)}")
    tunings = [*project.checks.values(), *project.targets.values(), *project.profiles.values()]
    for fault in [*project.gates.faults, *(fault for tuning in tunings for fault in tuning.faults or ())]:
        Fault.parse(fault)
    re.compile(project.logs.time_pattern)
    for name, incident in project.logs.incidents.items():
        if not re.compile(incident.pattern).groups and incident.over is not None:
            raise UsageError(f"logs.incidents.{name}: `over` needs a group in the pattern, for the number")


def load() -> Project:
    """The defaults, if there is no file."""
    if not PROJECT_FILE.exists():
        return Project()
    try:
        if PROJECT_FILE.stat().st_size > MAX_PROJECT_BYTES:
            raise UsageError(f"it is larger than {MAX_PROJECT_BYTES >> 20} MiB")
        data = tomllib.loads(PROJECT_FILE.read_text(encoding="utf-8-sig"))
        if isinstance(version := data.get("version", 1), int) and version > 1:
            raise UsageError(f"it has version {version}, and this chaoskit reads 1. Upgrade chaoskit")
        groups = [(group, data.get(group), kind) for group, kind in _NAMED.items()]
        if isinstance(logs := data.get("logs"), dict):
            groups.append(("logs.incidents", logs.get("incidents"), tables.Incident))
        for group, named, kind in groups:
            for name, table in named.items() if isinstance(named, dict) else ():
                _convert(table, kind, f"{group}.{name}")
        _convert(data, Project, "")
        _require_sense(project := msgspec.convert(data, Project))
    except UnicodeDecodeError:
        raise UsageError(f"{PROJECT_FILE} is not UTF-8. Save it in that encoding.") from None
    except re.error as error:
        raise UsageError(f"{PROJECT_FILE}: {error.pattern!r} is no regular expression: {error}.") from None
    except (OSError, ValueError, RecursionError) as error:
        message = str(getattr(error, "strerror", error)).rstrip(".")
        raise UsageError(f"{PROJECT_FILE}: {message}{'.' * (message[-1] != '?')}") from None
    return project
