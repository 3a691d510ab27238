"""Explains each kind and cause of a finding: what has happened, a smallest example, and the usual cure."""

import tomllib

import msgspec

from chaoskit.targets.catalogue import descriptions


class Entry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    what: str
    cure: str
    command: str = ""  # This shows it. An entry that has no short one has an example in words.
    example: str = ""


def entries() -> dict[str, Entry]:
    return msgspec.convert(tomllib.loads(descriptions().GUIDE.read_text("utf-8")), dict[str, Entry])


def lines_for(entry: Entry) -> list[str]:
    example = f"  try:    {entry.command.strip()}" if entry.command else f"  as in:  {entry.example}"
    return [f"  what:   {entry.what}", example, f"  cure:   {entry.cure}"]
