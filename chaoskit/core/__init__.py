"""The values that the stages of the pipeline pass to each other. Nothing here starts a process or writes a file."""
