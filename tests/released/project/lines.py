"""A user's own target: a store that appends a line for each write, and never syncs it."""

from chaoskit import Phase, Target


class Lines(Target):
    phases = (Phase("append", "write", "lines"),)

    def connect(self):
        (self.directory / "lines").touch()

    def write(self, key, value):
        with (self.directory / "lines").open("a") as file:
            file.write(f"{key}\t{value}\n")

    def read_all(self):
        return [tuple(line.split("\t")) for line in (self.directory / "lines").read_text().splitlines()]
