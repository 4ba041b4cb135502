"""Runs the `cuwake` command, with Python's keywords as its filters."""

from __future__ import annotations

import builtins
import datetime
import os
import subprocess
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

from ._library import Error, ErrorKind

if TYPE_CHECKING:
    LogPath = Union[str, os.PathLike[str]]
    Choice = Union[int, str, Iterable[Union[int, str]], None]
    Time = Union[str, datetime.timedelta, datetime.datetime, None]

_CHOICES = ("window", "rank", "device", "stream", "name", "range", "line", "function", "operator")
_OTHERS = ("run", "warmup", "step", "step_range", "start", "end")


def arguments_of(logs: LogPath | Iterable[LogPath], filters: Mapping[str, Any]) -> list[str]:
    """Returns the flags for the filters, followed by the paths."""
    if unknown := [name for name in filters if name not in _CHOICES + _OTHERS]:
        raise TypeError(f"{unknown[0]!r} is not a filter; the filters are: {', '.join(_CHOICES + _OTHERS)}")
    paths = [os.fspath(path) for path in ([logs] if isinstance(logs, (str, os.PathLike)) else logs)]
    if not paths:
        raise Error(ErrorKind.INVALID_ARGUMENT, "logs is empty")
    flags = [f"--{flag}={value}" for flag in _CHOICES for value in _values(flag, filters.get(flag))]
    single = {"run": filters.get("run"), "step": _steps(filters.get("step")), "step-range": filters.get("step_range")}
    single |= {"from": _time(filters.get("start")), "to": _time(filters.get("end"))}
    flags += [f"--{flag}={value}" for flag, value in single.items() if value is not None]
    return [*flags, *(["--warmup"] if filters.get("warmup") else []), "--", *paths]


def execute(arguments: list[str]) -> bytes:
    """Returns the command's output. Its warnings become Python warnings, at the line that called our caller."""
    # Variables such as CUWAKE_WINDOW must not add filters that the caller did not ask for.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("CUWAKE_")}
    ended = subprocess.run([_command(), *arguments], capture_output=True, env=environment, check=False)
    said = ended.stderr.decode(errors="replace").split("\n\n")[0].splitlines()
    lines = [line.removeprefix("cuwake: ") for line in said if not line.startswith("cuwake: wrote ")]
    if ended.returncode < 0:
        raise Error(ErrorKind.INTERNAL, f"cuwake {arguments[0]} was ended by signal {-ended.returncode}")
    if ended.returncode != 0:
        kind = ErrorKind.OUTPUT if lines[-1].startswith("cannot write") else ErrorKind.INVALID_ARGUMENT
        raise Error(kind, "\n".join(lines))
    for line in lines:
        warnings.warn(line, stacklevel=3)
    return ended.stdout


def _command() -> str:
    """Finds the command that was installed with this module, by `pip install --target`, `cargo xtask dist` or pip."""
    package = Path(__file__).absolute().parent
    own = (package / prefix / "bin/cuwake" for prefix in ("..", "../../..", "../../../.."))
    return next((str(path) for path in own if path.is_file()), "cuwake")


def _values(flag: str, choice: Choice) -> Iterator[int | str]:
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


def _time(time: Time) -> str | None:
    if isinstance(time, datetime.timedelta):
        return f"{time.total_seconds():.6f}s"
    return time.astimezone().isoformat() if isinstance(time, datetime.datetime) else time
