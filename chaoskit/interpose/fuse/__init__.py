"""A file system that passes each call through to a real directory, for the `fuse` interposer and `chaoskit mount`.

It records nothing itself. Its daemon runs under the preload library, which records the daemon's calls on the real
directory and applies the rules to them. `mounts.py` and `mounted_tree.py` run in chaoskit, and the rest in the daemon.

Only `chaoskit mount` can lose its power. `power.py` wraps the file system for that, and `volatile.py` is its journal.
"""
