"""Picks from a program's output the lines that say why it has failed: its message, and the frames of its own code."""

import re

from chaoskit.core.timeline import printable

_MAX_BYTES = 32_000
_MAX_LINES = 8
_MAX_COLUMNS = 200
_MAX_FRAMES = 3
_PYTHON_TRACEBACK = "Traceback (most recent call last):"
_PYTHON_FRAME = re.compile(r'  File "(.*)", line \d+.*')
_PYTHON_LIBRARY = re.compile(r"<frozen .*|.*/lib(64)?/(python|pypy)3[.0-9]*t?/.*|.*/chaoskit/(api|interpose|system)/.*")
# Node, the JVM and Go print the message first, and then the frames. Go has two lines for each.
_FRAME = re.compile(r"\s+at .*|\s+\.\.\. \d+ more|\s+\S+\.go:\d+.*")
_LIBRARY_FRAME = re.compile(
    r"\s+at (.*\()?(async )?(node:|<anonymous>|.*/node_modules/).*"
    r"|\s+at ((java|jdk)\.\w+/)?(java|javax|jdk|sun|kotlin|scala)\..*|\s+\.\.\. \d+ more"
    r"|\s+\S*/(go[-.0-9]*/src|pkg/mod)/\S+\.go:\d+.*"
)
_MESSAGE = re.compile(r"(Uncaught )?[\w.$]*(Error|Exception)\b.*|Exception in thread .*|(panic|fatal error): .*")
_CAUSED_BY = "Caused by: "


def excerpt(output: bytes) -> str:
    """Without a stack trace, it returns the last lines, which is where a program's error is."""
    lines = output[-_MAX_BYTES:].decode(errors="backslashreplace").expandtabs(4).strip().splitlines()
    chosen = _of_python(lines) or _of_message_first(lines) or lines[-_MAX_LINES:]
    return "\n".join(printable(line)[:_MAX_COLUMNS] for line in chosen)


def _of_python(lines: list[str]) -> list[str]:
    """Each frame has its line of source below it. Of a chain of exceptions, only the last is shown."""
    start = max((number for number, line in enumerate(lines) if line == _PYTHON_TRACEBACK), default=None)
    if start is None:
        return []
    end = next((number for number in range(start + 1, len(lines)) if not lines[number].startswith(" ")), len(lines))
    own = []
    for number in range(start + 1, end):
        frame = _PYTHON_FRAME.fullmatch(lines[number])
        if frame and not _PYTHON_LIBRARY.fullmatch(frame[1]):
            has_source = number + 1 < end and lines[number + 1].startswith("    ")
            own.append(lines[number : number + (2 if has_source else 1)])
    after = lines[end:]
    message = after if len(after) <= _MAX_LINES else [*after[: _MAX_LINES // 2], "...", *after[-_MAX_LINES // 2 :]]
    return [*(line for frame in own[-_MAX_FRAMES:] for line in frame), *message]


def _of_message_first(lines: list[str]) -> list[str]:
    frames = [number for number, line in enumerate(lines) if _FRAME.fullmatch(line)]
    start = max(
        (number for number in range(frames[-1] if frames else 0) if _MESSAGE.fullmatch(lines[number])), default=None
    )
    if start is None:
        return []
    first_frame = next(number for number in frames if number > start)
    message = [line for line in lines[start:first_frame] if line][:_MAX_FRAMES]
    if lines[first_frame].strip()[:3] != "at ":
        message = message[:1]
    own = (lines[number] for number in frames if number > start and not _LIBRARY_FRAME.fullmatch(lines[number]))
    causes = [line for line in lines[start:] if line.startswith(_CAUSED_BY)]
    return [*message, *list(dict.fromkeys(own))[:_MAX_FRAMES], *causes[-1:]]
