"""Prints what windows and timers cost. It is a benchmark, and checks nothing."""

import os
import statistics

from harness import record, windows

SETTINGS = {
    "untraced": {"way": "linked"},
    "untraced again": {"way": "linked"},
    "--capture manual": {"CUWAKE_CAPTURE": "manual"},
    "--capture nvtx:NAME": {"CUWAKE_CAPTURE": "nvtx:never"},
    "--capture cuda-profiler-api": {"CUWAKE_CAPTURE": "cuda-profiler-api"},
    "--delay 1h": {"CUWAKE_DELAY": "1h"},
    "recording": {},
    "after a window": {"CUWAKE_DURATION": "1ms"},
}

print(record(windows(), "costs", way="linked").stdout)

# Processes differ less when they share a core and take turns.
os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
times = {name: [] for name in SETTINGS}
for _ in range(9):
    for name, options in SETTINGS.items():
        times[name].append(float(record(windows(), "launch-cost", **options).stdout.split()[1]))
for name, each in times.items():
    print(f"a launch, {name}: median {statistics.median(each):.2f} us, from {min(each):.2f} to {max(each):.2f}")
