"""make bench: large checks, each in a process of its own, and a whole `chaoskit run`."""

import os
import subprocess
import sys
import tempfile
import time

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
ACKS = """
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>
int main(void) {
    char line[32];
    int fd = open("log", O_APPEND | O_WRONLY);
    for (int i = 0; i < 10000; i++)
        if (write(fd, line, sprintf(line, "%015d\\n", i)) != 16 || fsync(fd) || printf("ack %d\\n", i) < 0)
            return 1;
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
        # This comes first, since the machine is slower for a while after the large checks.
        started = time.monotonic()
        subprocess.run([sys.executable, "-Pm", "chaoskit", "run"], stdout=subprocess.DEVNULL, check=True)
        print(f"chaoskit run takes {time.monotonic() - started:.1f} s (< 30)")
        os.environ["TMPDIR"] = "/dev/shm" if os.statvfs("/dev/shm").f_bavail * 4096 > 3.5 * 2**30 else home + "/.."
        subprocess.run(["cc", "-O2", "-xc", "-", "-o", "appends"], input=APPENDS, text=True, check=True)
        subprocess.run(["cc", "-O2", "-xc", "-", "-o", "acks"], input=ACKS, text=True, check=True)
        patch = "for n in 1 2 3 4; do echo new | dd of=big bs=4k seek=$n conv=notrunc,fsync || exit; done"
        alter = "[ $(stat -c %s big) = 1073741824 ] && echo checked | dd of=big bs=4k seek=99 conv=notrunc"
        row("1 GiB directory", setup="head -c 1G /dev/urandom > big", command=["sh", "-c", patch], verify=alter)
        times_s = [
            row(f"{count:,} operations", setup="echo > f", command=[f"{home}/appends", str(count)], budget_s=budget_s)
            for count, budget_s in ((100_000, 60), (1_000_000, 150))
        ]
        print(f"ten times the operations take {times_s[1] / times_s[0]:.1f} times as long to record and plan (<= 12)")
        whole_lines = "grep -a '^[0-9]*$' log | tail -1"
        row(
            "10,000 acknowledgements",
            setup=": > log",
            command=[f"{home}/acks"],
            ack="ack",
            observe=whole_lines,
            budget_s=60,
        )
        save = "head -c 1G /dev/urandom | dd of=tmp bs=1M iflag=fullblock conv=fsync && mv tmp f && sync ."
        is_whole = "[ $(stat -c %s f) = 1073741824 ] || { [ $(stat -c %s f) = 1 ] && [ x$CHAOSKIT_EXIT != x0 ]; }"
        row("1 GiB written", setup="echo > f", command=["sh", "-c", save], verify=is_whole, budget_s=180)


if __name__ == "__main__":
    main()
