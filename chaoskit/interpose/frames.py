"""One frame of a call stack, in any language, as the explain stage shows it."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Frame:
    function: str
    path: str  # This is the source file, or the binary if only its symbols are known.
    line: int | None = None

    def __str__(self) -> str:
        file_name = os.path.basename(self.path)
        if self.line is None:
            return f"{self.function} in {file_name}"
        return f"{file_name}:{self.line} in {self.function}"
