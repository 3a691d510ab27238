"""Reads chaoskit.toml into the Project of config.py, before any request is made. An error names the key at fault."""

import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.fault import ALL, Fault, faults_named
from chaoskit.core.request import CheckRequest, Options, RunRequest
from chaoskit.project import config
from chaoskit.project.config import Project
from chaoskit.project.options import Settings, project_options_of

PROJECT_FILE = Path("chaoskit.toml")
MAX_PROJECT_BYTES = 1 << 20
SomeTable = TypeVar("SomeTable", bound=config.Table)
# A reader takes a value and its place in the file, such as `checks.NAME`.
Reader = Callable[[Any, str], Any]


def load() -> Project:
    """Reads chaoskit.toml in the working directory, or gives the defaults if there is none."""
    if not PROJECT_FILE.exists():
        return Project()
    try:
        if PROJECT_FILE.stat().st_size > MAX_PROJECT_BYTES:
            raise UsageError(f"it is larger than {MAX_PROJECT_BYTES >> 20} MiB.")
        project = _read_project(tomllib.loads(PROJECT_FILE.read_text(encoding="utf-8-sig")))
        _require_consistent(project)
    except UnicodeDecodeError:
        raise UsageError(f"{PROJECT_FILE} is not UTF-8. Save it in that encoding.") from None
    except re.error as error:
        raise UsageError(f"{PROJECT_FILE}: {error.pattern!r} is no regular expression: {error}.") from None
    except UsageError as error:
        raise UsageError(f"{PROJECT_FILE}: {error}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{PROJECT_FILE}: {getattr(error, 'strerror', error)}.") from None
    return project


def _read_project(data: dict[str, Any]) -> Project:
    version = data.get("version", 1)
    if isinstance(version, int) and version > 1:
        raise UsageError(f"it has version {version}, and this chaoskit reads 1. Upgrade chaoskit.")
    incidents = _named_tables(partial(_read_table, config.Incident))
    inner: dict[str, Reader] = {
        "checks": _named_tables(_read_check),
        "targets": _named_tables(_read_target),
        "profiles": _named_tables(_read_profile),
        "gates": partial(_read_table, config.Gates),
        "waivers": _read_waivers,
        "logs": partial(_read_table, config.Logs, inner={"incidents": incidents}),
    }
    return _read_table(Project, data, "", inner)


def _read_check(value: object, place: str) -> config.Check:
    table, settings = _read_table_with_options(config.CheckTable, CheckRequest, value, place)
    return config.Check(table.command, settings)


def _read_target(value: object, place: str) -> Settings:
    table, settings = _read_table_with_options(config.TargetTable, RunRequest, value, place)
    return settings | {"target": table.target}


def _read_profile(value: object, place: str) -> config.Profile:
    return config.Profile(*_read_table_with_options(config.ProfileTable, Options, value, place))


def _read_waivers(value: object, place: str) -> list[config.Waiver]:
    entries = enumerate(_convert(value, list, place))
    return [_read_table(config.Waiver, entry, f"{place}[{index}]") for index, entry in entries]


def _named_tables(read: Reader) -> Reader:
    return lambda value, place: {
        name: read(table, f"{place}.{name}") for name, table in _convert(value, dict, place).items()
    }


def _read_table_with_options(
    kind: type[SomeTable], request_type: type[Options], value: object, place: str
) -> tuple[SomeTable, Settings]:
    options = project_options_of(request_type)
    entries = _convert(value, dict, place)
    _require_known_keys(entries, [*kind.__struct_encode_fields__, *options], place)
    own_entries, settings = {}, {}
    for key, written in entries.items():
        if key in kind.__struct_encode_fields__:
            own_entries[key] = written
        else:
            with _at(f"{place}.{key}"):
                settings[options[key].field] = options[key].parse(written)
    return _read_table(kind, own_entries, place), settings


def _read_table(
    kind: type[SomeTable], value: object, place: str, inner: Mapping[str, Reader] | None = None
) -> SomeTable:
    """Reads key by key, since msgspec's own message would name neither the table nor the key that was meant.

    `inner` has the readers of the keys that hold further tables.
    """
    entries = _convert(value, dict, place)
    _require_known_keys(entries, list(kind.__struct_encode_fields__), place)
    fields = {}
    for field in msgspec.structs.fields(kind):
        key = field.encode_name
        key_place = f"{place}.{key}" if place else key
        if key not in entries:
            if field.required:
                raise UsageError(f"{place}: missing required field `{key}`.")
        elif inner and key in inner:
            fields[field.name] = inner[key](entries[key], key_place)
        else:
            fields[field.name] = _convert(entries[key], field.type, key_place)
    return kind(**fields)


def _require_known_keys(entries: Mapping[str, object], known: list[str], place: str) -> None:
    if unknown := [key for key in entries if key not in known]:
        with _at(place):
            raise unknown_name("key", unknown[0], known)


def _convert(value: object, kind: Any, place: str) -> Any:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"{place}: {error}.") from None


@contextmanager
def _at(place: str) -> Iterator[None]:
    """Puts the place in the file before the message of a UsageError."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}" if place else str(error)) from None


def _require_consistent(project: Project) -> None:
    if twins := sorted(project.checks.keys() & project.targets.keys()):
        raise UsageError(f"{twins[0]!r} is the name of both a check and a target.")
    for name, profile in project.profiles.items():
        with _at(f"profiles.{name}"):
            _require_among("check", profile.table.checks or [], list(project.checks))
            _require_among("target", profile.table.targets or [], list(project.targets))
    # A project without checks and targets may waive the findings of commands that are typed by hand.
    if labels := [*project.checks, *project.targets]:
        with _at("waivers"):
            _require_among("check or target", [each.of for each in project.waivers if "*" not in each.of], labels)

    all_settings = [
        *(check.settings for check in project.checks.values()),
        *project.targets.values(),
        *(profile.settings for profile in project.profiles.values()),
    ]
    faults_named(fault for each in all_settings for fault in each.get("faults", ()))
    for fault in project.gates.faults:
        if fault == ALL:
            raise UsageError("[gates] must name each fault that a sign-off requires, and takes no `all`.")
        Fault.parse(fault)
    re.compile(project.logs.time_pattern)
    for name, incident in (project.logs.own_incidents or {}).items():
        if not re.compile(incident.pattern).groups and incident.over is not None:
            raise UsageError(f"logs.incidents.{name}: `over` needs a group in the pattern, for the number.")


def _require_among(what: str, names: list[str], known: list[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise unknown_name(what, unknown[0], known)
