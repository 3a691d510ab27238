"""make bench: a large directory and a long trace. Each row is a whole `check`, in a process of its own."""

import os
import subprocess
import sys
import tempfile

APPENDS = """
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    char line[32];
    int fd = open("tmp", O_CREAT | O_WRONLY, 0600);
    for (long i = 0; i < atol(words[count - 1]); i++)
        if (write(fd, line, sprintf(line, "%015ld\\n", i)) != 16)
            return 1;
    return fsync(fd) || rename("tmp", "f") || fsync(open(".", O_RDONLY));
}
"""
CHECK = """
import resource, sys, time
from chaoskit.core.request import CheckRequest
from chaoskit.project.recorded_sweep import runner_for
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.progress import Progress

class Clock(Progress):
    times = {}
    def expect(self, count): self.times.setdefault("planned", time.monotonic())
    def advance(self): self.times.setdefault("verdict", time.monotonic())

started = time.monotonic()
with runner_for(CheckRequest(**eval(sys.argv[1]), origin=".", jobs=2)) as runner:
    report = sweep(runner, Clock())
mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
times = (Clock.times["planned"], Clock.times["verdict"], time.monotonic())
print(*(round(each - started, 1) for each in times), mib, report.verdict, len(report.trials))
"""


def row(name, **request):
    words = subprocess.check_output([sys.executable, "-Pc", CHECK, repr(request)], text=True).split()
    planned_s, first_s, whole_s, mib = map(float, words[:4])
    outcome = f"{words[4]}: {words[5]} trials in {whole_s} s"
    print(f"{name:24}first verdict {first_s} s (<= 60), {mib:.0f} MiB (<= 500); {outcome}")
    return planned_s


def main():
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        os.environ["TMPDIR"] = "/dev/shm" if os.statvfs("/dev/shm").f_bavail * 4096 > 3.5 * 2**30 else home + "/.."
        subprocess.run(["cc", "-O2", "-xc", "-", "-o", "appends"], input=APPENDS, text=True, check=True)
        patch = "for n in 1 2 3 4; do echo new | dd of=big bs=4k seek=$n conv=notrunc,fsync || exit; done"
        alter = "echo checked | dd of=big bs=4k seek=99 conv=notrunc"
        row("1 GiB directory", setup="head -c 1G /dev/urandom > big", command=["sh", "-c", patch], verify=alter)
        times_s = [
            row(f"{count:,} operations", setup="echo > f", command=[f"{home}/appends", str(count)], budget_s=budget_s)
            for count, budget_s in ((100_000, 15), (1_000_000, 90))
        ]
        print(f"ten times the operations take {times_s[1] / times_s[0]:.1f} times as long to record and plan (<= 12)")


if __name__ == "__main__":
    main()
