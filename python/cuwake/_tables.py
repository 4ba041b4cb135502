"""Reads logs as Arrow tables, by running the `cuwake` command."""

from __future__ import annotations

import builtins
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ._command import arguments_of, execute

if TYPE_CHECKING:
    import pyarrow

    from ._command import Choice, LogPath, Time


def read(
    logs: LogPath | Iterable[LogPath],
    *,
    run: int | str | None = None,
    window: Choice = None,
    warmup: bool = False,
    rank: Choice = None,
    device: Choice = None,
    stream: Choice = None,
    name: str | Iterable[str] | None = None,
    range: str | Iterable[str] | None = None,
    line: str | Iterable[str] | None = None,
    function: str | Iterable[str] | None = None,
    operator: str | Iterable[str] | None = None,
    step: int | str | builtins.range | None = None,
    step_range: str | None = None,
    start: Time = None,
    end: Time = None,
) -> dict[str, pyarrow.Table]:
    """Returns the tables of `cuwake export --format parquet` by name. Warnings about the logs become Python warnings.

    `logs` are files or folders. If a folder has several runs, the newest is read, unless `run` is a number or "all".
    The other arguments are the filters of `cuwake report`, with `start` and `end` for `--from` and `--to`.
    This function requires pyarrow.
    """
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ImportError("cuwake.read needs pyarrow: pip install pyarrow") from error

    filters = {"run": run, "window": window, "warmup": warmup, "rank": rank, "device": device, "stream": stream}
    filters |= {"name": name, "range": range, "line": line, "function": function, "operator": operator}
    arguments = arguments_of(logs, {**filters, "step": step, "step_range": step_range, "start": start, "end": end})
    with tempfile.TemporaryDirectory(prefix="cuwake-") as folder:
        execute(["export", "--format=parquet", f"--output={folder}", *arguments])
        return {table.name: pyarrow.parquet.read_table(table) for table in sorted(Path(folder).iterdir())}
