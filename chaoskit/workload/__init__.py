"""What drives a started program. A workload waits until the work is done, and writes the history of it."""
