"""The reference store: a small key-value store that keeps every acknowledged write.

It stands outside chaoskit's pipeline and imports none of it. It is the program that `chaoskit run` tests by default.
docs/refstore.md explains why it is safe.
"""

from chaoskit.refstore.errors import Busy, Cancelled, Corrupt, Degraded, Locked, SessionExpired, StoreError, Unreachable
from chaoskit.refstore.store import Store

__all__ = ["Busy", "Cancelled", "Corrupt", "Degraded", "Locked", "SessionExpired", "Store", "StoreError", "Unreachable"]
