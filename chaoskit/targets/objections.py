"""Makes an outcome of what a case script has raised. A user's script may use a plain `assert`, and may have bugs."""

import inspect
import traceback
from pathlib import Path

import pytest

from chaoskit.core.errors import Inconclusive, NotApplicable, Violation

_PACKAGE = str(Path(__file__).parents[1])
OBJECTIONS = (AssertionError, Inconclusive, pytest.fail.Exception)


def require_plain_result(result: object) -> None:
    """Takes what a script's `recover` has returned. A body that has not run yet has raised nothing."""
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
        raise Inconclusive("`recover` is async or a generator, so nothing runs its body. Make it a plain function.")
    if result is False:
        raise Violation("rejected", "`recover` returns False")


def as_objection(error: BaseException) -> Violation | Inconclusive:
    if isinstance(error, Violation | Inconclusive):
        return error.with_traceback(None)
    if isinstance(error, pytest.skip.Exception):
        return NotApplicable(f"the script skips itself: {error}")
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return Violation("rejected", f"{_place_of(error)}\n{error}".strip())
    return Inconclusive(f"the script itself fails, at {_place_of(error)}\n{type(error).__name__}: {error}")


def _place_of(error: BaseException) -> str:
    """Quotes the last line that has run in the file of the script's own function."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        frame for frame in frames if not frame.filename.startswith((_PACKAGE, "<")) and not _is_pytest(frame.filename)
    ]
    frame = [each for each in own if each.filename == own[0].filename][-1] if own else frames[-1]
    return f"{Path(frame.filename).name}:{frame.lineno}: {frame.line}"


def _is_pytest(path: str) -> bool:
    return not {"_pytest", "pluggy", "contextlib.py"}.isdisjoint(Path(path).parts)
