"""The fake disk: records a Python function's file operations on pyfakefs, and applies rules to them.

It serves the record and execute stages in place of a process tree, and uses nothing native. `calls.py` hooks pyfakefs,
`descriptors.py` and `streams.py` stand in for open files, and `recorder.py` keeps the trace and fires the rules.
`unseen.py` refuses the I/O that pyfakefs can't see.
"""
