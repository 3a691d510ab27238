"""Options that several commands share.

The commands import the lower layers only when they run, so that --help answers at once.
"""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from chaoskit.core.request import CheckRequest

Command = TypeVar("Command", bound=Callable[..., Any])
TAKES_A_PROGRAM = {"allow_interspersed_args": False}  # what follows the program is the program's


def combined(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def names(context: click.Context, option: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    found = [name for text in lists for name in text.replace(",", " ").split()]
    if lists and not found:
        raise click.BadParameter("the list is empty.")
    return found


def seconds(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and 0 < value <= 1e7):
        raise click.BadParameter("give a number of seconds above 0, and up to 10000000.")
    return value


def _shard(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    if (
        not (found := re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text))
        or not 1 <= int(found[1]) <= int(found[2]) <= 1000
    ):
        raise click.BadParameter("write I/N, as in 1/4, with I from 1 to N, and N up to 1000.")
    return int(found[1]), int(found[2])


def _size(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"([1-9][0-9]{0,6}) ?([MG]?)(i?B)?", text, re.IGNORECASE)) or (
        found[3] and not found[2]
    ):
        raise click.BadParameter("write a size such as 500M or 2G.")
    return int(found[1]) << (30 if found[2].upper() == "G" else 20)


def take_outputs(given: dict[str, Any]) -> dict[str, Path | None]:
    return {name: given.pop(name) for name in _FORMATS}


def _writable(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Found out now, and not after the sweep."""
    if path and not path.exists() and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise click.BadParameter(f"{str(path.parent)!r} is no directory that can be written to.")
    return path


timeout = click.option(
    "--timeout", "timeout_s", type=float, callback=seconds, metavar="S", help="Seconds that one trial may take."
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), default=0, metavar="N", help="Seed for what is sampled."
)
interposer = click.option(
    "--interposer",
    type=click.Choice(["syscall", "preload", "fuse"]),
    default="syscall",
    help="How calls are intercepted.  [default: syscall]",
)
_FORMATS = {"json": "JSON", "html": "one HTML page", "junit": "JUnit XML", "markdown": "Markdown"}
_output = click.Path(dir_okay=False, writable=True, readable=False, path_type=Path)
outputs = combined(
    *(
        click.option(f"--{n}", type=_output, callback=_writable, help=f"Write the report as {f}.")
        for n, f in _FORMATS.items()
    )
)
jobs = click.option(
    "--jobs",
    "-j",
    type=click.IntRange(1, 256),
    default=lambda: min(256, len(os.sched_getaffinity(0))),
    metavar="N",
    help="Trials at once.  [default: one for each core]",
)
shard = click.option("--shard", default="1/1", callback=_shard, metavar="I/N", help="Run the Ith of N parts.")
sweep = combined(
    outputs,
    jobs,
    shard,
    click.option("--resume", is_flag=True, help="Complete the run that was last interrupted here."),
    click.option(
        "--max-memory",
        "max_memory_bytes",
        callback=_size,
        metavar="SIZE",
        help="Kill a trial whose processes use more, such as 500M. It is inconclusive.",
    ),
    seed,
    click.option(
        "--model",
        type=click.Choice(["linux", "posix"]),
        help="What a power loss may leave.  [default: linux; both in run]",
    ),
    click.option(
        "--block",
        "block_bytes",
        type=click.Choice([512, 1024, 2048, 4096]),
        default=4096,
        help="The bytes that reach the disk as one.  [default: 4096]",
    ),
    click.option(
        "--depth", type=click.IntRange(1, 2), default=1, metavar="1|2", help="With 2, crash each recovery too."
    ),
    click.option(
        "--states", type=click.IntRange(1), metavar="N", help="Go on until this many crash states are checked."
    ),
    timeout,
    click.option(
        "--budget", "budget_s", type=float, callback=seconds, metavar="S", help="Seconds for the whole sweep."
    ),
    interposer,
)
starting_state = combined(
    click.option("--copy", "copies", multiple=True, metavar="PATH", help="Copy this into the scratch directory."),
    click.option("--setup", metavar="SH", help="Run this once there, after the copies."),
)
reads = click.option("--reads", is_flag=True, help="Make opens, reads and locks fault points too.")
program = click.argument("command", nargs=-1, metavar="-- CMD...")


def check_request(command: tuple[str, ...], copies: tuple[str, ...], **others: Any) -> "CheckRequest":
    from chaoskit.core.request import CheckRequest
    from chaoskit.system.copies import describe

    origin = Path.cwd()
    described = [describe(path, origin) for path in copies]
    return CheckRequest(command=list(command), origin=str(origin), copies=described, **others)
