"""The exit statuses of every command. Users' scripts rely on them, so they never change."""

PASS = 0
VIOLATION = 1
USAGE = 2
INCONCLUSIVE = 3
OWN_ERROR = 4
INTERRUPTED = 130

OF_VERDICT = {"pass": PASS, "violation": VIOLATION, "inconclusive": INCONCLUSIVE}
