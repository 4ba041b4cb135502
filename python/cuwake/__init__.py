"""A flight recorder for CUDA. This module records from within a program, and reads logs as reports and tables.

with cuwake.window("decode", batch=8) as window:
    model(tokens)
kernels = cuwake.read(window.wait().path)["kernels"]
"""

import contextlib as _contextlib

from . import _library
from ._library import Error, ErrorKind
from ._ranges import range as range
from ._report import Report, report
from ._schedule import Schedule, schedule, step
from ._tables import read
from ._timers import Statistic, Statistics, Timer
from ._windows import Summary, Window, flush, record, window

# Without `range`, so that a star import leaves the built-in one alone.
__all__ = [
    "Error",
    "ErrorKind",
    "Report",
    "Schedule",
    "Statistic",
    "Statistics",
    "Summary",
    "Timer",
    "Window",
    "flush",
    "read",
    "record",
    "report",
    "schedule",
    "step",
    "window",
]

__version__: str = _library.c.cuwake_version().decode()

# Each library looks for an NVTX tool once, so this cannot wait for the first window. If it fails, the
# import must not: the first window raises the same error.
with _contextlib.suppress(Error):
    _library.c.cuwake_hook_nvtx()
