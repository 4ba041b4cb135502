"""Capture windows: the periods in which recording is on."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import dataclasses
import math
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import final

from ._library import Error, ErrorKind, RawSummary, c, encoded
from ._options import Options, all_values

# A wait is split into calls of this length, so that Ctrl-C can interrupt it.
_WAIT_PIECE_S = 0.5
_NO_INDEX = 2**32 - 1


@dataclasses.dataclass(frozen=True)
class Summary:
    """The counts of a capture window. Until it is `complete`, they cover only what has reached the log so far."""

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
    """The capture window that `window()` returns. It can be opened once, by a `with` statement or by `open()`."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._index: int | None = None
        self._opened_by = 0
        self._is_closed = False

    def open(self) -> Window:
        """Starts recording. The first capture window of a process loads CUPTI, which waits for the GPU once."""
        if self._index is not None:
            raise Error(ErrorKind.WINDOW_OPEN, f"window {self._index} was opened before; make a new one")
        index = ctypes.c_uint32(_NO_INDEX)
        try:
            with self._options.for_c() as options:
                c.cuwake_window_open(encoded(self._options.label), options, index)
        except BaseException:
            # A Ctrl-C during the call is raised after it, and nobody could close the window.
            if index.value != _NO_INDEX:
                c.cuwake_window_close(index)
            raise
        self._index, self._opened_by = index.value, os.getpid()
        return self

    def close(self) -> None:
        """Stops recording, and waits only with `synchronize`. Running operations reach the log when they end."""
        c.cuwake_window_close(self._opened_index())
        self._is_closed = True

    def summary(self) -> Summary:
        """Returns the counts so far, without waiting for the GPU or the disk."""
        raw, index = RawSummary(), self._opened_index()
        c.cuwake_window_summary(index, raw, ctypes.sizeof(raw))
        counts = (raw.unfinished, raw.kernels, raw.copies, raw.memsets, raw.calls, raw.ranges)
        lost = None if raw.lost_records < 0 else raw.lost_records
        return Summary(index, Path(os.fsdecode(raw.path)), raw.complete, *counts, lost)

    def wait(self, timeout: float | None = 60.0) -> Summary:
        """Waits until the window is complete. After `timeout` seconds it raises `Error`, and can be called again."""
        deadline = time.monotonic() + (math.inf if timeout is None else _checked(timeout))
        while True:
            left = max(deadline - time.monotonic(), 0.0)
            try:
                c.cuwake_window_wait(self._opened_index(), _milliseconds(min(left, _WAIT_PIECE_S)))
                return self.summary()
            except Error as error:
                if error.kind != ErrorKind.TIMED_OUT or left <= _WAIT_PIECE_S:
                    raise

    def _summary_when_written(self) -> Summary:
        """Waits for a closed window to be complete. Of an open one, it writes what there is so far."""
        if self._is_closed:
            return self.wait()
        flush()
        return self.summary()

    def __enter__(self) -> Window:
        return self.open()

    def __exit__(self, kind: object, raised: BaseException | None, traceback: object) -> None:
        # A forked child leaves its parent's window alone.
        if os.getpid() == self._opened_by:
            try:
                self.close()
            except Error as error:
                # The program's own exception is more useful, and an earlier `close()` is not an error.
                if raised is None and error.kind != ErrorKind.NO_WINDOW:
                    raise

    def _opened_index(self) -> int:
        if self._index is None:
            raise Error(ErrorKind.NO_WINDOW, f"the window {self._options.label!r} has not been opened")
        return self._index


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
    """Creates a capture window. While it is open, the work that any thread launches is recorded.

    output: the folder for the log. A process has one log, so its first capture window decides. The default is
        CUWAKE_OUTPUT, or else cuwake-logs. Under `cuwake run` or a preload, their folder is used.
    level: gpu, standard, full or all. The default is CUWAKE_LEVEL, or else standard.
    warmup: marks it as a warm-up window, which the commands skip unless they are given --warmup.
    synchronize: wait for the GPUs to go idle, just before opening and just before closing.
    values, and any other keyword: stored with the window. Anything but a number or a bool is stored as text.
    """
    return Window(Options(label, output, level, warmup, synchronize, all_values(values, more_values)))


def record(max_overhead: str, *, output: str | os.PathLike[str] | None = None) -> None:
    """Records from now until the process ends, as `cuwake run --max-overhead` does.

    max_overhead: a percentage such as "3%".
    output: as for `window()`.

    Under `cuwake run` or a preload it does nothing, because their settings apply.
    """
    c.cuwake_record(encoded(max_overhead), None if output is None else os.fsencode(output))


def flush(timeout: float = 10.0) -> None:
    """Waits until every record that CUPTI has released is on the disk. It does not wait for the GPU."""
    c.cuwake_flush(_milliseconds(_checked(timeout)))


@atexit.register
def _flush_after_ctrl_c() -> None:
    """After an uncaught Ctrl-C, Python exits by the signal, and skips the C exit handler that finishes the log."""
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        with contextlib.suppress(Error):
            flush(1.5)


def _checked(timeout: float) -> float:
    if math.isnan(timeout) or timeout < 0:
        raise Error(ErrorKind.INVALID_ARGUMENT, f"a timeout is a number of seconds from 0 on, not {timeout}")
    return timeout


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds * 1000, 2**63))
