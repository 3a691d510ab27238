"""Decides whether what a recovery has shown is acceptable, given the history. It is pure, and starts no process."""
