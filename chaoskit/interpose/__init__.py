"""Runs a process tree, records its file operations and applies rules to them. This package is private.

The record and execute stages of the pipeline stand on it, and the explain stage asks it for call sites.
Start reading at `recording.py`, which is one run. Below it are `interposers.py` and then `process_tree.py`.
"""
