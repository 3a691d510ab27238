"""The sign-off as it is stored. Its keys never change, and a new field needs a default."""

import datetime

import msgspec

from chaoskit.core.result import SCHEMA
from chaoskit.project.gate import Gate


class Signed(msgspec.Struct, kw_only=True):
    """What the sign-off is of, and what its reader must know. It is kept as text, so that its page never changes."""

    commit: str | None
    directory: str  # This is the project's, if that is not the root of the checkout.
    files: dict[str, str]  # For each check or target, this sums up the digests of the files that have run.
    chaoskit: str
    exceptions: str  # This counts what was ignored, allowed, waived or accepted, and the warnings.
    sections: dict[str, list[str]]


class Signoff(msgspec.Struct, kw_only=True):
    schema: int = SCHEMA
    accepted: bool
    made: datetime.datetime
    signed: Signed | None = None  # A document of chaoskit 0.1.0 lacks this.
    gates: list[Gate]
    # This has the seal of each report, by the report's path from this document.
    reports: dict[str, str]
    # This is the digest of the gates' definitions, and of the project's gates, waivers and accepted findings.
    definitions: str
    waived: list[str]
    not_claimed: list[str]
    # This is empty if the document was edited after it was written.
    seal: str = ""
