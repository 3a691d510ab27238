"""Where a file is damaged at rest. Such a trial has this in place of rules, since it strikes no call.

It is written `corrupt:flip@byte:PATH#OFFSET`, and prints as the text that parses to it. The offset counts from 0, as in
a hex dump. `:zero` and `:stale` strike the block that holds the byte, and `:cut` ends the file just before it.
`corrupt:cut@name:PATH` removes the file.
"""

import re
from dataclasses import dataclass

from chaoskit.core.errors import UsageError
from chaoskit.core.fault import Corruption, Fault

_PLACE = re.compile(r"byte:(?P<path>[^#\x00-\x1f]+)#(?P<offset>[0-9]{1,16})|name:(?P<name>[^#\x00-\x1f]+)")
FORMS = "Write corrupt:flip@byte:PATH#OFFSET, or the same with :zero, :stale or :cut, or corrupt:cut@name:PATH."
STRIKES_NO_CALL = "{fault} strikes no call, but a file at rest. " + FORMS


@dataclass(frozen=True)
class Damage:
    fault: Fault
    pattern: str  # The first file that this matches is meant.
    offset: int | None  # Without one, the file is gone.

    @staticmethod
    def is_meant_by(text: str) -> bool:
        return text.partition("@")[2].startswith(("byte:", "name:"))

    @staticmethod
    def parse(text: str) -> "Damage":
        fault_text, _, place = text.strip().partition("@")
        fault, parts = Fault.parse(fault_text), _PLACE.fullmatch(place)
        if not parts or len(fault.corruptions) != 1 or (parts["name"] and Corruption.CUT not in fault.corruptions):
            raise UsageError(f"malformed id {text[:200]!r}. {FORMS}")
        pattern = re.sub(r"^(\./)+", "", parts["name"] or parts["path"])
        if not pattern or ".." in pattern.split("/"):
            raise UsageError(f"the path in {text!r} must lead to a file in the data directory.")
        return Damage(fault, pattern, None if parts["name"] else int(parts["offset"]))

    @property
    def corruption(self) -> Corruption:
        return self.fault.corruptions[0]

    def __str__(self) -> str:
        if self.offset is None:
            return f"{self.fault}@name:{self.pattern}"
        return f"{self.fault}@byte:{self.pattern}#{self.offset}"
