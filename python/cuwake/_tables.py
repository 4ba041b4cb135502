"""Reads logs as Arrow tables, by running the `cuwake` command."""

from __future__ import annotations

import builtins
import datetime
import os
import subprocess
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Union

from ._library import Error, ErrorKind

if TYPE_CHECKING:
    import pyarrow

    _Path = Union[str, os.PathLike[str]]
    _Choice = Union[int, str, Iterable[Union[int, str]], None]
    _Time = Union[str, datetime.timedelta, datetime.datetime, None]


def read(
    logs: _Path | Iterable[_Path],
    *,
    run: int | str | None = None,
    window: _Choice = None,
    warmup: bool = False,
    rank: _Choice = None,
    device: _Choice = None,
    stream: _Choice = None,
    name: str | Iterable[str] | None = None,
    range: str | Iterable[str] | None = None,
    line: str | Iterable[str] | None = None,
    function: str | Iterable[str] | None = None,
    operator: str | Iterable[str] | None = None,
    step: int | str | builtins.range | None = None,
    step_range: str | None = None,
    start: _Time = None,
    end: _Time = None,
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

    paths = [os.fspath(path) for path in ([logs] if isinstance(logs, (str, os.PathLike)) else logs)]
    if not paths:
        raise Error(ErrorKind.INVALID_ARGUMENT, "logs is empty")
    choices = {"window": window, "rank": rank, "device": device, "stream": stream, "name": name, "range": range}
    choices.update(line=line, function=function, operator=operator)
    flags = [f"--{flag}={value}" for flag, choice in choices.items() for value in _values(flag, choice)]
    single = {"run": run, "step": _steps(step), "step-range": step_range, "from": _time(start), "to": _time(end)}
    flags += [f"--{flag}={value}" for flag, value in single.items() if value is not None]
    flags += ["--warmup"] if warmup else []

    with tempfile.TemporaryDirectory(prefix="cuwake-") as folder:
        _export([*flags, "--format=parquet", f"--output={folder}", "--", *paths])
        return {table.name: pyarrow.parquet.read_table(table) for table in sorted(Path(folder).iterdir())}


def _export(arguments: list[str]) -> None:
    # Variables such as CUWAKE_WINDOW must not add filters that the caller did not ask for.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUWAKE_")}
    ended = subprocess.run([_command(), "export", *arguments], capture_output=True, env=environment, check=False)
    said = ended.stderr.decode(errors="replace").split("\n\n")[0].splitlines()
    lines = [line.removeprefix("cuwake: ") for line in said if not line.startswith("cuwake: wrote ")]
    if ended.returncode < 0:
        raise Error(ErrorKind.INTERNAL, f"cuwake export was ended by signal {-ended.returncode}")
    if ended.returncode != 0:
        kind = ErrorKind.OUTPUT if lines[-1].startswith("cannot write") else ErrorKind.INVALID_ARGUMENT
        raise Error(kind, "\n".join(lines))
    for line in lines:
        warnings.warn(line, stacklevel=3)


def _command() -> str:
    """Finds the command that was installed with this module, by `pip install --target`, `cargo xtask dist` or pip."""
    package = Path(__file__).absolute().parent
    own = (package / prefix / "bin/cuwake" for prefix in ("..", "../../..", "../../../.."))
    return next((str(path) for path in own if path.is_file()), "cuwake")


def _values(flag: str, choice: _Choice) -> Iterator[int | str]:
    if choice is not None:
        values = list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
        if not values:
            raise Error(ErrorKind.INVALID_ARGUMENT, f"{flag} is empty; None chooses all")
        yield from values


def _steps(step: int | str | builtins.range | None) -> int | str | None:
    if not isinstance(step, builtins.range):
        return step
    if not step or step.step != 1:
        raise Error(ErrorKind.INVALID_ARGUMENT, f"step must be a range of consecutive steps, not {step}")
    return f"{step[0]}-{step[-1]}"


def _time(time: _Time) -> str | None:
    if isinstance(time, datetime.timedelta):
        return f"{time.total_seconds():.6f}s"
    return time.astimezone().isoformat() if isinstance(time, datetime.datetime) else time
