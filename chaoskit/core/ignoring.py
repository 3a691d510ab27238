"""Turns the globs of --ignore into patterns, which the supervisor and the oracle match with the paths of a trace.

A glob without a slash matches a last name anywhere. One with a slash is relative to the scratch directory, unless it is
absolute. A directory stands for all that is in it, except that one outside must be named by its path.
"""

import os
from collections.abc import Iterable, Iterator

from chaoskit.core.errors import UsageError
from chaoskit.core.pattern import matches

_MAX_PATTERN_BYTES = 8000


def patterns_for(globs: Iterable[str]) -> list[str]:
    patterns = list(dict.fromkeys(pattern for glob in globs for pattern in _patterns_of(glob)))
    if sum(len(os.fsencode(pattern)) + 1 for pattern in patterns) > _MAX_PATTERN_BYTES:
        raise UsageError("the globs of --ignore are too many or too long. Use * and ** to join them.")
    return patterns


def is_ignored(path: str, patterns: Iterable[str]) -> bool:
    return any(matches(pattern, path) for pattern in patterns)


def _patterns_of(glob: str) -> Iterator[str]:
    text = glob.removeprefix("{dir}/")
    path = os.path.normpath(text).replace("%", "%25")
    if "[" in path or "{" in path:
        raise UsageError(f"--ignore {glob}: a glob may hold *, ** and ?, and no brackets or braces. Write ? for one.")
    if path in (".", "..", "/") or path.startswith("../") or "\0" in path:
        raise UsageError(f"--ignore {glob!r}: name files in the scratch directory, or give an absolute path.")
    if "/" not in glob.rstrip("/"):
        # No absolute path begins with what ? matches.
        yield from (path, f"**/{path}", f"{path}/**", f"?**/{path}/**")
        return
    # A ** between two slashes may stand for no directory at all.
    for variant in (path, path.replace("/**/", "/").removeprefix("**/")):
        yield from (variant, f"{variant}/**")
