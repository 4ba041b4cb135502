"""Runs a script under torch.profiler and prints its operations, counted by kind, as the last line.

Usage: under_profiler.py SCRIPT [ARGUMENT...]
"""

import collections
import json
import runpy
import sys
import tempfile

from torch.profiler import ProfilerActivity, profile

KINDS = {"kernel": "kernel", "gpu_memcpy": "memcpy", "gpu_memset": "memset"}

del sys.argv[0]
with profile(activities=[ProfilerActivity.CUDA]) as profiler:
    runpy.run_path(sys.argv[0], run_name="__main__")
with tempfile.TemporaryDirectory() as folder:
    profiler.export_chrome_trace(f"{folder}/trace.json")
    with open(f"{folder}/trace.json") as trace:
        events = json.load(trace)["traceEvents"]
print(json.dumps(collections.Counter(KINDS[event["cat"]] for event in events if event.get("cat") in KINDS)))
