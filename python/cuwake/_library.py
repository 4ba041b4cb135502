"""The C API of `cuwake.h`. Each call releases the GIL, and raises `Error` if it fails."""

from __future__ import annotations

import ctypes
import enum
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any


class ErrorKind(enum.Enum):
    INVALID_ARGUMENT = 1
    WINDOW_OPEN = 2
    NO_WINDOW = 3
    UNAVAILABLE = 4
    OUTPUT = 5
    TIMED_OUT = 6
    STREAM_CAPTURING = 7
    TIMER_STOPPED = 8
    CUDA = 9
    INTERNAL = 10


class Error(RuntimeError):
    """An error from cuwake. `kind` classifies it, and the message names the cause."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind

    def __str__(self) -> str:
        return str(self.args[1])


class RawSummary(ctypes.Structure):
    _fields_ = (
        ("path", c_char_p),
        ("complete", c_bool),
        *((name, c_uint64) for name in ("unfinished", "kernels", "copies", "memsets", "calls", "ranges")),
        ("lost_records", c_int64),
    )


class RawStatistic(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64) for name in ("count", "failed", "total_ns", "min_ns", "max_ns", "p50_ns", "p90_ns", "p99_ns")
    )


def encoded(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {text!r}")
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def _status(code: int) -> None:
    if code != 0:
        raise Error(ErrorKind(code), c.cuwake_last_error().decode())


# The result type of each function, followed by its argument types.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "last_error": (c_char_p,),
    "hook_nvtx": (_status,),
    "options_new": (c_void_p,),
    "options_free": (None, c_void_p),
    "options_set_output": (_status, c_void_p, c_char_p),
    "options_set_level": (_status, c_void_p, c_char_p),
    "options_set_warmup": (_status, c_void_p, c_bool),
    "options_set_synchronize": (_status, c_void_p, c_bool),
    "options_add_int": (_status, c_void_p, c_char_p, c_int64),
    "options_add_double": (_status, c_void_p, c_char_p, c_double),
    "options_add_bool": (_status, c_void_p, c_char_p, c_bool),
    "options_add_text": (_status, c_void_p, c_char_p, c_char_p),
    "record": (_status, c_char_p, c_char_p),
    "window_open": (_status, c_char_p, c_void_p, POINTER(c_uint32)),
    "window_close": (_status, c_uint32),
    "window_summary": (_status, c_uint32, POINTER(RawSummary), c_size_t),
    "window_wait": (_status, c_uint32, c_uint64),
    "range_start": (c_uint64, c_char_p),
    "range_end": (None, c_uint64),
    "step": (c_uint64,),
    "flush": (_status, c_uint64),
    "statistics_new": (c_void_p, c_bool),
    "statistics_free": (None, c_void_p),
    "statistics_cancel_in_flight": (_status, c_void_p),
    "statistics_next_name": (c_char_p, c_void_p, c_char_p),
    "statistics_get": (_status, c_void_p, c_char_p, POINTER(RawStatistic), c_size_t),
    "statistics_percentile": (_status, c_void_p, c_char_p, c_double, POINTER(c_uint64)),
    "timer_start": (_status, c_void_p, c_void_p, POINTER(c_void_p)),
    "timer_stop_and_record": (_status, c_void_p, c_char_p, c_char_p),
    "timer_free": (None, c_void_p),
}

_PATH = Path(__file__).absolute().with_name("libcuwake.so")
try:
    c = ctypes.CDLL(str(_PATH))
except OSError as error:
    raise ImportError(f"{error}; install cuwake with pip, or use lib/python of `cargo xtask dist`") from None

for _name, (_result, *_arguments) in _SIGNATURES.items():
    _function = getattr(c, f"cuwake_{_name}")
    _function.argtypes = _arguments
    _function.restype = c_int if _result is _status else _result
    if _result is _status:
        _function.errcheck = lambda code, *_: _status(code)
