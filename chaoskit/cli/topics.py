"""The headings under which --help lists the commands, and the options of `check` and `run`."""

from collections.abc import Sequence

import click

# Each of these is a file beside this one, which defines `command`.
COMMANDS = {
    "Test your program": ("check", "repro", "trace", "inject"),
    "Test a key-value store": ("run", "judge"),
    "Run every night, and sign off": ("init", "suite", "merge", "report", "evidence", "signoff"),
    "Fault a program that you start": ("mount", "arm", "armed", "clear"),
    "Look things up": ("list", "doctor"),
}
_OPTIONS = {
    "What to attack": ("target", "cases", "mutant"),
    "The program's files": ("copy", "setup", "home", "watch", "ignore", "user"),
    "What counts as right": ("observe", "verify", "ack", "promise", "per-file", "allow", "again"),
    "A server": ("ready", "client", "offline"),
    "Faults": ("faults", "phases", "scenarios", "profile", "reads", "real-kills", "depth"),
    "Power loss": ("model", "block", "states", "seed"),
    "Time and machines": ("budget", "timeout", "jobs", "max-memory", "shard", "resume", "tx", "interposer"),
    "Reports": ("json", "html", "junit", "markdown"),
}


class Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, names in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


def format_options(parameters: Sequence[click.Parameter], ctx: click.Context, formatter: click.HelpFormatter) -> None:
    """An option that has no topic comes last."""
    records = {
        max(each.opts, key=len).removeprefix("--"): record
        for each in parameters
        if isinstance(each, click.Option) and (record := each.get_help_record(ctx))
    }
    for heading, names in (*_OPTIONS.items(), ("Other options", list(records))):
        if rows := [records.pop(name) for name in names if name in records]:
            with formatter.section(heading):
                formatter.write_dl(rows)
