"""The report as data, and as a page that a notebook shows inline."""

from __future__ import annotations

import ctypes
import dataclasses
import html
import json
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._command import arguments_of, execute
from ._library import Error, ErrorKind, RawSummary, c
from ._windows import Summary, Window, flush

if TYPE_CHECKING:
    from ._command import LogPath

_NOT_TABLES = ("findings", "logs", "warnings")


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What `report()` returns. As the last value of a notebook's cell, it shows as the page of `report --html`."""

    data: dict[str, Any]
    """All fields of `cuwake report --json`."""
    html: str
    """The page."""

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The most important first, each with its `kind`, `title`, `text` and `location`."""
        return list(self.data["findings"])

    @property
    def tables(self) -> dict[str, list[dict[str, Any]]]:
        """The rows of each table by its name, such as "kernels", "lines" or "steps". `pandas.DataFrame` takes them."""
        return {name: rows for name, rows in self.data.items() if isinstance(rows, list) and name not in _NOT_TABLES}

    def save(self, path: LogPath) -> None:
        """Writes the page to a file."""
        Path(path).write_text(self.html, encoding="utf-8")

    def __repr__(self) -> str:
        kinds = ", ".join(finding["kind"] for finding in self.findings) or "none"
        return f"<cuwake.Report of {self.data['operations']:,} operations; findings: {kinds}>"

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and script apart from the notebook's.
        return (
            '<iframe title="cuwake report" sandbox="allow-scripts" allow="clipboard-write" '
            f'style="width: 100%; height: 640px; border: 0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def report(logs: LogPath | Iterable[LogPath] | Window | Summary | None = None, **filters: Any) -> Report:
    """Returns the report of `cuwake report`. Warnings about the logs become Python warnings.

    `logs` are files or folders, or a capture window. Without it, the report covers what this process has recorded so
    far. The keywords are the filters of `read()`.
    """
    flags = []
    if isinstance(logs, Window):
        logs = logs._summary_when_written()
    if isinstance(logs, Summary):
        filters = {"window": logs.index, **filters}
        logs, flags = logs.path, ["--own-log"]
    elif logs is None:
        logs, flags = _own_log(), ["--own-log"]
    with tempfile.TemporaryDirectory(prefix="cuwake-") as folder:
        page = Path(folder, "report.html")
        output = execute(["report", "--json", f"--html={page}", *flags, *arguments_of(logs, filters)])
        return Report(json.loads(output), page.read_text(encoding="utf-8"))


def _own_log() -> Path:
    raw = RawSummary()
    try:
        flush()
        c.cuwake_window_summary(0, raw, ctypes.sizeof(raw))
    except Error as error:
        if error.kind != ErrorKind.NO_WINDOW:
            raise
        message = "this process has recorded nothing; run its GPU work in `with cuwake.window():`, or give a path"
        raise Error(ErrorKind.NO_WINDOW, message) from None
    return Path(os.fsdecode(raw.path))
