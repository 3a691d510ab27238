"""Notices a checker that imports the user's original of a Python file, in place of the one in the state.

The user's directory is on PYTHONPATH, so that a checker finds their modules. If the program changes a module, and a
crash loses it, the import then quietly succeeds all the same.
"""

import os
import re
from pathlib import Path

from chaoskit.core.footprint import Footprint
from chaoskit.core.pattern import escape
from chaoskit.core.request import CheckRequest
from chaoskit.core.trace import Trace

_CACHED_MODULE = re.compile(r"/__pycache__/([^/.]+)[^/]*\.pyc$")


def source_of(path: str) -> str:
    """Gives the source of a module that Python has read from its cache, and any other path as it is."""
    return _CACHED_MODULE.sub(r"/\1.py", path)


class Originals:
    def __init__(self, request: CheckRequest, clean: Trace) -> None:
        origin = Path(request.origin)
        homes = [origin / entry for entry in ("", *os.environ.get("PYTHONPATH", "").split(":"))]
        self._changed_by_original: dict[str, str] = {}
        for path in (path for path in clean.changed_paths if path.endswith(".py")):
            copied = (
                Path(item.source, Path(path).relative_to(item.name))
                for item in request.copies
                if Path(path).is_relative_to(item.name)
            )
            for original in filter(Path.is_file, (*copied, *(home / path for home in homes))):
                self._changed_by_original[str(original.resolve())] = path

    @property
    def may_be_imported(self) -> bool:
        return bool(self._changed_by_original)

    def doubt_about(self, footprint: Footprint) -> str:
        """A checker that reads both files may just be comparing them, so that gives no doubt."""
        for read in footprint.outside if self._changed_by_original else ():
            original = source_of(read)
            changed = self._changed_by_original.get(original)
            if changed and changed not in footprint.paths:
                return (
                    f"the checker reads your original {escape(original)}, and not the state's {escape(changed)}. "
                    "Make it load the file from its working directory, and fail if it is not there."
                )
        return ""
