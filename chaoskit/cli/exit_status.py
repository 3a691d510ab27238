"""The exit statuses, which scripts rely on."""

PASS = 0
VIOLATION = 1
USAGE = 2
INCONCLUSIVE = 3
OWN_ERROR = 4
INTERRUPTED = 130

OF_VERDICT = {"pass": PASS, "violation": VIOLATION, "inconclusive": INCONCLUSIVE}
