"""Runs a script under torch.profiler with stacks, and saves the trace.

Usage: traced.py TRACE SCRIPT [ARGUMENT...]
"""

import runpy
import sys

from torch.profiler import profile

_, trace, *sys.argv = sys.argv
with profile(with_stack=True) as profiler:
    runpy.run_path(sys.argv[0], run_name="__main__")
profiler.export_chrome_trace(trace)
