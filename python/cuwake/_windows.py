"""Windows and ranges."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import math
import numbers
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import final

from ._library import Error, ErrorKind, RawSummary, c, encoded

# A wait is cut into pieces this long, so that Ctrl-C gets through.
_WAIT_PIECE_S = 0.5
_NO_INDEX = 2**32 - 1
# Keywords that would be stored as values, though people mean an option by them. As any other keyword is a value,
# no option can be added as one.
_SLIPS = {
    "sync": "synchronize",
    "synchronise": "synchronize",
    "warm_up": "warmup",
    "wait": "skip",
    "skip_first": "skip",
}


@dataclasses.dataclass(frozen=True)
class Summary:
    """What a window holds. Until it is `complete`, the counts are of what has reached the log so far."""

    index: int
    path: Path
    complete: bool
    unfinished: int
    """Operations that the GPU has not finished."""
    kernels: int
    copies: int
    memsets: int
    calls: int
    ranges: int
    lost_records: int | None
    """None if an unknown number was lost."""


@final
class Window:
    """Made by `window()`. It opens once: in a `with` statement, or by `open()`."""

    def __init__(self, label: str, options: Options) -> None:
        self._label = label
        self._options = options
        self._index: int | None = None
        self._opened_by = 0

    def open(self) -> Window:
        """The first window of a process loads CUPTI, which waits for the work that is on the GPU then."""
        if self._index is not None:
            raise Error(ErrorKind.WINDOW_OPEN, f"window {self._index} was opened before; make a new one")
        index = ctypes.c_uint32(_NO_INDEX)
        try:
            with self._options.for_c() as options:
                c.cuwake_window_open(encoded(self._label), options, index)
        except BaseException:
            # A Ctrl-C during the call is raised after it, and nobody could close the window.
            if index.value != _NO_INDEX:
                c.cuwake_window_close(index)
            raise
        self._index, self._opened_by = index.value, os.getpid()
        return self

    def close(self) -> None:
        """Returns at once, unless the window synchronises. Running operations reach the log when they end."""
        c.cuwake_window_close(self._opened_index())

    def summary(self) -> Summary:
        """What is known now. It waits for neither the GPU nor the disk."""
        raw, index = RawSummary(), self._opened_index()
        c.cuwake_window_summary(index, raw, ctypes.sizeof(raw))
        counts = (raw.unfinished, raw.kernels, raw.copies, raw.memsets, raw.calls, raw.ranges)
        lost = None if raw.lost_records < 0 else raw.lost_records
        return Summary(index, Path(os.fsdecode(raw.path)), raw.complete, *counts, lost)

    def wait(self, timeout: float = 60.0) -> Summary:
        """Waits until the window is complete. After that many seconds it raises, and can be called again."""
        deadline = time.monotonic() + _checked(timeout)
        while True:
            left = max(deadline - time.monotonic(), 0.0)
            try:
                c.cuwake_window_wait(self._opened_index(), _milliseconds(min(left, _WAIT_PIECE_S)))
                return self.summary()
            except Error as error:
                if error.kind != ErrorKind.TIMED_OUT or left <= _WAIT_PIECE_S:
                    raise

    def __enter__(self) -> Window:
        return self.open()

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        # A forked child leaves its parent's window alone.
        if os.getpid() == self._opened_by:
            try:
                self.close()
            except Error as error:
                # The program's own exception tells more, and an early `close()` is no mistake.
                if raised is None and error.kind != ErrorKind.NO_WINDOW:
                    raise

    def _opened_index(self) -> int:
        if self._index is None:
            raise Error(ErrorKind.NO_WINDOW, f"the window {self._label!r} has not been opened")
        return self._index


@dataclasses.dataclass(frozen=True)
class Options:
    output: str | os.PathLike[str] | None
    level: str | None
    warmup: bool
    synchronize: bool
    values: Mapping[str, object]

    @contextlib.contextmanager
    def for_c(self) -> Iterator[int]:
        options = c.cuwake_options_new()
        try:
            if self.output is not None:
                c.cuwake_options_set_output(options, os.fsencode(self.output))
            if self.level is not None:
                c.cuwake_options_set_level(options, encoded(self.level))
            c.cuwake_options_set_warmup(options, self.warmup)
            c.cuwake_options_set_synchronize(options, self.synchronize)
            for key, value in self.values.items():
                _add_value(options, encoded(key), value)
            yield options
        finally:
            c.cuwake_options_free(options)


def all_values(values: Mapping[str, object] | None, keywords: Mapping[str, object]) -> dict[str, object]:
    for slip in keywords.keys() & _SLIPS:
        raise TypeError(f"{slip} is no option: write {_SLIPS[slip]}=, or store it with values={{{slip!r}: ...}}")
    return {**(values or {}), **keywords}


def _add_value(options: int, key: bytes, value: object) -> None:
    if isinstance(value, bool):
        c.cuwake_options_add_bool(options, key, value)
    elif isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
        c.cuwake_options_add_int(options, key, int(value))
    elif isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        c.cuwake_options_add_double(options, key, float(value))
    else:
        c.cuwake_options_add_text(options, key, encoded(str(value)))


def window(
    label: str = "",
    *,
    output: str | os.PathLike[str] | None = None,
    level: str | None = None,
    warmup: bool = False,
    synchronize: bool = False,
    values: Mapping[str, object] | None = None,
    **more_values: object,
) -> Window:
    """A window, in which what any thread launches is recorded.

    output: the folder for the process's one log, so the first window decides. The default is CUWAKE_OUTPUT, or
        else cuwake-logs. Under `cuwake run` or a preload, their folder is used.
    level: gpu, standard, full or all. The default is CUWAKE_LEVEL, or else standard.
    warmup: readers leave the window out unless asked.
    synchronize: wait for the GPUs to go idle, just before opening and just before closing.
    values, and any other keyword: stored with the window. What is no number or truth value is stored as text.
    """
    return Window(label, Options(output, level, warmup, synchronize, all_values(values, more_values)))


@contextlib.contextmanager
def range(name: str) -> Iterator[None]:
    """A named stretch of the host's time, for `with` or as a decorator. It is recorded if it starts in a window."""
    handle = c.cuwake_range_start(encoded(name))
    try:
        yield
    finally:
        c.cuwake_range_end(handle)


def flush(timeout: float = 10.0) -> None:
    """Returns when all that CUPTI has released is on the disk. It does not wait for the GPU."""
    c.cuwake_flush(_milliseconds(_checked(timeout)))


def _checked(timeout: float) -> float:
    if math.isnan(timeout) or timeout < 0:
        raise Error(ErrorKind.INVALID_ARGUMENT, f"a timeout is a number of seconds from 0 on, not {timeout}")
    return timeout


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds * 1000, 2**63))
