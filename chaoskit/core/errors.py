"""The exceptions with which any stage of the pipeline can end a trial or a run. Each message is for the user."""

import errno
from collections.abc import Iterable

DISK_FULL = "the scratch disk is full. Make room, or set TMPDIR to another one."
_LIMITS = {
    errno.ENOSPC: DISK_FULL,
    errno.EDQUOT: DISK_FULL,
    errno.EFBIG: "`ulimit -f` is too low for the files of this run, and for its trace. Raise or remove that limit.",
    errno.EMFILE: "`ulimit -n` allows too few open files. Raise it, or lower --jobs.",
}


def limit_hit_by(error: int | None) -> str:
    """Says which limit of the machine's an errno stands for, and what to do. It gives nothing for any other errno."""
    return _LIMITS.get(error or 0, "")


class UsageError(ValueError):
    """The request is wrong: an unknown name, a malformed id, a missing program."""


class Inconclusive(Exception):
    """Nothing can be concluded. The message gives the reason and the remedy."""


class NotApplicable(Inconclusive):
    """The fault has nothing to strike here, such as a lock. A case that raises this is reported as n/a."""


class Violation(AssertionError):
    """The program broke a promise. `kind` groups violations, and `detail` describes this one."""

    def __init__(self, kind: str, detail: str, *, fix: str = "") -> None:
        super().__init__(f"{kind}: {detail}")
        self.kind = kind
        self.detail = detail
        self.fix = fix


class ToolError(RuntimeError):
    """chaoskit itself could not do its work."""


class StartAgain(BaseException):
    """A run was ended so that it can be set up differently. It says nothing about the program.

    It is a BaseException so that no `except Exception` in a case script swallows it.
    """


class ChangeStopped(StartAgain):
    """The program was about to change `path`, outside the watched directories. A rename or link has a `source` too."""

    def __init__(self, path: str, source: str = "") -> None:
        super().__init__(path, source)
        self.path = path
        self.source = source


class NeedsTracer(StartAgain):
    """A helper can be kept from the user's files only under ptrace, which is slower. It uses io_uring, for example."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> UsageError:
    """Makes the error for a name that is not among the `known` ones. It suggests the nearest, or lists them all."""
    import difflib  # It is imported here so that --help does not wait for it.

    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=1) or [each for each in names if each.lower() == name.lower()]
    if nearest:
        advice = f"Did you mean {nearest[0]!r}?"
    elif names:
        advice = f"Choose from: {', '.join(names)}."
    else:
        advice = "None is declared."
    return UsageError(f"unknown {what} {name!r}. {advice}")
