"""Applies --allow to findings, for the verdict stage and for whatever else must choose among them.

One cause may give crash states of several kinds. Each kind keeps a finding of its own, so that one that is allowed or
accepted can't stand for a worse one.
"""

from collections.abc import Sequence

from chaoskit.core.kinds import CAUSES
from chaoskit.core.request import CheckRequest, Options
from chaoskit.core.result import Finding
from chaoskit.sweep.search_result import merged


def is_allowed(finding: Finding, options: Options) -> bool:
    """Says whether --allow names the finding's kind or its cause.

    `partial-file` is the name of both a kind and a cause, and only the kind counts. The oracle gives that kind only if
    it finds nothing worse, whereas a finding with that cause may well be a lost write.
    """
    allowed = options.allow if isinstance(options, CheckRequest) else []
    return finding.kind in allowed or (finding.cause in allowed and finding.cause != "partial-file")


def allows_a_cause(options: Options) -> bool:
    return isinstance(options, CheckRequest) and not CAUSES.keys().isdisjoint(set(options.allow) - {"partial-file"})


def has_standing(findings: Sequence[Finding], options: Options) -> bool:
    """Says whether any of the findings is not allowed."""
    return not all(is_allowed(finding, options) for finding in findings)


def worth_showing(findings: Sequence[Finding], options: Options) -> list[Finding]:
    """Gives the findings that are not allowed or, if there are none, the allowed ones.

    A finding in the directory that a run really left is never merged with one in a simulated crash state.
    """
    standing = [finding for finding in findings if not is_allowed(finding, options)]
    return merged(standing or findings, key=lambda finding: (finding.group, finding.kind, bool(finding.crashes)))
