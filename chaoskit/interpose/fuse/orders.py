"""What `chaoskit mount` tells its daemon, and hears back. Each is a line of JSON on the daemon's stdin or stdout."""

from typing import TypedDict


class Order(TypedDict, total=False):
    fault: str  # With `rule_index` this is about to be armed there. Without, it strikes now, and may name a place.
    rule_index: int
    seed: int | None


class Answer(TypedDict):
    events: list[str]  # The faults have done this to the disk since the last answer.
    refusal: str
