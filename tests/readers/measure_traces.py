"""Runs `cuwake report` and HolisticTraceAnalysis's temporal breakdown on a folder of traces. It is a benchmark.

Usage: measure_traces.py CUWAKE FOLDER
"""

import json
import logging
import os
import statistics
import subprocess
import sys
import time
import warnings

from hta.trace_analysis import TraceAnalysis

os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
_, cuwake, folder = sys.argv


def timed(name, work):
    seconds = []
    for _ in range(3):
        since = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - since)
    print(f"{name}: {statistics.median(seconds):.3f} s")
    return result


def holistic():
    return TraceAnalysis(trace_dir=folder, include_last_profiler_step=True).get_temporal_breakdown(visualize=False)


report = json.loads(timed("cuwake", lambda: subprocess.check_output([cuwake, "report", "--json", folder])))
for row in report["devices"]:
    print(*(f"{key} {row[f'{key}_ns'] / 1e3:.3f} us;" for key in ("period", "idle", "compute", "communication")))
print(timed("HolisticTraceAnalysis", holistic).round(3).to_csv(index=False))
