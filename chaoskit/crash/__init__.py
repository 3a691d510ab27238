"""What a disk may hold after a power loss. The search and explain stages use this package; it starts no process.

Read it in this order:

- moments.py: when the power may go.
- unsynced.py: the changes that may be lost at one moment, and the directory that a loss leaves.
- page_cache.py, file_changes.py and times.py: how the operations of a trace make changes, and how syncs secure them.
- persistence.py and models/: the part of that which differs between file systems. volumes.py applies it to each disk.
- dirt.py and aim.py: which points are alike, and which are suspicious.
- choices.py and explore.py: which crash states are tried, and in what order.
- shrink.py and diagnosis.py: the smallest form of a failing state, and its cause.
- stored.py: a crash state as a report stores it.
- extents.py, corruption.py and corruption_aim.py: which write has left each byte, and damage to a file at rest.
"""
